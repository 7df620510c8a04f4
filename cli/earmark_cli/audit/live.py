"""Asks the reducer for its balances. Each answer carries its root's event count, which places it in the ledger."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

import msgspec

from earmark._link import NoAnswer, Target, open_link
from earmark_cli.operating import new_id
from earmark_schemas.commands import Command, ListBudgets, Query
from earmark_schemas.decisions import BudgetAnswer, BudgetPage, Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import BUDGETS
from earmark_schemas.vocabulary import MAX_PAGE

_AT_ONCE: Final = 200
_TIMEOUT_SECONDS: Final = 20.0
_unpack: Final = msgspec.msgpack.Decoder(BudgetAnswer).decode

Ask = Callable[[Sequence[Command]], list[Decision]]


class Snapshot:
    """Answers, waiting for the ledger to be read as far as each. They are packed, as there may be very many."""

    def __init__(self) -> None:
        self.waiting: dict[tuple[str, int], list[bytes]] = {}
        self.latest: dict[str, int] = {}  # The highest event count that each root's answers gave.

    def add(self, root_id: str, answer: BudgetAnswer) -> None:
        self.waiting.setdefault((root_id, answer.events), []).append(msgspec.msgpack.encode(answer))
        self.latest[root_id] = max(answer.events, self.latest.get(root_id, 0))

    def take(self, root_id: str, events: int) -> Iterator[BudgetAnswer]:
        return map(_unpack, self.waiting.pop((root_id, events), ()))


def take_snapshot(target: Target) -> Snapshot:
    """Of every open budget. The closed ones count in their ancestors' totals."""
    snapshot = Snapshot()
    with _asking(target) as (ask, probes):
        todo: list[Command] = [_listing(probe, None) for probe in probes]
        while todo:
            commands = todo[-_AT_ONCE:]
            del todo[-_AT_ONCE:]
            for command, answer in zip(commands, ask(commands), strict=True):
                if isinstance(answer, BudgetAnswer):
                    snapshot.add(command.root_id, answer)
                    if answer.children:
                        todo.append(_listing(command.root_id, answer.node_id))
                elif isinstance(answer, BudgetPage) and isinstance(command, ListBudgets):
                    if answer.next is not None:
                        todo.append(_listing(command.root_id, command.node_id, answer.next))
                    for view in answer.budgets:
                        root_id = view.node_id if command.node_id is None else command.root_id
                        todo.append(Query(id=new_id(), root_id=root_id, node_id=view.node_id))
    return snapshot


def _listing(root_id: str, node_id: str | None, after: str = "") -> ListBudgets:
    return ListBudgets(id=new_id(), root_id=root_id, node_id=node_id, after=after, limit=MAX_PAGE)


def ask_roots(target: Target, root_ids: list[str]) -> Iterator[tuple[str, Decision]]:
    with _asking(target) as (ask, _):
        for start in range(0, len(root_ids), _AT_ONCE):
            some = root_ids[start : start + _AT_ONCE]
            yield from zip(some, ask([Query(id=new_id(), root_id=name, node_id=name) for name in some]), strict=True)


@contextmanager
def _asking(target: Target) -> Iterator[tuple[Ask, list[str]]]:
    """A way to ask many questions at once, and a root id in each partition."""
    if isinstance(target, Path):
        with _asking_folder(target) as ask:
            yield ask, ["probe"]
        return
    with open_link(target) as link:

        def ask_cluster(commands: Sequence[Command]) -> list[Decision]:
            futures = [link.submit(command, BUDGETS, _TIMEOUT_SECONDS) for command in commands]
            try:
                return [future.result() for future in futures]
            except NoAnswer as error:
                raise NoAnswer(f"{error} To audit the topics without a reducer, add --no-live.") from None

        yield ask_cluster, link.probe_roots()


@contextmanager
def _asking_folder(folder: Path) -> Iterator[Ask]:
    """A link would answer as of now, counting timers whose events are not stored. This is as of the last commit."""
    from earmark_reducer.engine import Engine
    from earmark_reducer.local import LocalReader

    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with closing(LocalReader(folder)) as reader:
        reader.refresh()
        while not (stored := Engine(reader.store).ledger).advance(0):
            if time.monotonic() > deadline:
                raise EarmarkError(f"The ledger in {folder} is part way through its timers. Try again, or --no-live.")
            time.sleep(0.1)
            reader.refresh()
        yield lambda commands: [stored.apply(command, BUDGETS) for command in commands]
