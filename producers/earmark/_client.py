"""The way in: a connection to one ledger."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

from earmark._amounts import Amount, counted, millis
from earmark._budget import Budget
from earmark._costs import Ticket, cost_of
from earmark._errors import Undelivered, check
from earmark._flow import Flow, blocking
from earmark._link import NoAnswer, open_link
from earmark._observe import ObservedTask
from earmark._scope import current_scope
from earmark._session import Session, root_of
from earmark._subscriber import Gap, Subscriber
from earmark._tally import Observed
from earmark._task import Task
from earmark._terms import Policy, Terms, policy_change
from earmark_schemas.connection import Cluster, locate
from earmark_schemas.errors import EarmarkError

if TYPE_CHECKING:
    from earmark.llm import Rates

_Provider = TypeVar("_Provider")


def connect(
    url: str | None = None,
    *,
    service: str | None = None,
    mode: Literal["enforce", "observe"] | None = None,
    prefix: str | None = None,
    properties: Mapping[str, Any] | None = None,
    timeout_seconds: float = 10,
    lease_seconds: float = 60,
) -> "Client":
    """Return a client of the ledger at `kafka://HOST:PORT` or `file:FOLDER`, by default EARMARK_URL.

    `service` starts each executor id, and defaults to the script's name. `prefix` and `properties` are Kafka's topic
    prefix and librdkafka properties. `timeout_seconds` bounds the wait for each answer, and for reports at exit.
    `lease_seconds` is how long a killed process's attempts keep their slots.

    In the `mode` "observe", which EARMARK_MODE can also choose, tasks, attempts and guarded calls never wait and are
    never refused. Their costs are booked afterwards, and `Client.observed` counts what enforcing would have changed.
    """
    lease_ms = millis("lease_seconds", lease_seconds)
    if not lease_ms or not millis("timeout_seconds", timeout_seconds):
        raise EarmarkError("`timeout_seconds` and `lease_seconds` must be above zero.")
    target = locate(url, prefix, properties)
    chosen = (mode or os.environ.get("EARMARK_MODE", "")).strip().lower() or "enforce"
    if chosen not in ("enforce", "observe"):
        raise EarmarkError(f"The mode, or EARMARK_MODE, must be 'enforce' or 'observe', not {chosen!r}.")
    session = Session(open_link(target), service or _script_name(), timeout_seconds, lease_ms, chosen == "observe")
    return Client(target, session)


class Client:
    """Safe to share between threads and asyncio tasks. It flushes at exit; `close` or `with` ends it sooner."""

    def __init__(self, target: Cluster | Path, session: Session) -> None:
        self._target, self._session = target, session

    def __repr__(self) -> str:
        return f"<earmark.Client of {self._target} for {self._session.service!r}>"

    def task(self, path: str, *, ttl_seconds: float | None = None, **terms: Unpack[Terms]) -> Task:
        """A block that works for the task at `root/.../name`. The terms apply only if entering it makes the task."""
        return (ObservedTask if self._session.observing else Task)(self._session, None, path, ttl_seconds, terms)

    def guard(
        self,
        client: _Provider,
        *,
        rates: "Rates | str | os.PathLike[str] | None" = None,
        tier: str | None = None,
        region: str | None = None,
        default_max_tokens: int = 4096,
        min_tokens: int | None = None,
        max_input_tokens: int | None = None,
        allow_fields: Collection[str] = (),
        wait_seconds: float = 30,
    ) -> _Provider:
        """Return a copy of an OpenAI or Anthropic client whose every HTTP try is an attempt of the current task.

        The client that you pass stays unguarded, and shares its connections with the copy. `rates` may be the path of
        a rates file. Where only holds are in the way, a call waits for up to `wait_seconds`. `earmark.llm.CallOptions`
        explains the rest.
        """
        from earmark.llm import CallOptions, Rates

        millis("wait_seconds", wait_seconds)
        try:
            from earmark._guard import guarded
        except ImportError as error:
            raise EarmarkError("`guard` needs the `llm` extra: pip install 'earmark[llm]'.") from error
        from earmark._metering import Meter

        options = CallOptions(
            tier=tier,
            region=region,
            default_max_tokens=default_max_tokens,
            min_tokens=min_tokens,
            max_input_tokens=max_input_tokens,
            allow_fields=allow_fields,
        )
        if rates is not None:
            options = replace(options, rates=rates if isinstance(rates, Rates) else Rates.load(rates))
        return guarded(client, Meter(self._session, options, wait_seconds))

    @property
    def observed(self) -> Observed:
        """What observe mode has booked, would have refused and could not book. `flush` brings it up to date."""
        return self._session.keeper.tally.snapshot()

    def subscribe(
        self,
        group: str,
        *,
        from_start: bool = True,
        until_end: bool = False,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> Subscriber:
        """Every settlement, correction and adjustment as a flat row, for `for` or `async for`, at least once."""
        return Subscriber(self._target, group, from_start=from_start, until_end=until_end, on_gap=on_gap)

    @property
    def current_task(self) -> Task | None:
        """The innermost task that the calling code has entered."""
        scope = current_scope(self._session)
        return scope and scope.task

    @blocking
    def report(
        self,
        ticket: str,
        /,
        *,
        details: Mapping[str, int] | None = None,
        usage_id: str | None = None,
        **amounts: Amount,
    ) -> Flow[str]:
        """Settle the attempt that a ticket names, from any process, and return the ledger's code, such as "OK".

        With no answer in time it returns "QUEUED", and the report waits in memory like any other.
        """
        named = Ticket.read(ticket)
        command = named.observation(cost_of(counted(amounts, named.currency), details, usage_id))
        answer = self._session.submit(command)
        try:
            decision = yield answer
        except BaseException as error:
            self._session.report(command)
            if isinstance(error, NoAnswer):
                return "QUEUED"
            raise
        check(decision, None)
        return str(decision.code)

    def budget(
        self, path: str, *, root: str | None = None, actor: str | None = None, authority: str | None = None
    ) -> Budget:
        """An operator's handle on a budget, by id. Give `root` if the id does not start with it.

        The ledger records `actor` as who acted. `authority` is the ancestor in whose name, by default the root.
        """
        return Budget(self._session, root or root_of(path), path, actor, authority)

    @blocking
    def create(
        self,
        path: str,
        *,
        currency: str | None = None,
        zone: str | None = None,
        resources: Sequence[str] | None = None,
        policy: Policy | None = None,
        ttl_seconds: float | None = None,
        actor: str | None = None,
        note: str | None = None,
        **terms: Unpack[Terms],
    ) -> Flow[Budget]:
        """Make a root, or a managed budget under one that exists. Making it again on the same terms is harmless.

        Only a root has a `currency` (USD), an IANA `zone` for its periods (UTC), custom `resources` and a `policy`.
        """
        budget = self.budget(path, actor=actor)
        if "" in path.split("/"):
            raise EarmarkError(f"The path {path!r} has an empty name in it.")
        root_only = {"currency": currency, "zone": zone, "resources": resources, "policy": policy_change(policy)}
        return budget._create(terms, ttl_seconds, note, parent_id=path.rpartition("/")[0] or None, **root_only)

    def flush(self, timeout_seconds: float | None = None) -> None:
        """Block until every report so far is durable. Raises `Undelivered` if any is still waiting, or was lost."""
        keeper = self._session.keeper
        waiting = keeper.flush(self._session.timeout_seconds if timeout_seconds is None else timeout_seconds)
        lost, keeper.lost = keeper.lost, []
        if waiting or lost:
            raise Undelivered(
                f"Of the reports to {self._target}, {waiting} are still waiting and {len(lost)} were lost. An attempt "
                "whose report never arrives is charged its whole commitment: the log has the true costs to correct."
            )

    def close(self) -> None:
        """Cancel the attempts that are still running, flush, and disconnect."""
        keeper = self._session.keeper
        for attempt in keeper.running.copy().values():
            attempt._finish("CANCELLED")
        try:
            self.flush()
        finally:
            keeper.stop()
            self._session.link.close(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)


def _script_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return name if name and not name.startswith("-") else "python"
