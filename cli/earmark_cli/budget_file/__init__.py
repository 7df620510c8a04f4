"""Budgets as code: the file, how it differs from the live tree, and the commands that close the gap."""

from pathlib import Path
from typing import Annotated, Final

import typer

DEFAULT: Final = Path("budgets.yaml")
NO_CHANGES: Final = "No changes: the live tree matches the file."

File = Annotated[Path, typer.Argument(help="The budget file.")]
