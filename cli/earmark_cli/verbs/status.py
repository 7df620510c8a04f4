"""`earmark status`: the live tree."""

import shlex
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Final, NamedTuple

import msgspec
import typer

from earmark_cli import listing
from earmark_cli.lines import print_json
from earmark_cli.listing import Branch
from earmark_cli.operating import Json, connect, look_up_all, resolve
from earmark_cli.options import Target
from earmark_cli.terminal import safe

if TYPE_CHECKING:
    from rich.text import Text

    from earmark._link import Link

_REFRESH_SECONDS: Final = 1


class Picture(NamedTuple):
    tops: list[Branch]
    more_roots: bool
    suspended: dict[str, list[str]]


def main(
    target: Target,
    path: Annotated[str | None, typer.Argument(help="A budget, such as acme/support. All roots by default.")] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh every second, until Ctrl-C.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most budgets to show below PATH.")] = 50,
    depth: Annotated[int | None, typer.Option(min=0, help="The most levels to show below PATH.")] = None,
    after: Annotated[str, typer.Option(metavar="ID", help="Start after this child of PATH, or this root.")] = "",
    as_json: Json = False,
) -> None:
    """Show what each budget has spent, holds, protects and has free."""
    with connect(target) as link:
        look = partial(_look, link, path, limit, depth, after)
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(look, as_json)
        else:
            _print(look(), as_json)


def _look(link: "Link", path: str | None, limit: int, depth: int | None, after: str) -> Picture:
    if path is None:
        tops, more = listing.roots(link, limit, after)
        listing.expand(link, tops, limit - len(tops), depth)
    else:
        tops, more = [listing.branch_of(resolve(link, path))], False
        listing.expand(link, tops, limit, depth, after)
    roots = look_up_all(link, [(top.root_id, top.root_id) for top in tops])
    return Picture(tops, more, {root.node_id: root.suspended for root in roots if root and root.suspended})


def _watch(look: Callable[[], Picture], as_json: bool) -> None:
    from rich.console import Console
    from rich.live import Live

    console = Console()
    if as_json or not console.is_terminal:
        while True:
            _print(look(), as_json)
            sys.stdout.flush()
            time.sleep(_REFRESH_SECONDS)
    with Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(_drawn(look(), console.width), refresh=True)
            time.sleep(_REFRESH_SECONDS)


def _print(picture: Picture, as_json: bool) -> None:
    if as_json:
        _print_json(picture.tops, picture.suspended)
        if picture.more_roots:
            print_json({"type": "MORE", "path": None, "after": picture.tops[-1].root_id})
        return
    from rich.console import Console

    console = Console()
    console.print(_drawn(picture, console.width), soft_wrap=True)


def _print_json(branches: Iterable[Branch], suspended: dict[str, list[str]]) -> None:
    for branch in branches:
        line = {"type": "BUDGET", "path": branch.path, "root_id": branch.root_id}
        print_json(line | msgspec.structs.asdict(branch.view) | {"suspended": suspended.get(branch.root_id, [])})
        _print_json(branch.children, {})
        if branch.more:
            after = branch.children[-1].view.node_id if branch.children else ""
            print_json({"type": "MORE", "path": branch.path, "after": after})


def _drawn(picture: Picture, width: int) -> "Text":
    from rich.text import Text

    from earmark_cli.tree import render

    if not picture.tops:
        return Text("There are no open budgets to show. `earmark init` and `earmark apply` make some.")
    text = render(picture.tops, width)
    if picture.more_roots:
        text.append(f"\nMore roots: earmark status --after {safe(shlex.quote(picture.tops[-1].root_id))}", "dim")
    for root_id, executors in picture.suspended.items():
        text.append(f"\nSuspended under {safe(root_id)} for an overrun: {safe(', '.join(executors))}", "bold red")
        text.append(f"\nTo let one work again: earmark reinstate {safe(shlex.join([root_id, executors[0]]))}", "dim")
    return text
