"""`earmark init`: a budget file to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from earmark_cli import budget_file
from earmark_cli.lines import print_json
from earmark_cli.operating import Json
from earmark_cli.options import Url
from earmark_cli.terminal import safe
from earmark_schemas.connection import locate
from earmark_schemas.errors import EarmarkError


def main(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = budget_file.DEFAULT,
    as_json: Json = False,
    url: Url = None,
) -> None:
    """Write a commented budget file, which applies as it stands. No ledger is touched."""
    if url:
        locate(url)  # A URL that is not one may hold a password, and must not be printed below.
    example = Path(budget_file.__file__).with_name("example.yaml").read_bytes()
    try:
        with file.open("xb") as new:
            new.write(example)
    except FileExistsError:
        raise EarmarkError(f"{safe(str(file))} exists, and was left as it is. Name another file.") from None
    if as_json:
        print_json({"file": str(file)})
    else:
        named = [] if file == budget_file.DEFAULT else [str(file)]
        command = shlex.join(["earmark", "apply", *named, "--url", url or "file:.earmark"])
        print(safe(f"Wrote {file}. Edit it, and then run: {command}"))
