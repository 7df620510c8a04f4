"""What the operators' verbs share: their options, finding a budget by its path, and sending a change."""

import getpass
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, NamedTuple

import typer

from earmark_cli.lines import print_json
from earmark_cli.terminal import safe
from earmark_schemas.commands import Command, ListBudgets, OperatorCommand, Query
from earmark_schemas.connection import Cluster
from earmark_schemas.decisions import BudgetAnswer, BudgetPage, Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import BUDGETS
from earmark_schemas.vocabulary import ACCEPTED

if TYPE_CHECKING:
    from earmark._link import Link

_AT_ONCE: Final = 200


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"


Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines, with MONEY in billionths.")]
Note = Annotated[str | None, typer.Option("--note", "-m", help="Why, for the record.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
# It brings its own default, so a parameter of this type is keyword-only and has none: `*, actor: Actor`.
Actor = Annotated[
    str,
    typer.Option(
        "--actor",
        envvar="EARMARK_ACTOR",
        default_factory=_os_user,
        show_default="your user name",
        help="Who, for the record.",
    ),
]
BudgetPath = Annotated[
    str, typer.Argument(metavar="PATH", help="The budget, such as acme/support, or ROOT/ID for any other id.")
]


class Found(NamedTuple):
    root_id: str
    budget: BudgetAnswer

    @property
    def node_id(self) -> str:
        return self.budget.node_id


def new_id() -> str:
    return secrets.token_hex(16)


def connect(target: Cluster | Path) -> "Link":
    from earmark._link import open_link  # Not at the top: `earmark --help` imports every verb.

    return open_link(target)


def ask(link: "Link", command: Command) -> Decision:
    return link.ask(command, BUDGETS)


def ask_all(link: "Link", commands: Iterable[Command]) -> Iterator[Decision]:
    """The answers in order. A root's commands are applied in order too, though many are on their way at once."""
    rest = iter(commands)
    while answers := [link.submit(command, BUDGETS) for command in islice(rest, _AT_ONCE)]:
        yield from (answer.result() for answer in answers)


def look_up(link: "Link", root_id: str, node_id: str) -> BudgetAnswer | None:
    """The budget that has exactly this id, if there is one."""
    return next(look_up_all(link, [(root_id, node_id)]))


def look_up_all(link: "Link", ids: Iterable[tuple[str, str]]) -> Iterator[BudgetAnswer | None]:
    for answer in ask_all(link, (Query(id=new_id(), root_id=root_id, node_id=node_id) for root_id, node_id in ids)):
        if answer.code not in ("OK", "UNKNOWN_BUDGET"):
            raise EarmarkError(safe(answer.message))
        yield answer if isinstance(answer, BudgetAnswer) else None


def resolve(link: "Link", path: str) -> Found:
    """The budget that people mean by a path: a task's latest run, or any budget as ROOT/ID."""
    # A root's own id may have a slash in it.
    for cut in re.finditer(r"(?<=.)(?:/|\Z)", path):
        root_id = path[: cut.start()]
        root = look_up(link, root_id, root_id)
        if root and (budget := _below(link, root, path[cut.end() :])):
            return Found(root_id, budget)
    raise EarmarkError(f"There is no budget '{safe(path)}'. A path starts with its root; `earmark status` lists them.")


def _below(link: "Link", root: BudgetAnswer, rest: str) -> BudgetAnswer | None:
    root_id = root.node_id
    budget: BudgetAnswer | None = root
    for name in filter(None, re.split(r"(?<!/)/(?!/)", rest)):
        budget = budget and _child(link, root_id, budget.node_id, name)
    # Failing that, it is an id that does not follow the tree.
    return budget or look_up(link, root_id, rest) or look_up(link, root_id, f"{root_id}/{rest}")


def _child(link: "Link", root_id: str, parent_id: str, name: str) -> BudgetAnswer | None:
    path = f"{parent_id}/{name}"
    first = look_up(link, root_id, path)
    if first and first.state in ("OPEN", "FROZEN"):
        return first
    page = ask(link, ListBudgets(id=new_id(), root_id=root_id, node_id=parent_id, after=f"{path}//", limit=1))
    if isinstance(page, BudgetPage) and page.budgets and page.budgets[0].node_id.startswith(f"{path}//"):
        return look_up(link, root_id, page.budgets[0].node_id)
    if first:
        return _last_run(link, root_id, first)
    bare = look_up(link, root_id, name)
    return bare if bare and bare.settings.parent_id == parent_id else None


def _last_run(link: "Link", root_id: str, first: BudgetAnswer) -> BudgetAnswer:
    """Closed budgets are not listed, but runs are numbered without gaps, so the last can be found by halving."""
    last, run, step = first, 1, 1
    while step:
        if later := look_up(link, root_id, f"{first.node_id}//{run + step}"):
            last, run, step = later, run + step, step * 2
        else:
            step //= 2
    return last


def send(link: "Link", command: OperatorCommand, done: str, as_json: bool) -> Decision:
    """Send one change, and print `done` or its decision. A refusal ends the program with status 1."""
    decision = ask(link, command)
    if as_json:
        print_json(decision)
    elif decision.code in ACCEPTED:
        print(safe(done))
    else:
        print(f"earmark: {decision.code}: {safe(decision.message)}", file=sys.stderr)
    if decision.code not in ACCEPTED:
        raise typer.Exit(1)
    return decision


def confirm(question: str, yes: bool) -> None:
    """Return only if the user agrees. The question goes to standard error, so that JSON output stays whole."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise EarmarkError(f'Nothing was changed: there is no terminal to ask "{safe(question)}" Add --yes to agree.')
    if not typer.confirm(safe(question), err=True):
        raise EarmarkError("Nothing was changed.")
