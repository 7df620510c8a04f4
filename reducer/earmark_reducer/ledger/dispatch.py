"""The ledger's face to its hosts: time moves on, timers fire, and each command goes to its rule."""

from collections.abc import Callable
from typing import Any, Final

import msgspec

from earmark_reducer.ledger import (
    closing,
    commitments,
    corrections,
    creation,
    observations,
    queries,
    reservations,
    updates,
)
from earmark_reducer.ledger.book import Book, Refusal, digest_of, refuse
from earmark_reducer.ledger.forms import check_form
from earmark_reducer.ledger.indexes import Timer
from earmark_reducer.ledger.reservation_ends import on_reservation_timer
from earmark_reducer.ledger.rows import ATTEMPT, RECEIPT, Attempt, Receipt, Reservation, Unstarted, key_of, split_key
from earmark_reducer.ledger.settlement import on_attempt_timer
from earmark_reducer.ledger.state import State
from earmark_reducer.ledger.unstarted import on_unstarted_timer
from earmark_schemas import commands
from earmark_schemas.commands import Command, CreateBudget, ListBudgets
from earmark_schemas.decisions import AttemptDecision, Decision
from earmark_schemas.events import Event
from earmark_schemas.topics import BUDGETS
from earmark_schemas.vocabulary import from_millis

Rule = Callable[[Book, Any], Decision]
_AboutAttempt = commands.ExtendAttempt | commands.FinishAttempt | commands.AttemptCostObservation | commands.CorrectCost

# On the operators' topic, these are keyed by their own id.
_RECEIPTED: Final[dict[type[Command], Rule]] = {
    commands.UpdateBudget: updates.update_budget,
    commands.Reallocate: updates.reallocate,
    commands.ReinstateExecutor: updates.reinstate_executor,
    commands.CorrectCost: corrections.correct_cost,
    commands.Adjust: corrections.adjust,
    commands.CloseBudget: closing.close_budget,
    commands.Release: reservations.release,
}
# Nearly all the traffic. These check their own form and resources, as they read their amounts.
_BUSIEST: Final[dict[type[Command], Rule]] = {
    commands.CommitAttempt: commitments.commit_attempt,
    commands.FinishAttempt: observations.finish_attempt,
    commands.AttemptCostObservation: observations.attempt_cost_observation,
}
_RULES: Final[dict[type[Command], Rule]] = {
    commands.CreateBudget: creation.create_budget,
    commands.OpenTask: creation.open_task,
    commands.Reserve: reservations.reserve,
    commands.ExtendAttempt: observations.extend_attempt,
    commands.Query: queries.query,
    commands.ListBudgets: queries.list_budgets,
    commands.ListHolds: queries.list_holds,
    **_RECEIPTED,
}


class Ledger:
    """One shard's roots. A host calls `advance` until it reaches a command's time, and then `apply`."""

    def __init__(self, state: State, clock: int) -> None:
        self.state = state
        self._book = Book(state, clock)
        # In order. The host takes them out.
        self.events: list[Event] = self._book.events

    @property
    def clock(self) -> int:
        return self._book.now

    def advance(self, to: int) -> bool:
        """Fire the first timer due by then, or if there is none move the clock on and return True."""
        state, book = self.state, self._book
        if to < book.now:
            to = book.now
        if state.urgent.quiet_until <= to or state.lazy.quiet_until <= to:
            urgent = state.urgent.first(to)
            lazy = state.lazy.first(urgent[0] if urgent else to)
            if timer := min(urgent, lazy) if urgent and lazy else urgent or lazy:
                self._fire(timer)
                return False
        if to != book.now:
            book.now, book.at = to, from_millis(to)
        return True

    def apply(self, command: Command, topic: str) -> Decision:
        book = self._book
        book.operator, book.misrouted = topic == BUDGETS, topic not in command.topics
        try:
            decision = self._decide(command)
        except Refusal as refusal:
            decision = refusal.decision
        if type(decision) is Decision and isinstance(command, _AboutAttempt):
            decision = self._with_states(decision, command)
        decision.id = command.id
        return decision

    def _with_states(self, decision: Decision, command: _AboutAttempt) -> Decision:
        """Every answer about a granted attempt shows how it stands, a refusal or a repeat too."""
        attempt = self.state.get(key_of(ATTEMPT, command.root_id, command.attempt_id))
        if type(attempt) is not Attempt:
            return decision
        return AttemptDecision(
            **msgspec.structs.asdict(decision),
            attempt_id=command.attempt_id,
            execution=attempt.execution,
            accounting=attempt.accounting,
        )

    def _decide(self, command: Command) -> Decision:
        book, kind = self._book, type(command)
        root = self.state.node(command.root_id, command.root_id)
        if root is not None:
            book.root = root
            if rule := _BUSIEST.get(kind):
                return rule(book, command)
            book.check_resources(check_form(command))
            if book.operator and kind in _RECEIPTED:
                return self._once(command, _RULES[kind])
            return _RULES[kind](book, command)
        resources = check_form(command)
        if type(command) is CreateBudget and command.parent_id is None:
            return creation.create_root(book, command, resources)
        if type(command) is ListBudgets and command.node_id is None:
            return queries.list_budgets(book, command)
        refuse("UNKNOWN_BUDGET", f"There is no root budget {command.root_id!r}. An operator must create it first.")

    def _once(self, command: Command, rule: Rule) -> Decision:
        key, digest = key_of(RECEIPT, command.root_id, command.id), digest_of(command)
        receipt = self.state.get(key)
        if type(receipt) is Receipt:
            if receipt.digest != digest:
                refuse("ID_CONFLICT", f"The id {command.id!r} was used for a different command. Use a new one.")
            return Decision(duplicate=True)
        decision = rule(self._book, command)
        self.state.add(key, receipt := Receipt(digest=digest))
        self.state.schedule(key, receipt, 0, False)
        return decision

    def _fire(self, timer: Timer) -> None:
        due, _, key = timer
        book = self._book
        if due > book.now:
            book.now, book.at = due, from_millis(due)
        root_id, name = split_key(key)
        root, row = self.state.node(root_id, root_id), self.state.get(key)
        assert root is not None
        book.root = root
        if type(row) is Attempt:
            on_attempt_timer(book, key, row)
        elif type(row) is Reservation:
            on_reservation_timer(book, key, name, row)
        elif type(row) is Unstarted:
            on_unstarted_timer(book, key, name, row)
        else:
            closing.on_budget_timer(book, book.node(name))
