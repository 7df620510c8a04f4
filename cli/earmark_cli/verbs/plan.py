"""`earmark plan`: what `apply` would do."""

from typing import Annotated

import typer

from earmark_cli.budget_file import DEFAULT, NO_CHANGES, File
from earmark_cli.operating import Json, connect
from earmark_cli.options import Target


def main(
    target: Target,
    file: File = DEFAULT,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 3 if anything differs.")] = False,
    as_json: Json = False,
) -> None:
    """Show how the live tree differs from a budget file, and change nothing."""
    from earmark_cli.budget_file.reading import read
    from earmark_cli.budget_file.showing import present, summary

    roots = read(file)
    with connect(target) as link:
        counts = summary(present(link, target, roots, as_json), ("to create", "to change", "to close"))
    if not as_json:
        print(f"\nPlan: {counts}." if counts else NO_CHANGES)
    if check and counts:
        raise typer.Exit(3)
