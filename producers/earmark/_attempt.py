"""One try at one action: committed before it runs, kept alive while it runs, and settled after."""

import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from hashlib import sha256
from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec

from earmark._amounts import Amount, counted
from earmark._costs import Ticket, cost_of
from earmark._errors import refusal
from earmark._flow import Block, Flow
from earmark._keeper import log
from earmark._link import NoAnswer
from earmark._session import new_id, quantities
from earmark._waiting import pause_after
from earmark_schemas.commands import CommitAttempt, Cost, ExtendAttempt, FinishAttempt
from earmark_schemas.decisions import Decision, Grant
from earmark_schemas.errors import EarmarkError
from earmark_schemas.reading import checked
from earmark_schemas.vocabulary import CONSUMED, UNOBSERVABLE, Amounts, Outcome

if TYPE_CHECKING:
    from earmark._task import Task

# Given the root's currency, the fields of a `CommitAttempt` that its caller chooses.
Describe = Callable[[str | None], dict[str, Any]]


def outcome_of(error: BaseException | None) -> Outcome:
    if error is None:
        return "SUCCEEDED"
    return "TIMED_OUT" if isinstance(error, TimeoutError) else "FAILED" if isinstance(error, Exception) else "CANCELLED"


class Attempt(Block):
    """Its block runs only once the ledger holds the most that it can cost.

    Leaving the block finishes it at what was reported. With no report the commitment stays held for the settlement
    window, in case one comes, and is then charged in full.
    """

    id: str
    action: str
    max_tokens: int | None = None
    """The output cap that was granted to a priced call."""
    running = False
    """False again once the block is left, or a renewal finds that the ledger has timed it out or cancelled it."""

    def __init__(self, task: "Task", describe: Describe, wait_seconds: float, timeout_ms: int | None = None) -> None:
        self._task, self._session, self._describe = task, task._session, describe
        self._wait_seconds, self._timeout_ms = wait_seconds, timeout_ms
        self._command: CommitAttempt | None = None
        self._cost: Cost | None = None
        self._pid = os.getpid()
        self._finished = False

    def __repr__(self) -> str:
        return f"<earmark.Attempt {self.id if self._command else 'not started'} in {self._task.path!r}>"

    @property
    def ticket(self) -> str:
        """Lets any process give this attempt's cost to `Client.report`. It is a secret: do not log it."""
        return self._ticket().text()

    def report(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        details: Mapping[str, int] | None = None,
        usage_id: str | None = None,
        **amounts: Amount,
    ) -> None:
        """Say what the attempt cost. A committed resource that is left out is charged in full; report 0 to reclaim it.

        This never blocks. In the block, a report replaces any earlier one and is sent on leaving. After the block, it
        is sent at once. For a priced call, the two token counts are enough.
        """
        command = self._started()
        if self._pid != os.getpid():
            raise EarmarkError("This attempt belongs to the parent process. Report it with `attempt.ticket`.")
        actual = counted(amounts, self._session.currencies.get(command.root_id))
        if stray := actual.keys() - CONSUMED - command.amounts.keys():
            raise EarmarkError(f"The attempt did not commit {min(stray)!r}, so it cannot report it. Check the name.")
        if input_tokens is not None or output_tokens is not None:
            if command.model_call is None or input_tokens is None or output_tokens is None:
                raise EarmarkError("Report `input_tokens` and `output_tokens` together, for an attempt with a `call`.")
            tokens = counted({"input_tokens": input_tokens, "output_tokens": output_tokens}, None)
            priced = command.model_call.amounts(*tokens.values())
            actual = {resource: n + command.amounts.get(resource, 0) for resource, n in priced.items()} | actual
            details = {**tokens, **(details or {})}
        self._cost = cost_of(actual, details, usage_id)
        if self._finished:
            self._session.report(self._ticket().observation(self._cost))

    def _enter(self) -> Flow[None]:
        session, deadline = self._session, time.monotonic() + self._wait_seconds
        command = self._draft((yield from self._task._node()))
        for tries in count():
            asked_at = time.monotonic()
            answer = session.submit(command)
            try:
                decision = yield answer
            except BaseException as error:
                if isinstance(error, EarmarkError) and not isinstance(error, NoAnswer):
                    self._command = None  # It was never sent.
                else:
                    self._abandon()
                raise
            if isinstance(decision, Grant):
                break
            if (pause := pause_after(decision, tries, deadline)) is None:
                self._command = None
                raise refusal(decision, command.node_id)
            yield pause
            # The ledger remembers a refusal, so to ask again is a new attempt.
            command = self._command = msgspec.structs.replace(command, **self._identity())
        if decision.execution != "RUNNING" or decision.token_hash != command.token_hash:
            self._abandon()
            raise refusal(Decision(code="ATTEMPT_ENDED", message="The attempt ended before it could start."), None)
        self.max_tokens, self.running = decision.max_tokens, True
        self._renewed_at = asked_at
        self._ends_at = math.inf if self._timeout_ms is None else asked_at + self._timeout_ms / 1000
        session.keeper.running[self.id] = self

    def _leave(self, error: BaseException | None) -> Flow[None]:
        yield from ()
        self._finish(outcome_of(error))

    def _draft(self, node_id: str) -> CommitAttempt:
        if self._command is not None:
            raise EarmarkError("An attempt runs once. Make another, with `retry_of=` if it retries this one.")
        session, root = self._session, self._task.root
        lease_ms = session.lease_ms if self._timeout_ms is None else min(session.lease_ms, self._timeout_ms)
        fields = self._describe(session.currencies.get(root))
        command = checked(
            CommitAttempt(root_id=root, node_id=node_id, timeout_ms=lease_ms, **self._identity(), **fields)
        )
        self._command, self.action, self._pid = command, command.action_id, os.getpid()
        return command

    def _identity(self) -> dict[str, Any]:
        drawn = os.urandom(64).hex()
        self.id, self._token, self._finish_id = drawn[:32], drawn[32:64], drawn[64:96]
        return {"id": drawn[96:], "attempt_id": self.id, "token_hash": sha256(self._token.encode()).hexdigest()}

    def _started(self) -> CommitAttempt:
        if self._command is None:
            raise EarmarkError("The attempt has not been granted. Enter it first: `with task.attempt(...) as attempt`.")
        return self._command

    def _ticket(self) -> Ticket:
        root = self._started().root_id
        return Ticket(root, self.id, self._token, self._session.currencies.get(root))

    def _most(self) -> Amounts:
        """What can be charged of all that was asked for."""
        command = self._started()
        most = {resource: amount for resource, amount in command.amounts.items() if resource not in UNOBSERVABLE}
        if call := command.model_call:
            for resource, amount in call.amounts(call.max_input_tokens or 0, call.max_tokens or 0).items():
                most[resource] = most.get(resource, 0) + amount
        return most

    def _cost_nothing(self) -> None:
        self._cost = Cost(actual=quantities(dict.fromkeys(self._most(), 0)))

    def _abandon(self) -> None:
        """The work will not run, but the request may yet be granted. Then it must charge nothing."""
        self._cost_nothing()
        self._send_finish("CANCELLED")
        self._command = self._cost = None

    def _waive(self, outcome: Outcome) -> None:
        self._cost_nothing()
        self._finish(outcome)

    def _finish(self, outcome: Outcome) -> None:
        if self._session.keeper.running.pop(self.id, None) is not None:
            self.running, self._finished = False, True
            if self._cost is None and not self._most():
                self._cost_nothing()
            self._send_finish(outcome)

    def _send_finish(self, outcome: Outcome) -> None:
        self._session.report(
            FinishAttempt(
                id=self._finish_id,
                root_id=self._task.root,
                attempt_id=self.id,
                attempt_token=self._token,
                outcome=outcome,
                cost=self._cost,
            )
        )

    def _renew(self, now: float) -> None:
        lease_seconds = self._session.lease_ms / 1000
        if now >= self._ends_at:
            self.running = False
        elif self.running and now >= self._renewed_at + lease_seconds / 4:
            self._renewed_at = now
            timeout_ms = int(1000 * min(lease_seconds, self._ends_at - now))
            command = ExtendAttempt(
                id=new_id(),
                root_id=self._task.root,
                attempt_id=self.id,
                attempt_token=self._token,
                timeout_ms=timeout_ms,
            )
            self._session.submit(command).add_done_callback(self._renewed)

    def _renewed(self, answer: Future[Decision]) -> None:
        if self.running and answer.exception() is None and answer.result().code == "ATTEMPT_ENDED":
            self.running = False
            log.warning("The ledger has ended attempt %s in %r, which is still at work.", self.id, self._task.path)
