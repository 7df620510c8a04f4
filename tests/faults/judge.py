"""Holds a settled ledger against its inputs and its executors' own records."""

import re
from collections import Counter, defaultdict

import msgspec

from earmark_reducer.lanes import SLACK_MS
from earmark_schemas import commands, events, topics
from earmark_schemas.reading import read_command
from earmark_schemas.vocabulary import MONEY
from tests.faults.records import pages
from tests.faults.stores import cold_restore

_TOKEN_LENGTH = 32
_HEX = re.compile(rb"[0-9a-f]{%d,}" % _TOKEN_LENGTH)
_QUERIES = commands.Query, commands.Listing
_SETTLEMENTS = {events.AttemptCostSettled: "measured", events.AttemptCostSettledConservatively: "conservative"}


class Findings:
    """Violations by kind, and counts of what was checked."""

    def __init__(self):
        self.violations = defaultdict(list)
        self.counts = Counter()

    def require(self, holds, kind, subject):
        if not holds:
            self.violations[kind].append(subject)


class _Attempt(msgspec.Struct, gc=False):
    """What the inputs say of it, by their append times, and then what the ledger says."""

    most: int = 0
    leases: tuple = ()  # When each was asked for, and its length.
    finished_at: int | None = None
    reported_at: int | None = None
    cost: int | None = None
    grants: int = 0
    settlements: tuple = ()

    def deadline(self, window_ms, lag_ms):
        """When it is settled conservatively, if each command takes effect `lag_ms` after it was appended."""
        end = self.leases[0][0] + 1
        for at, timeout_ms in self.leases:
            if at < end:
                end = max(end, at + lag_ms + timeout_ms)
        return min(end, (self.finished_at or end) + lag_ms) + window_ms


class Judge:
    """`grants` maps an attempt's id to the most that it could cost, and to what its executor reported."""

    def __init__(self, cluster, grants, window_ms, findings):
        self._cluster, self._codec, self._window_ms = cluster, cluster.codec(), window_ms
        self._grants, self._tokens = dict(grants), set()
        self._require, self._counts = findings.require, findings.counts

    def shard(self, partition):
        attempts, asked, queries = self._read_inputs(partition)
        answered = Counter(headers[topics.ID_HEADER] for headers, _ in self._output(topics.DECISIONS, partition))
        for command_id, times in asked.items():
            self._require(answered[command_id] >= times, "command unanswered", command_id.decode())
        for command_id, times in (asked + queries).items():
            self._require(answered[command_id] <= times, "command applied twice", command_id.decode())
        self._counts["commands"] += asked.total()
        for topic, expected in self._read_ledger(partition, attempts).items():
            copies = Counter(hash(value) for _, value in self._output(topic, partition))
            self._require(not expected - copies, "settlement lost", f"on {topic}")
            self._require(not copies - expected, "settlement doubled", f"on {topic}")
        for _, value in self._output(topics.REJECTED, partition):
            self._require(False, "command rejected", self._codec.decode(value))
        for attempt_id, attempt in attempts.items():
            self._compare(attempt_id, attempt)

    def cold_store(self, partition):
        return cold_restore(self._records(topics.CHANGELOG, partition))

    def finish(self, logs):
        """After every shard."""
        for attempt_id in self._grants:
            self._require(False, "grant forgotten", attempt_id)
        for log in logs:
            self._search(log.read_bytes(), log)

    def _read_inputs(self, partition):
        attempts, asked, queries = defaultdict(_Attempt), Counter(), Counter()
        for topic in topics.INPUTS:
            at = 0
            for record in (record for page in pages(self._cluster, topic, partition) for record in page):
                at = max(at, record.timestamp()[1])
                if record.key() is None:  # A tick.
                    continue
                command = read_command(record.value(), self._codec)
                (queries if isinstance(command, _QUERIES) else asked)[command.id.encode()] += 1
                if hasattr(command, "attempt_id"):
                    self._note(attempts[command.attempt_id], command, at)
        return attempts, asked, queries

    def _note(self, attempt, command, at):
        kind = type(command)
        if kind is commands.CommitAttempt:
            attempt.most = command.amounts[MONEY]
        else:
            assert len(command.attempt_token) == _TOKEN_LENGTH, "the search for tokens would miss this one"
            self._tokens.add(command.attempt_token.encode())
        if kind in (commands.CommitAttempt, commands.ExtendAttempt):
            attempt.leases += ((at, command.timeout_ms),)
            return
        if kind is commands.FinishAttempt:
            attempt.finished_at = attempt.finished_at or at
        cost = command.cost if kind is commands.FinishAttempt else command
        if cost and at < (attempt.reported_at or at + 1):
            attempt.reported_at, attempt.cost = at, cost.actual[0].amount

    def _read_ledger(self, partition, attempts):
        """Return what each settlement topic should hold."""
        limits, used, copies = {}, Counter(), {topic: Counter() for topic in topics.SETTLEMENTS}
        for _, value in self._output(topics.LEDGER, partition):
            event = self._codec.decode(value)
            kind = type(event)
            if kind in (events.BudgetCreated, events.BudgetUpdated):
                limits[event.node_id] = event.settings.limits
            elif kind is events.AttemptRefused:
                self._counts["refusals"] += 1
            elif kind is events.AttemptCommitted:
                attempt = attempts[event.attempt_id]
                attempt.grants += 1
                for node in event.ancestor_path:
                    for resource, amount in (MONEY, attempt.most), ("RISK", 1):
                        used[node, resource] = total = used[node, resource] + amount
                        self._require(total <= limits.get(node, {}).get(resource, total), "overcommitment", event.id)
            elif basis := _SETTLEMENTS.get(kind):
                attempt = attempts[event.attempt_id]
                attempt.settlements += ((basis, event.actual[MONEY]),)
                copies[events.settlement_topic(event)][hash(value)] += 1
                self._counts[f"{basis} settlements"] += 1
                for node in event.ancestor_path:
                    used[node, MONEY] -= attempt.most - event.actual[MONEY]
                    used[node, "RISK"] -= 1
        return copies

    def _compare(self, attempt_id, attempt):
        require = self._require
        if attempt_id in self._grants:
            most, cost = self._grants.pop(attempt_id)
            require(attempt.grants and attempt.most == most, "grant forgotten", attempt_id)
            require(attempt.cost == cost, "report lost", attempt_id)
            self._counts["grants in executors' records"] += 1
        elif attempt.grants:  # Its executor gave up waiting, and must have said that it cost nothing.
            require(attempt.cost == 0, "grant to nobody", attempt_id)
        require(attempt.grants <= 1, "grant doubled", attempt_id)
        require(attempt.settlements or not attempt.grants, "settlement lost", attempt_id)
        require(len(attempt.settlements) <= min(1, attempt.grants), "settlement doubled", attempt_id)
        for basis, actual in attempt.settlements:
            require(actual == (attempt.cost if basis == "measured" else attempt.most), "wrong charge", attempt_id)
            if attempt.reported_at is None:
                continue
            if basis == "measured":
                is_late = attempt.reported_at >= attempt.deadline(self._window_ms, SLACK_MS)
                require(not is_late, "late observation settled as measured", attempt_id)
            else:
                early_by = attempt.deadline(self._window_ms, 0) - attempt.reported_at
                require(early_by <= 0, "on-time observation settled conservatively", f"{attempt_id}, by {early_by} ms")
                self._counts["late observations"] += 1

    def _output(self, topic, partition):
        last = 0
        for record in self._records(topic, partition):
            headers = dict(record.headers())
            number = int(headers[topics.SEQUENCE_HEADER])
            self._require(number == last + 1, "sequence broken", f"{topic} {partition}: {number} after {last}")
            last = number
            yield headers, record.value()

    def _records(self, topic, partition):
        for page in pages(self._cluster, topic, partition):
            parts = [part for record in page for part in (record.key(), record.value()) if part]
            self._search(b" ".join(parts), topic)
            yield from page

    def _search(self, text, place):
        runs = set(_HEX.findall(text))
        windows = (run[at : at + _TOKEN_LENGTH] for run in runs for at in range(len(run) - _TOKEN_LENGTH + 1))
        self._require(self._tokens.isdisjoint(windows), "token leaked", place)
