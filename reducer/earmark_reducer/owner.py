"""Serves a shard that has been taken over: reduces its inputs in order of time, and commits the outcome."""

import time
from typing import Final

from earmark_reducer.batch import Batch
from earmark_reducer.engine import Engine, broken
from earmark_reducer.lanes import SLACK_MS, Lane, Lanes
from earmark_reducer.ledger.state import Change
from earmark_reducer.plant import Plant
from earmark_reducer.replica import Replica
from earmark_reducer.stats import ShardStats
from earmark_reducer.transactions import Output, Transactions
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.topics import CHANGELOG

_MOST_STEPS: Final = 10_000  # Records and timers in one transaction.
_MOST_BYTES: Final = 8 << 20
# A batch writes each budget once, so longer ones clear a backlog sooner. They are allowed once it is this old anyway.
_MOST_SECONDS: Final = 0.1
_MOST_BACKLOG_SECONDS: Final = 0.9
_FEW: Final = 1000
_STRIDE: Final = 32  # After so many steps, their records are sent and the limits are checked.
_WAIT_SECONDS: Final = 0.6
# Keeps an idle shard's periods, retention and offsets moving.
_IDLE_TICK_MS: Final = 60_000
_NEVER: Final = 2**62


class Owner:
    def __init__(
        self, plant: Plant, stats: ShardStats, replica: Replica, engine: Engine, lanes: Lanes, writer: Transactions
    ) -> None:
        self._plant, self._stats, self._replica = plant, stats, replica
        self._engine, self._lanes, self._writer = engine, lanes, writer
        self._ledger = engine.ledger
        self._batch = Batch(plant.cluster, plant.codec, engine, stats.partition)
        self._changelog = plant.cluster.topic(CHANGELOG)
        self._is_full = False
        self._steps = 0
        self._chores_at = 0.0
        for lane in lanes.all:
            lanes.tick(lane)

    def step(self) -> bool:
        """Serve one batch, or wait a moment. False if the shard must be taken over afresh."""
        lanes, urgent = self._lanes, self._engine.state.urgent
        if not self._is_full:
            now = lanes.now()
            if timer := urgent.first(now):
                lanes.reach(timer[0])
            wait_seconds = _WAIT_SECONDS if timer else min(_WAIT_SECONDS, (urgent.quiet_until - now) / 1000)
            if not self._read(wait_seconds) and time.monotonic() < self._chores_at:
                return True
        is_behind = not 0 <= lanes.now() - lanes.horizon() < 2 * SLACK_MS
        if not is_behind or not (self._is_full or lanes.waiting() > _FEW // 2):
            return self._serve(is_long=False)
        with self._plant.long_batches:
            return self._serve(is_long=True)

    def _read(self, wait_seconds: float) -> bool:
        lanes = self._lanes
        has_read = lanes.read(wait_seconds, _FEW)
        # Early, so that steady traffic never waits for a tick.
        lanes.reach(max([lane.records[-1][0] for lane in lanes.all if lane.records], default=0) - SLACK_MS // 2)
        return has_read

    def _serve(self, is_long: bool) -> bool:
        lanes, writer, batch = self._lanes, self._writer, self._batch
        stop_at = time.monotonic() + (_MOST_BACKLOG_SECONDS if is_long else _MOST_SECONDS)
        steps, self._is_full = 0, False
        while not self._is_full and (self._reduce() or (is_long and not lanes.waiting() and self._read(0))):
            if batch.outputs:  # Sent now, they travel while the rest is reduced, and need not be kept.
                if not writer.is_open and not writer.is_sound():
                    return False
                writer.send(batch.outputs)
                batch.outputs.clear()
            steps += self._steps
            self._is_full = steps >= _MOST_STEPS or batch.size > _MOST_BYTES or time.monotonic() > stop_at
        chores_are_due = time.monotonic() > self._chores_at
        offsets = {lane.name: lane.next_offset for lane in lanes.all}
        has_moved = chores_are_due and offsets != self._engine.checkpoint.offsets
        if writer.is_open or batch.outputs or self._engine.state.dirty or has_moved:
            if not writer.is_sound():
                return False
            self._engine.checkpoint.offsets = offsets
            self._commit()
        if chores_are_due:
            self._chores_at = time.monotonic() + (1 if steps or self._steps else 2)
            lanes.reach(lanes.now() - _IDLE_TICK_MS)
            self._stats.survey(self._engine, lanes)
            return writer.is_sound()
        return True

    def _commit(self) -> None:
        """The order matters: nothing local may show what Kafka has not committed."""
        outputs, tally = self._batch.take()
        tally.book(self._engine.checkpoint)
        changes, reindex = self._engine.drain()
        started = time.monotonic()
        self._writer.commit(self._changelog_records(changes) + outputs)
        self._stats.committed(tally, self._engine.checkpoint, time.monotonic() - started, self._lanes.now())
        self._replica.write(changes, reindex)
        self._plant.share_cache(self._stats.partition, self._engine.state)

    def _changelog_records(self, changes: list[Change]) -> list[Output]:
        topic = self._changelog
        return [(topic, value, key, None) for key, value in changes]

    def _reduce(self) -> bool:
        """Take one stride. False if it ended early, as nothing more can be applied yet."""
        lanes, self._steps = self._lanes, 0
        try:
            while waiting := [(lane.records[0][0], rank) for rank, lane in enumerate(lanes.all) if lane.records]:
                waiting.sort()
                # A record with the same time as another input's goes first if its own input ranks first.
                until = waiting[1][0] - (waiting[1][1] < waiting[0][1]) if waiting[1:] else _NEVER
                if not self._run(lanes.all[waiting[0][1]], until):
                    break
            else:
                self._advance(lanes.horizon())
            has_strode = self._has_strode()
            self._batch.publish()
            return has_strode
        except EarmarkError:
            raise
        except Exception as error:
            raise broken(f"{type(error).__name__} in shard {self._stats.partition}", self._skip_hint()) from error

    def _run(self, lane: Lane, until: int) -> bool:
        """Apply a lane's records up to a time. False if the stride must end first."""
        records, apply, advance, urgent = (
            lane.records,
            self._batch.apply,
            self._ledger.advance,
            self._engine.state.urgent,
        )
        read_to = min([other.seen for other in self._lanes.all if not other.records], default=_NEVER)
        slack, topic, skipped = read_to + SLACK_MS, lane.name, self._plant.settings.skip
        while records:
            stamp, message = records[0]
            if stamp > until:
                break
            is_plain = stamp <= slack and stamp < urgent.quiet_until and advance(stamp)
            if not is_plain and not self._approach(stamp, read_to):
                return False
            if skipped and f"{topic}:{self._stats.partition}:{message.offset()}" in skipped:
                self._batch.refuse(topic, stamp, message, "UNREADABLE", Unreadable("An operator had it skipped."))
            else:
                apply(topic, stamp, message)
            records.popleft()
            self._steps += 1
            if self._steps >= _STRIDE:
                return False
        return True

    def _approach(self, stamp: int, read_to: int) -> bool:
        """Bring the clock to a record's time, unless an unread record on another input might have to come first."""
        if not self._advance(min(stamp, read_to)):
            return False
        timer = self._engine.state.urgent.first(stamp)
        needed = max(stamp - SLACK_MS, timer[0] if timer else 0)
        if needed > read_to:
            self._lanes.reach(needed)
            return False
        return self._advance(stamp)

    def _advance(self, to: int) -> bool:
        while not self._ledger.advance(to):
            self._steps += 1
            if self._has_strode():
                return False
        return True

    def _has_strode(self) -> bool:
        return self._steps >= _STRIDE or len(self._ledger.events) > 2 * _STRIDE

    def _skip_hint(self) -> str:
        waiting = [lane for lane in self._lanes.all if lane.records]
        lane = min(waiting, key=lambda lane: lane.records[0][0], default=None)
        return f", or run with --skip {lane.name}:{self._stats.partition}:{lane.next_offset}" if lane else ""
