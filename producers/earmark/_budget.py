"""What operators do to a budget. All of it travels on the operators' topic, which Kafka's ACLs can keep to them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Unpack

from earmark._amounts import Amount, counted, resource_named
from earmark._flow import Flow, blocking
from earmark._limits import LimitSpec, parse_limits, split_period
from earmark._session import Session, new_id, quantities
from earmark._terms import Policy, Terms, fields_of, policy_change, ttl_of
from earmark._view import BudgetReader
from earmark_schemas import commands
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import BUDGETS
from earmark_schemas.vocabulary import Amounts, Period


class Budget(BudgetReader):
    """An operator's handle. Each method blocks until the ledger answers, and has an awaitable twin, `method.aio`.

    A `note` is kept in the ledger. A `request_id` of your own makes it safe to send a command again after `NoAnswer`.
    """

    def __init__(self, session: Session, root: str, node_id: str, actor: str | None, authority: str | None) -> None:
        self._session, self.root, self.id = session, root, node_id
        self._actor, self._authority = actor, authority or root

    def __repr__(self) -> str:
        return f"<earmark.Budget {self.id!r}>"

    @blocking
    def create(
        self, name: str, *, ttl_seconds: float | None = None, note: str | None = None, **terms: Unpack[Terms]
    ) -> Flow["Budget"]:
        """Make a managed budget directly below this one."""
        if not name or "/" in name:
            raise EarmarkError(f"A budget's name cannot be empty or hold a `/`, as {name!r} does.")
        child = Budget(self._session, self.root, f"{self.id}/{name}", self._actor, self._authority)
        return child._create(terms, ttl_seconds, note, parent_id=self.id)

    @blocking
    def update(
        self,
        *,
        remove_limits: Sequence[str] = (),
        remove_child_limits: Sequence[str] = (),
        remove_deadline: bool = False,
        resources: Sequence[str] | None = None,
        policy: Policy | None = None,
        note: str | None = None,
        **terms: Unpack[Terms],
    ) -> Flow[None]:
        """Change what is named, and leave the rest. Name a limit to remove as "money" or "tool_calls/hour"."""
        fields = fields_of(terms, (yield from self._currency()))
        for text in _listed(remove_limits):
            name, period = split_period(text)
            limits = fields["period_limits"].setdefault(period, {}) if period else fields["limits"]
            limits[resource_named(name)] = None
        fields["child_limits"] |= {resource_named(name): None for name in _listed(remove_child_limits)}
        fields |= {"remove_deadline": remove_deadline, "resources": resources, "policy": policy_change(policy)}
        yield from self._update(note, **fields)

    @blocking
    def freeze(self, *, note: str | None = None) -> Flow[None]:
        """Stop new holds and budgets in the subtree. What is running goes on."""
        return self._update(note, frozen=True)

    @blocking
    def unfreeze(self, *, note: str | None = None) -> Flow[None]:
        return self._update(note, frozen=False)

    @blocking
    def close(self, *, note: str | None = None) -> Flow[None]:
        """End the subtree for good: reserves are returned and running attempts cancelled. Settlement goes on."""
        return self._send(commands.CloseBudget, note, node_id=self.id)

    @blocking
    def release(self, reservation: str | None = None, *, note: str | None = None) -> Flow[None]:
        """Return what is unused of this budget's delegation, or of the reservation with that id."""
        return self._send(commands.Release, note, reservation_id=reservation or self.id)

    @blocking
    def reallocate(
        self, amount: LimitSpec, *, to: "Budget | str", note: str | None = None, request_id: str | None = None
    ) -> Flow[None]:
        """Move limit to a sibling: "$100" of the lifetime limit, or "$100/month" of the month's."""
        lifetime, periods = parse_limits(amount, (yield from self._currency()))
        moves: list[tuple[Period | None, Amounts]] = [(None, lifetime)] if lifetime else []
        moves += periods.items()
        if len(moves) != 1:
            raise EarmarkError("One reallocation moves either lifetime limits, or the limits of one period.")
        [(period, amounts)] = moves
        ends = {"from_": self.id, "to": to if isinstance(to, str) else to.id, "authority": self._authority}
        yield from self._send(commands.Reallocate, note, request_id, amounts=amounts, period=period, **ends)

    @blocking
    def correct(self, attempt_id: str, /, *, note: str | None = None, **actual: Amount) -> Flow[None]:
        """Book the difference between what a settled attempt was charged and its true cost, which is given here."""
        cost = quantities(counted(actual, (yield from self._currency())))
        yield from self._send(commands.CorrectCost, note, attempt_id=attempt_id, actual=cost, authority=self._authority)

    @blocking
    def adjust(
        self, /, *, note: str, booked_at: datetime | None = None, request_id: str | None = None, **amounts: Amount
    ) -> Flow[None]:
        """Book spend that had no attempt, such as an opening balance. A negative amount is a credit."""
        signed = counted(amounts, (yield from self._currency()), signed=True)
        fields = {"node_id": self.id, "amounts": signed, "booked_at": booked_at, "authority": self._authority}
        yield from self._send(commands.Adjust, note, request_id, **fields)

    @blocking
    def reinstate(self, executor: str, *, note: str | None = None) -> Flow[None]:
        """Let an executor that overran commit again, anywhere under this root."""
        return self._send(commands.ReinstateExecutor, note, executor_id=executor)

    def _create(self, terms: Terms, ttl_seconds: float | None, note: str | None, **place: Any) -> Flow["Budget"]:
        currency = (yield from self._currency()) if place["parent_id"] else place["currency"] or "USD"
        fields = fields_of(terms, currency)
        yield from self._send(
            commands.CreateBudget, note, node_id=self.id, ttl_ms=ttl_of(ttl_seconds), **fields, **place
        )
        return self

    def _currency(self) -> Flow[str]:
        return self._session.currency(self.root, BUDGETS)

    def _update(self, note: str | None, **fields: Any) -> Flow[None]:
        return self._send(commands.UpdateBudget, note, node_id=self.id, authority=self._authority, **fields)

    def _send(
        self, kind: type[commands.OperatorCommand], note: str | None, request_id: str | None = None, **fields: Any
    ) -> Flow[None]:
        command = kind(id=request_id or new_id(), root_id=self.root, actor=self._actor, note=note, **fields)
        yield from self._session.catch_up(self.root)
        yield from self._session.ask(command, Decision, self.id, BUDGETS)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
