"""What the operators' verbs share: their options, finding a budget by its path, and sending a change."""

import getpass
import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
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


@contextmanager
def connect(target: Cluster | Path) -> Iterator["Link"]:
    from earmark._link import open_link  # Not at the top: `earmark --help` imports every verb.

    with closing(open_link(target)) as link:
        yield link


def ask(link: "Link", command: Command) -> Decision:
    """The answer to a command on the operators' topic, whose input must be well formed."""
    try:
        msgspec.convert(msgspec.to_builtins(command), type(command))
    except msgspec.ValidationError as error:
        raise EarmarkError(f"The ledger cannot take this request: {safe(str(error))}.") from None
    return link.ask(command, BUDGETS)


def look_up(link: "Link", root_id: str, node_id: str) -> BudgetAnswer | None:
    """The budget that has exactly this id, if there is one."""
    answer = ask(link, Query(id=new_id(), root_id=root_id, node_id=node_id))
    if answer.code not in ("OK", "UNKNOWN_BUDGET"):
        raise EarmarkError(safe(answer.message))
    return answer if isinstance(answer, BudgetAnswer) else None


def resolve(link: "Link", path: str) -> Found:
    """The budget that people mean by a path: a task's open run, or any budget as ROOT/ID."""
    names = [name for name in re.split(r"(?<!/)/(?!/)", path) if name]
    # A root's own id may have a slash in it.
    for count in range(1, len(names) + 1):
        root_id = "/".join(names[:count])
        if root := look_up(link, root_id, root_id):
            if budget := _walk(link, root, names[count:]) or look_up(link, root_id, "/".join(names[count:])):
                return Found(root_id, budget)
    raise EarmarkError(f"There is no budget '{safe(path)}'. A path starts with its root; `earmark status` lists them.")


def _walk(link: "Link", root: BudgetAnswer, names: list[str]) -> BudgetAnswer | None:
    budget: BudgetAnswer | None = root
    for name in names:
        budget = budget and _child(link, root.node_id, budget.node_id, name)
    return budget


def _child(link: "Link", root_id: str, parent_id: str, name: str) -> BudgetAnswer | None:
    path = f"{parent_id}/{name}"
    first = look_up(link, root_id, path)
    if first and first.state in ("OPEN", "FROZEN"):
        return first
    page = ask(link, ListBudgets(id=new_id(), root_id=root_id, node_id=parent_id, after=f"{path}//", limit=1))
    if isinstance(page, BudgetPage) and page.budgets and page.budgets[0].node_id.startswith(f"{path}//"):
        return look_up(link, root_id, page.budgets[0].node_id)
    bare = first or look_up(link, root_id, name)
    return bare if bare and bare.settings.parent_id == parent_id else None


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
        raise EarmarkError(
            "Nothing was changed: this needs your approval, and there is no terminal to ask on. Add --yes."
        )
    if not typer.confirm(safe(question), err=True):
        raise EarmarkError("Nothing was changed.")
