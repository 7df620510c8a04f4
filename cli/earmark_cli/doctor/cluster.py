"""The checks of a ledger on Kafka. They need only an operator's rights."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Final

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, Message

from earmark._brokers import Brokers, Misconfigured, explain
from earmark._link import NoAnswer, open_link
from earmark_cli.doctor import MOST_SKEW_SECONDS, Check, failed, verdict
from earmark_cli.group import reducers_running, reported_offsets
from earmark_cli.operating import new_id
from earmark_reducer.topics import Admin, WrongTopics
from earmark_schemas.commands import Query
from earmark_schemas.connection import Cluster
from earmark_schemas.decisions import Decision
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import BUDGETS, INPUTS

_CORRECT: Final = "Correct these with kafka-configs or your provider's console."


def examine_cluster(cluster: Cluster, timeout_seconds: float) -> Iterator[Check]:
    exam = None
    try:
        brokers = Brokers(cluster, timeout_seconds)
        with suppress(Misconfigured):  # The broker answered, and the next check says what is wrong.
            brokers.partitions(BUDGETS)
        exam = _Exam(cluster, brokers, timeout_seconds)
        yield verdict("broker", f"{cluster} answers.")
    except EarmarkError as error:
        yield failed("broker", error, "Check the Kafka properties.")
    for step in _Exam.topics, _Exam.reducers, _Exam.lag, _Exam.clock:
        if exam is None or (step is not _Exam.topics and not exam.partitions):
            yield Check(step.__name__, "skipped", "It needs the checks above.")
            continue
        try:
            yield step(exam)
        except EarmarkError as error:
            yield failed(step.__name__, error)


class _Exam:
    def __init__(self, cluster: Cluster, brokers: Brokers, timeout_seconds: float) -> None:
        self._cluster, self._brokers, self._timeout_seconds = cluster, brokers, timeout_seconds
        self._admin = Admin(cluster)
        self.partitions = 0
        self._ends: dict[str, dict[int, int]] = {}  # Of the inputs, before the shards were asked.
        self._waits: dict[int, float] = {}  # How long each shard took, if it answered.

    def topics(self) -> Check:
        self.partitions = self._admin.layout().partitions
        try:
            self._admin.check()
        except WrongTopics as error:
            return verdict("topics", " ".join(line.strip() for line in str(error).splitlines()[1:]), _CORRECT)
        for name, topic in self._admin.describe().items():
            for each in topic.partitions:
                if len(each.isr) < len(each.replicas):
                    found = f"Partition {each.id} of {self._cluster.topic(name)} has a replica that is out of sync."
                    return verdict("topics", found, "Bring back the broker that is down or behind.")
        return verdict("topics", f"All of {self._cluster.topic('*')} are set up right. Shards: {self.partitions}.")

    def reducers(self) -> Check:
        self._ends = {name: self._brokers.ends(name, range(self.partitions)) for name in INPUTS}
        with open_link(self._cluster) as link:
            probes = [Query(id=new_id(), root_id=root, node_id=root) for root in link.probe_roots()]
            started = time.monotonic()

            def note(shard: int, answer: Future[Decision]) -> None:
                if answer.exception() is None:
                    self._waits[shard] = time.monotonic() - started

            answers = [link.submit(probe, BUDGETS, self._timeout_seconds) for probe in probes]
            for shard, answer in enumerate(answers):
                answer.add_done_callback(partial(note, shard))
            for answer in answers:
                if (error := answer.exception()) and (isinstance(error, Misconfigured) or type(error) is not NoAnswer):
                    raise error
        if silent := [shard for shard in range(self.partitions) if shard not in self._waits]:
            found = f"No answer in {self._timeout_seconds:g} s from {_shards(silent)}."
            if reducers_running(self._admin):
                return verdict("reducers", found, "Read the reducers' logs: one may be restoring, behind or cut off.")
            return verdict("reducers", found, "None is running. Start `earmark run`; one that halted has logged why.")
        return verdict("reducers", f"Every shard answered, the slowest in {max(self._waits.values()):.2f} s.")

    def lag(self) -> Check:
        """A shard takes its inputs in order of time, so one that answered quickly is behind on none of them."""
        limit = self._timeout_seconds
        slow = [shard for shard in range(self.partitions) if self._waits.get(shard, limit) > limit / 2]
        reported, waiting = reported_offsets(self._admin), Counter[int]()
        for name, ends in self._ends.items():
            starts = self._brokers.starts(name, ends)
            for shard in slow:
                waiting[shard] += ends[shard] - max(starts[shard], reported.get((self._cluster.topic(name), shard), 0))
        if behind := sorted(+waiting):
            remedy = (
                "Commands are kept, and applied in order. If every shard has a reducer, add reducers, up to one a "
                "shard, or split a busy root, as a root lives on one shard."
            )
            return verdict("lag", f"Records waiting on {_shards(behind)}: {(+waiting).total():,}.", remedy)
        return verdict("lag", "No shard is behind.")

    def clock(self) -> Check:
        """An empty record with no key is a tick, which reducers pass over. Its receipt has the broker's time."""
        producer = self._cluster.producer({"linger.ms": 0, "message.timeout.ms": int(self._timeout_seconds * 1000)})
        receipts: list[tuple[KafkaError | None, Message, float]] = []
        sent_at = time.time()
        for partition in range(self.partitions):
            producer.produce(
                self._cluster.topic(BUDGETS),
                partition=partition,
                on_delivery=lambda error, message: receipts.append((error, message, time.time())),
            )
        producer.flush()
        skews = []
        for error, message, received_at in receipts:
            if error:
                raise explain(self._cluster, BUDGETS, error)
            kind, stamp = message.timestamp()
            if kind != TIMESTAMP_LOG_APPEND_TIME:
                return Check("clock", "skipped", "It needs message.timestamp.type=LogAppendTime.")
            # Only what the round trip cannot explain.
            skews.append(stamp / 1000 - min(max(stamp / 1000, sent_at), received_at))
        if abs(skew := max(skews, key=abs)) > MOST_SKEW_SECONDS:
            found = f"A broker's clock is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} this machine's."
            return verdict("clock", found, "Run NTP on both. Deadlines and periods follow the brokers' clocks.")
        return verdict("clock", f"The brokers' clocks are within {MOST_SKEW_SECONDS} s of this machine's.")


def _shards(numbers: list[int]) -> str:
    return f"shard{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
