"""`earmark doctor`: what is wrong with a ledger's set-up, and the remedy."""

from pathlib import Path
from typing import Annotated

import typer

from earmark_cli.lines import print_json
from earmark_cli.options import Target
from earmark_cli.terminal import safe


def main(
    target: Target,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=600, metavar="SECONDS", help="How long to wait for each answer.")
    ] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print each check as a line of JSON.")] = False,
) -> None:
    """Check the broker, topics, reducers, lag and clocks, and give a remedy for each fault. Exits 1 if there is one."""
    from earmark_cli.doctor.cluster import examine_cluster
    from earmark_cli.doctor.folder import examine_folder

    is_well = True
    for check in examine_folder(target) if isinstance(target, Path) else examine_cluster(target, timeout):
        is_well &= check.status != "wrong"
        if as_json:
            print_json(check)
            continue
        status = check.status.upper() if check.status == "wrong" else check.status
        print(f"{status:9}{check.check:10}{safe(check.found)}", flush=True)
        if check.remedy:
            print(f"{'':19}{safe(check.remedy)}", flush=True)
    if not is_well:
        raise typer.Exit(1)
