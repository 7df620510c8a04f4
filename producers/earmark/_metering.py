"""One HTTP try at a model call, as one attempt. This knows no HTTP library, and no difference of sync and async."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from earmark._attempt import Attempt, outcome_of
from earmark._costs import cost_of
from earmark._errors import NoTask, OverBudget, Refused
from earmark._flow import Flow
from earmark._keeper import log
from earmark._scope import current_scope
from earmark._session import Session, new_id
from earmark._tally import NoUsage
from earmark._task import Task
from earmark.llm import CallOptions, UnboundedRequest
from earmark.llm._counts import Api
from earmark.llm._reply import Reply, ReplyReader, is_refusal
from earmark.llm._request import ModelRequest
from earmark.llm._survey import api_of
from earmark_schemas.commands import ModelCall
from earmark_schemas.money import to_nanos
from earmark_schemas.vocabulary import MODEL_CALLS, MODEL_TOKENS, MONEY, Outcome

# The ids of the last attempt and its action. A provider's SDK retries from the context that it first tried in.
_last_try: ContextVar[tuple[str, str] | None] = ContextVar("earmark.last_try", default=None)


class MeteredCall:
    """Follows a granted call to its end. Nothing that goes wrong in here reaches the caller's reply."""

    def __init__(self, attempt: Attempt, request: ModelRequest, body: bytes) -> None:
        self.body = body
        self._attempt, self._request, self._keeper = attempt, request, attempt._session.keeper
        self._reader: ReplyReader | None = None
        self._status = 0
        self._ended = False

    def responded(self, status: int, headers: Mapping[str, str]) -> bool:
        """Return whether the body must pass through `feed`."""
        if is_refusal(status, headers):
            self.free(None)
            return False
        self._status, self._reader = status, self._request.reader(headers)
        return True

    def feed(self, chunk: bytes) -> bytes:
        assert self._reader is not None
        passed = self._reader.feed(chunk)
        if not self._ended and (reply := self._reader.reply):
            self._end("SUCCEEDED", reply)  # Now, as the caller may never ask for more.
        return passed

    def end(self, error: BaseException | None = None) -> bytes:
        """The body is over or broke off, or none came. Returns what was held back of it."""
        rest = self._reader.close() if self._reader else b""
        outcome = "FAILED" if error is None and self._status >= 300 else outcome_of(error)
        self._end(outcome, self._reader.reply if self._reader else None)
        return rest

    def drop(self) -> None:
        """The caller let go of the reply. The collector may be what calls this, so the keeper does the work."""
        if not self._ended:
            self._keeper.later(partial(self.end, GeneratorExit()))

    def free(self, error: BaseException | None) -> None:
        """The provider refused the request, or never got it."""
        self._ended = True
        self._attempt._waive("FAILED" if error is None else outcome_of(error))

    def _end(self, outcome: Outcome, reply: Reply | None) -> None:
        if self._ended:
            return
        self._ended = True
        try:
            if reply is None:
                raise NoUsage(f"The call to {self._request.model!r} ended without saying what it used.")
            usage = self._request.usage(reply)
            tokens = usage.input_tokens + usage.output_tokens
            cost = cost_of({MONEY: to_nanos(usage.money), MODEL_TOKENS: tokens, MODEL_CALLS: 1}, None, None)
            cost.details, cost.payload_hash = usage.details, reply.payload_hash
            cost.provider_usage_id = reply.provider_usage_id and reply.provider_usage_id[:128]
        except Exception as error:
            self._unmeasured(outcome, error)
        else:
            self._attempt._cost = cost
            self._attempt._finish(outcome)

    def _unmeasured(self, outcome: Outcome, error: Exception) -> None:
        if self._attempt._session.observing:
            self._attempt._waive(outcome)
            self._keeper.tally.unbooked(error)
            return
        if outcome == "SUCCEEDED":
            log.warning("Attempt %s will be charged its whole commitment: %s", self._attempt.id, error)
        self._attempt._finish(outcome)


@dataclass(frozen=True, slots=True)
class Meter:
    session: Session
    options: CallOptions
    wait_seconds: float

    def api_of(self, method: str, path: str) -> Api | None:
        """None for a request that is to pass untouched."""
        try:
            return api_of(method, path)
        except UnboundedRequest as error:
            self._let_pass(error)
            return None

    def begin(self, api: Api, url: str, headers: Mapping[str, str], body: bytes) -> Flow[MeteredCall | None]:
        try:
            return (yield from self._begin(api, url, headers, body))
        except Exception as error:
            self._let_pass(error)
            return None

    def _let_pass(self, error: Exception) -> None:
        if not self.session.observing:
            raise error
        if isinstance(error, Refused):
            self.session.keeper.tally.would_refuse(error)
        self.session.keeper.tally.unbooked(error)

    def _begin(self, api: Api, url: str, headers: Mapping[str, str], body: bytes) -> Flow[MeteredCall]:
        if (scope := current_scope(self.session)) is None:
            raise NoTask(
                "This call is outside any task, so there is no budget to charge. Make it inside "
                "`with budgets.task(...)`. A new thread starts outside: run it with `contextvars.copy_context().run`."
            )
        task, rates = scope.task, self.options.rates
        priced = partial(ModelRequest, api, url, headers, body, self.options)
        request = priced(currency=self.session.currencies.get(task.root, rates.currency))
        worst = None
        try:
            worst = request.worst_case()
        except Refused as error:
            if not self.session.observing:
                raise
            self.session.keeper.tally.would_refuse(error)  # It can still be measured.
        fields = self._fields(task, request, worst, retrying=headers.get("x-stainless-retry-count", "0") != "0")

        def describe(currency: str | None) -> dict[str, Any]:
            if currency not in (None, rates.currency):
                priced(currency=currency)  # Observe mode may learn of it late. This raises, with the remedy.
            return fields

        attempt = task._attempt(task, describe, self.wait_seconds)
        try:
            yield from attempt._enter()
        except OverBudget as error:
            if worst and worst.max_tokens and worst.min_tokens is None and error.resource in (MONEY, MODEL_TOKENS):
                cap = f"It asked for an output cap of {worst.max_tokens:,}: lower that, or give `guard` a `min_tokens`."
                error.args = (f"{error} {cap}",)
            raise
        _last_try.set((attempt.id, attempt.action))
        try:
            edited = request.observed_body() if self.session.observing else request.body(attempt.max_tokens or 0)
        except BaseException:
            attempt._waive("FAILED")
            raise
        return MeteredCall(attempt, request, edited)

    def _fields(self, task: Task, request: ModelRequest, worst: ModelCall | None, retrying: bool) -> dict[str, Any]:
        earlier = _last_try.get() if retrying else None
        fields = task._circumstances()
        fields["retry_of"], fields["action_id"] = earlier or (None, fields["action_id"] or f"call-{new_id()[:16]}")
        fields["executor_id"] = f"{self.session.service}/{request.provider}/{request.model}"
        fields["labels"] = {"provider": request.provider, "model": request.model}
        fields["model_call"] = worst
        return fields
