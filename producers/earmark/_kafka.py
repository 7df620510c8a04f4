"""A link's way to a reducer on Kafka.

Every command joins a backlog, which goes out in order. A caller who waits for an answer sends it, if all that it needs
is known. Otherwise the preparing thread does, once it has the partition count and the end of the root's `decisions`.
The listening thread owns the consumer, and completes the futures.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Final

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from earmark import _forks
from earmark._brokers import Brokers, Misconfigured, NotAdmitted, explain
from earmark._link import MOST_POSTS, NoAnswer, Request, closed_early
from earmark._listener import Listener
from earmark_schemas.codec import Codec
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.registry import RegistryUnavailable
from earmark_schemas.topics import DECISIONS, partition_for

_MOST_WAITING: Final = 2 * MOST_POSTS
_PRODUCER: Final = {
    "linger.ms": 0,
    "max.in.flight": 2,  # So that a lone command goes at once, and a crowd goes in batches.
    "message.timeout.ms": 0,  # Never: a post waits out an outage.
    "queue.buffering.max.messages": _MOST_WAITING,
    "allow.auto.create.topics": False,
}
_POLL_SECONDS: Final = 0.05
# A report waits this long for a request to travel with. Sent ahead, it would make that wait for a second transaction.
_GATHER_SECONDS: Final = 0.002
_FEW: Final = 100
_RETRY_SECONDS: Final = 0.2
_LOOKUP_SECONDS: Final = 2.0
# New topics and ACLs take a moment to reach every broker.
_GRACE_SECONDS: Final = 1.5
_partition_for: Final = lru_cache(4096)(partition_for)


class KafkaTransport:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._listener = Listener(cluster, self._lock)
        self._backlog: deque[Request] = deque()
        # Handed to the producer, and not yet acknowledged.
        self._unsent: set[Request] = set()
        self._producer: Producer | None = None
        self._brokers: Brokers | None = None
        self._registry_codec: Codec | None = None
        self._framed: set[type] = set()
        self._partitions = 0
        self._topics: dict[str, str] = {}
        self._trouble: EarmarkError | None = None
        self._closed = False
        self._to_prepare, self._to_listen = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=work, name=f"earmark{work.__name__}", daemon=True)
            for work in (self._prepare, self._listen)
        ]
        _forks.hold(self)
        for thread in self._threads:
            thread.start()

    def send(self, request: Request) -> None:
        with self._lock:
            if self._closed:
                raise closed_early()
            if (waiting := len(self._backlog)) >= _MOST_WAITING:
                raise self._full()
            self._backlog.append(request)
            if request.deadline is not None:
                self._listener.time(request)
        if request.deadline is None or waiting > _FEW or self._send_backlog(_FEW) is not None:
            _raise_flag(self._to_prepare)
        _raise_flag(self._to_listen)

    def partitions(self) -> int:
        return self._partitions or Brokers(self._cluster).partitions(DECISIONS)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            left = [*self._backlog, *self._unsent, *self._listener.waiting()]
        self._to_prepare.set()
        self._to_listen.set()
        for request in left:
            request.fail(NoAnswer(f"{closed_early()} {self._trouble}") if self._trouble else closed_early())
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        _forks.release(self)

    def _produce(self, request: Request) -> bool:
        """With the lock. False if something must be looked up first."""
        command, name = request.command, self._topics.get(request.topic)
        if name is None or (self._registry_codec and type(command) not in self._framed):
            return False
        partition = _partition_for(command.root_id, self._partitions)
        if request.deadline is not None and not self._listener.covers(partition):
            return False
        assert self._producer is not None
        value = self._registry_codec.encode(command) if self._registry_codec else request.value
        try:
            self._producer.produce(
                name, value, command.root_id.encode(), partition, on_delivery=partial(self._delivered, request)
            )
        except BufferError:
            raise self._full() from None
        except KafkaException as error:
            raise explain(self._cluster, request.topic, error.args[0]) from None
        self._unsent.add(request)
        if request.deadline is not None:
            self._listener.expect(partition, request)
        return True

    def _full(self) -> NoAnswer:
        return NoAnswer(f"{_MOST_WAITING:,} commands are waiting for {self._cluster}. Check that it is running.")

    def _delivered(self, request: Request, error: KafkaError | None, _: Message) -> None:
        with self._lock:
            self._unsent.discard(request)
        if error is not None:
            request.fail(explain(self._cluster, request.topic, error))
        elif request.deadline is None:
            request.succeed(None)

    def _prepare(self) -> None:
        refused_since = None
        while not self._closed:
            if not self._to_prepare.wait(1) and self._brokers:
                with self._surviving():
                    self._brokers.poll()
            time.sleep(_GATHER_SECONDS if self._backlog else 0)
            self._to_prepare.clear()
            while (request := self._send_backlog()) is not None:
                with self._surviving():
                    try:
                        self._look_up(request)
                        self._trouble = refused_since = None
                    except (Misconfigured, NotAdmitted) as error:
                        refused_since = refused_since or time.monotonic()
                        waits_it_out = isinstance(error, NotAdmitted) and request.deadline is None
                        if waits_it_out or time.monotonic() - refused_since < _GRACE_SECONDS:
                            raise
                        request.fail(error)
                    except (NoAnswer, RegistryUnavailable):
                        raise
                    except EarmarkError as error:  # A client could not be made with these properties.
                        request.fail(error)
        self._brokers = None

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """A thread that died, as it would of an error in the user's OAuth callback, would leave callers waiting."""
        try:
            yield
        except Exception as error:
            unforeseen = NoAnswer(f"Kafka's client, or a callback of it, raised {type(error).__name__}.")
            self._trouble = error if isinstance(error, EarmarkError) else unforeseen
            time.sleep(_RETRY_SECONDS)

    def _send_backlog(self, most: int = sys.maxsize) -> Request | None:
        """None once all have gone. Otherwise the request that it stopped at."""
        for _ in range(most):
            with self._lock:
                if self._closed or not self._backlog:
                    return None
                request, failure = self._backlog[0], None
                try:
                    if not request.future.done() and not self._produce(request):
                        return request
                except EarmarkError as error:
                    failure = error
                self._backlog.popleft()
            if failure:
                request.fail(failure)
            _raise_flag(self._to_listen)
        return request

    def _look_up(self, request: Request) -> None:
        cluster = self._cluster
        if self._brokers is None:
            self._listener.codec = cluster.codec()
            if "schema.registry.url" in cluster.properties:
                self._registry_codec = self._listener.codec
            self._producer = self._producer or cluster.producer(_PRODUCER)
            self._brokers = Brokers(cluster, _LOOKUP_SECONDS)
        if request.topic not in self._topics:
            self._partitions = self._brokers.partitions(request.topic)
            assert self._producer is not None
            with suppress(KafkaException):  # Or the producer would wait for its next scan to learn of the topic.
                self._producer.list_topics(cluster.topic(request.topic), _LOOKUP_SECONDS)
            self._topics[request.topic] = cluster.topic(request.topic)
        if self._registry_codec:
            self._registry_codec.encode(request.command)  # The first of each type asks the registry for its id.
            self._framed.add(type(request.command))
        partition = _partition_for(request.command.root_id, self._partitions)
        if request.deadline is not None and not self._listener.covers(partition):
            self._listener.cover(partition, self._brokers.ends(DECISIONS, [partition])[partition])

    def _listen(self) -> None:
        while not self._closed:
            with self._surviving():
                self._poll()
            for request in self._listener.overdue():
                request.fail(self._why_unanswered(request))
        self._listener.close()
        self._threads[0].join()
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
            self._producer = None

    def _poll(self) -> None:
        self._to_listen.clear()
        if self._listener.listen(_POLL_SECONDS):
            self._to_listen.set()  # Which spares the callers doing so.
        elif self._unsent and self._producer is not None:
            self._producer.poll(_POLL_SECONDS)
        elif not self._closed:
            self._to_listen.wait(_POLL_SECONDS if self._backlog else 1)
        if self._producer is not None:
            self._producer.poll(0)

    def _why_unanswered(self, request: Request) -> NoAnswer:
        unreachable = explain(self._cluster, request.topic, KafkaError(KafkaError._TIMED_OUT))
        if request in self._unsent:
            return NoAnswer(f"{unreachable} The command may still be applied.")
        if request.partition is None:
            return NoAnswer(str(self._trouble or unreachable))
        return NoAnswer(
            f"Kafka at {self._cluster} took the command, but no reducer answered in time. Check that `earmark run` is "
            f"running with the prefix {self._cluster.prefix!r}, and keeping up. The command may still be applied."
        )


def _raise_flag(flag: threading.Event) -> None:
    if not flag.is_set():  # Which, unlike setting it, takes no lock.
        flag.set()
