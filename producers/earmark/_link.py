"""Carries commands to a ledger and decisions back, in the same way on Kafka and on a folder."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Protocol, Self

from earmark import _forks
from earmark_schemas.codec import Codec
from earmark_schemas.commands import Command
from earmark_schemas.connection import Cluster
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.reading import read_command
from earmark_schemas.vocabulary import MAX_ID_BYTES, MAX_RECORD_BYTES

Target = Cluster | Path

MOST_POSTS: Final = 100_000
_CODEC: Final = Codec()


class NoAnswer(EarmarkError):
    """The ledger could not be reached, or did not answer in time. The command may still be applied."""


@dataclass(slots=True, eq=False, repr=False)
class Request:
    command: Command
    topic: str
    value: bytes
    future: Future[Any]
    # On the monotonic clock. A post has none.
    deadline: float | None
    # On Kafka, where its answer is awaited, once it has been sent.
    partition: int | None = None

    def succeed(self, decision: Decision | None) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(None if self.deadline is None else decision)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class Transport(Protocol):
    def send(self, request: Request) -> None:
        """Never blocks, and completes the request's future sooner or later."""

    def partitions(self) -> int: ...

    def close(self) -> None: ...


class Link:
    """Safe across threads. Futures cannot be cancelled, and their callbacks run on the link's thread: never block it.

    A command that is too large for the ledger gets its INVALID decision at once.
    """

    _transport: Transport | None

    def __init__(self, connect: Callable[[], Transport]) -> None:
        self._connect = connect
        self._closed = False
        self._start_afresh()
        _forks.close_at_exit(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, command: Command, topic: str | None = None, timeout_seconds: float = 10.0) -> Future[Decision]:
        """Never blocks. Submits and posts for one root and topic are sent in the order of the calls."""
        future: Future[Decision] = Future()
        try:
            self._send(command, topic, future, time.monotonic() + timeout_seconds)
        except Unreadable as error:
            future.set_result(invalid(command.id, error))
        except EarmarkError as error:
            future.set_exception(error)
        return future

    def ask(self, command: Command, topic: str | None = None, timeout_seconds: float = 10.0) -> Decision:
        return self.submit(command, topic, timeout_seconds).result()

    def post(self, command: Command, topic: str | None = None) -> Future[None]:
        """For a report that needs no answer. It is done once durable, and waits out an outage in memory."""
        future: Future[None] = Future()
        with self._changed:
            self._posts += 1
            full = self._posts > MOST_POSTS
        future.add_done_callback(self._posted)
        try:
            if full:
                raise NoAnswer(f"{MOST_POSTS:,} reports are waiting for the ledger already, so this one was not kept.")
            self._send(command, topic, future, None)
        except EarmarkError as error:
            future.set_exception(error)
        return future

    def flush(self, timeout_seconds: float = 10.0) -> int:
        """Wait for the posts, and return how many are still on their way."""
        with self._changed:
            self._changed.wait_for(lambda: not self._posts, timeout_seconds)
            return self._posts

    def close(self, timeout_seconds: float = 10.0) -> None:
        """Flush, and then fail whatever is left."""
        if self._closed:
            return
        self.flush(timeout_seconds)
        with self._changed:
            self._closed = True
            transport, self._transport = self._transport, None
        if transport:
            transport.close()
        _forks.release(self)
        _forks.closed(self.close)

    def probe_roots(self) -> list[str]:
        """A made-up root id in each partition. ListBudgets on all of them lists every root. This may block."""
        count = self._open().partitions()
        if count == 1:
            return ["probe"]
        from earmark_schemas.topics import partition_for

        found: dict[int, str] = {}
        number = 0
        while len(found) < count:
            number += 1
            found.setdefault(partition_for(name := f"probe-{number}", count), name)
        return [found[partition] for partition in range(count)]

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._posts = 0
        self._transport = None
        _forks.hold(self, self._start_afresh)

    def _open(self) -> Transport:
        with self._changed:
            if self._closed:
                raise EarmarkError("The connection to the ledger is closed. Connect again.")
            self._transport = self._transport or self._connect()
            return self._transport

    def _send(self, command: Command, topic: str | None, future: Future[Any], deadline: float | None) -> None:
        future.set_running_or_notify_cancel()
        try:
            value = _CODEC.encode(command)
        except UnicodeError:
            raise Unreadable("The command holds text that is not valid Unicode.") from None
        if len(value) > MAX_RECORD_BYTES or len(command.id.encode()) > MAX_ID_BYTES:
            read_command(value, _CODEC)  # Raises what the reducer would find, and might be unable to answer.
        (self._transport or self._open()).send(Request(command, topic or command.topics[0], value, future, deadline))

    def _posted(self, _: Future[None]) -> None:
        with self._changed:
            self._posts -= 1
            if not self._posts:
                self._changed.notify_all()


def invalid(command_id: str | None, error: Unreadable) -> Decision:
    return Decision(id=command_id or "", code="INVALID", message=str(error))


def closed_early() -> NoAnswer:
    return NoAnswer("The connection was closed before the ledger had confirmed this command.")


def open_link(target: Target) -> Link:
    """Nothing is connected or opened until the first command."""
    if isinstance(target, Path):
        from earmark._embedded import EmbeddedTransport

        return Link(lambda: EmbeddedTransport(target))
    from earmark._kafka import KafkaTransport

    return Link(lambda: KafkaTransport(target))
