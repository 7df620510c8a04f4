"""The checks of an embedded ledger. They change nothing, and do not get in its owner's way."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

from earmark_cli.doctor import MOST_SKEW_SECONDS, Check, failed, verdict
from earmark_reducer.local import LocalReader, now_millis
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import LEDGER

_LEAST_FREE_BYTES: Final = 256 << 20


def examine_folder(folder: Path) -> Iterator[Check]:
    try:
        with closing(LocalReader(folder)) as reader:
            stored = reader.store.checkpoint()
        stored.check_whole()
    except (EarmarkError, OSError) as error:
        remedy = "Check the folder's permissions. If it is damaged, restore a backup with `earmark import`."
        yield failed("ledger", error, remedy)
        return
    yield verdict("ledger", f"{folder} opens. Events: {stored.sequences.get(LEDGER, 0):,}.")

    free = shutil.disk_usage(folder).free
    remedy = "Free some space: a full disk refuses every command."
    yield verdict("disk", f"{free >> 20:,} MiB are free.", remedy if free < _LEAST_FREE_BYTES else None)

    ahead = (stored.clock - now_millis()) / 1000
    if ahead > MOST_SKEW_SECONDS:
        remedy = "Set this machine's clock with NTP. Nothing expires until it reaches the ledger's time."
        yield verdict("clock", f"The ledger's time is {ahead:,.0f} s ahead of this machine's.", remedy)
    else:
        yield verdict("clock", "The ledger's time is not ahead of this machine's.")
