"""What every rule works with: the state, the time, the command's root, and the entries and events so far."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, NoReturn

import msgspec

from earmark_reducer.ledger.limits import limits_on, refold, roll, shown
from earmark_reducer.ledger.node import Node
from earmark_reducer.ledger.rows import Budget
from earmark_reducer.ledger.state import State
from earmark_schemas.commands import Command, OperatorCommand
from earmark_schemas.decisions import Decision
from earmark_schemas.events import BudgetThresholdCrossed, Entry, Event, Lender, Requested
from earmark_schemas.vocabulary import (
    BUILT_IN,
    MAX_LABEL_BYTES,
    BudgetState,
    Code,
    Held,
    Status,
    from_millis,
)


class Refusal(Exception):
    """Carries a decision out of a rule that has changed nothing. It never leaves the ledger."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision


def refuse(code: Code, message: str) -> NoReturn:
    raise Refusal(Decision(code=code, message=message))


def digest_of(command: Command) -> bytes:
    """Stands for a command's content, so that a repeat can be told from a conflict."""
    content = msgspec.msgpack.encode(msgspec.structs.replace(command, id=""), order="deterministic")
    return blake2b(content, digest_size=16).digest()


def check_labels(merged: dict[str, str]) -> None:
    if sum(len(f"{name}{text}".encode()) for name, text in merged.items()) > MAX_LABEL_BYTES:
        refuse("INVALID", f"With its budgets' labels, it would have more than {MAX_LABEL_BYTES} bytes of labels.")


class Book:
    __slots__ = ("alarms", "at", "entries", "events", "misrouted", "now", "operator", "root", "state")
    root: Node

    def __init__(self, state: State, now: int) -> None:
        self.state = state
        self.now = now
        self.at = from_millis(now)
        # Whether the command came on the operators' topic, and whether its topic may not carry it.
        self.operator = self.misrouted = False
        self.events: list[Event] = []
        # What belongs to the next event: its entries, and the budgets that have crossed a threshold.
        self.entries: list[Entry] = []
        self.alarms: list[tuple[Node, str]] = []

    def find(self, node_id: str) -> Node | None:
        node = self.state.node(self.root.id, node_id)
        if node is not None and node.current_until <= self.now:
            roll(node, self.now)
        return node

    def node(self, node_id: str) -> Node:
        return self.find(node_id) or refuse(
            "UNKNOWN_BUDGET", f"There is no budget {node_id!r} under {self.root.id!r}. Create it first."
        )

    def check_resources(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in BUILT_IN and name not in self.root.info.resources:
                refuse("UNKNOWN_RESOURCE", f"{name!r} is not built in, nor one of the root's `resources`.")

    def check_topic(self) -> None:
        if self.misrouted:
            refuse("NOT_AUTHORISED", "This topic may not carry this command.")

    def check_authority(self, authority: str, *nodes: Node) -> None:
        self.check_topic()
        for node in nodes:
            if authority != self.root.id and authority not in node.path[:-1]:
                refuse("NOT_AUTHORISED", f"{authority!r} is neither the root nor an ancestor of {node.id!r}.")

    def barrier(self, node: Node) -> tuple[BudgetState, Node]:
        """What keeps a budget from admitting new holds, and the nearest budget that is so."""
        for above in node.chain:
            if above.row.closed or above.row.frozen:
                break
        else:
            return "OPEN", node
        for above in node.chain:
            if 0 < above.row.deadline <= self.now:
                return "DEADLINE_PASSED", above
        if node.row.closed:
            return "DEADLINE_PASSED" if node.row.closed == "DEADLINE" else "CLOSED", node
        return "FROZEN", next(above for above in node.chain if above.row.frozen)

    def check_open(self, node: Node, frozen_will_do: bool = False) -> None:
        state, at = self.barrier(node)
        if state == "OPEN":
            return
        if state == "DEADLINE_PASSED":
            refuse("DEADLINE_PASSED", f"The deadline of {at.id!r} has passed.")
        if state == "CLOSED":
            refuse("BUDGET_CLOSED", f"{at.id!r} is closed.")
        if not frozen_will_do:
            refuse("BUDGET_FROZEN", f"{at.id!r} is frozen. An operator can unfreeze it.")

    def touch(self, node: Node) -> None:
        """Note a change in this budget, and so in its ancestors' subtrees."""
        dirty, now = self.state.dirty, self.now
        for above in node.chain:
            dirty[above.key] = row = above.row
            row.active_at = now

    def save(self, node: Node) -> None:
        """Store a chain whose change does not keep it from being idle."""
        for above in node.chain:
            self.state.dirty[above.key] = above.row

    def post(self, node: Node, status: Status, was: Held | None, lender: Lender | None, resource: str, n: int) -> None:
        for entry in self.entries:
            if entry.status == status and entry.was == was and entry.node_id == node.id and entry.lender == lender:
                entry.amounts[resource] = entry.amounts.get(resource, 0) + n
                return
        self.entries.append(Entry(node.id, status, {resource: n}, was, lender))

    def emit(self, event: type[Event], node: Node, **fields: Any) -> None:
        self.record(event, node, fields)

    def record(self, event: type[Event], node: Node, fields: dict[str, Any]) -> None:
        """As `emit`, for the busiest events. It adds to `fields`, since each copy of them costs a microsecond."""
        root = self.root
        root.info.events += 1
        self.state.dirty[root.key] = root.row
        fields["id"], fields["at"], fields["entries"] = f"{root.id}:{root.info.events}", self.at, self.entries
        fields["root_id"], fields["node_id"], fields["ancestor_path"] = root.id, node.id, node.path
        self.events.append(event(**fields))
        self.entries = []
        if self.alarms:
            alarms, self.alarms = self.alarms, []
            for alarmed, resource in alarms:
                self._emit_thresholds(alarmed, alarmed.row, resource)

    def emit_for(self, command: OperatorCommand | None, event: type[Requested], node: Node, **fields: Any) -> None:
        self.emit(event, node, actor=command and command.actor, note=command and command.note, **fields)

    def _emit_thresholds(self, node: Node, row: Budget, resource: str) -> None:
        balance = row.balances[resource]
        for limit in limits_on(row, resource):
            for percent in row.alert_at:
                if balance.actual >= limit.mark(percent) and (limit.span, percent) not in balance.fired:
                    balance.fired += ((limit.span, percent),)
                    self.emit(
                        BudgetThresholdCrossed,
                        node,
                        resource=resource,
                        percent=percent,
                        period=limit.period,
                        limit=limit.amount,
                        actual=shown(balance.actual - limit.opening),
                    )
        refold(row)
