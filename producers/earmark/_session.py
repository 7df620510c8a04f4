"""What all the handles of one client share: its link, its settings, and what it has learnt of its roots."""

import os
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from earmark._errors import check
from earmark._flow import Flow
from earmark._keeper import Keeper, Report
from earmark._link import Link
from earmark_schemas.commands import Command, Quantity, Query
from earmark_schemas.decisions import BudgetAnswer, Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.reading import checked
from earmark_schemas.vocabulary import Amounts

_Answer = TypeVar("_Answer", bound=Decision)


def new_id() -> str:
    return os.urandom(16).hex()


def quantities(amounts: Amounts) -> list[Quantity]:
    return [Quantity(amount, resource) for resource, amount in amounts.items()]


def root_of(path: str) -> str:
    if not isinstance(path, str) or not (root := path.partition("/")[0]):
        raise EarmarkError(f"A budget's path starts with its root, as in 'acme/support', but this is {path!r}.")
    return root


class Session:
    def __init__(self, link: Link, service: str, timeout_seconds: float, lease_ms: int, observing: bool) -> None:
        self.link, self.service, self.timeout_seconds, self.lease_ms = link, service, timeout_seconds, lease_ms
        self.observing = observing
        self.currencies: dict[str, str] = {}
        # The ids of `open_task` commands whose callers stopped waiting, by where they were to open a task.
        self.unclaimed: dict[tuple[str | None, str], str] = {}
        self._keepers: dict[int, Keeper] = {}
        self._reported_under: set[str] = set()

    @property
    def keeper(self) -> Keeper:
        """This process's own, so that a forked child neither renews nor finishes its parent's attempts."""
        pid = os.getpid()
        if pid not in self._keepers:
            keeper = Keeper(self.link, self.lease_ms / 1000, self.timeout_seconds)
            if self._keepers.setdefault(pid, keeper) is keeper:
                keeper.start()
        return self._keepers[pid]

    def submit(self, command: Command, topic: str | None = None) -> Future[Decision]:
        return self.link.submit(command, topic, self.timeout_seconds)

    def ask(self, command: Command, kind: type[_Answer], budget: str, topic: str | None = None) -> Flow[_Answer]:
        """Raises `Refused` unless the command is accepted."""
        decision = yield self.submit(checked(command), topic)
        check(decision, budget)
        assert isinstance(decision, kind)
        return decision

    def currency(self, root: str, topic: str | None = None) -> Flow[str]:
        """A root's currency never changes, and must be known before an amount of money can be read."""
        if root not in self.currencies:
            answer = yield from self.ask(Query(id=new_id(), root_id=root, node_id=root), BudgetAnswer, root, topic)
            self.currencies[root] = answer.settings.currency
        return self.currencies[root]

    def report(self, command: Report, topic: str | None = None) -> None:
        """Send what must arrive, but needs no answer."""
        self._reported_under.add(command.root_id)
        self.link.post(command, topic).add_done_callback(partial(self.keeper.check_delivery, command))

    def catch_up(self, root: str) -> Flow[None]:
        """Topics are not ordered against each other, so an operator's command first waits for our own finishes."""
        if root in self._reported_under:
            yield self.submit(Query(id=new_id(), root_id=root, node_id=root))
