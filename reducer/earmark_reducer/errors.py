"""Why a shard cannot go on. Keep these out of compiled modules, where mypyc gives them a layout that crashes."""

from pathlib import Path

from earmark_schemas.errors import EarmarkError


class Halt(EarmarkError):
    """Going on would corrupt the ledger. The message gives the cause and a way out."""


class StoreError(EarmarkError):
    def __init__(self, folder: Path, cause: Exception) -> None:
        super().__init__(f"The store in {folder} failed: {cause}")
        self.is_damage = "Corruption" in str(cause) or "No such file" in str(cause)
