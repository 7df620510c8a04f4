"""One shard's thread. It follows the changelog while another worker owns the shard, and serves it when told to."""

import logging
import secrets
import shutil
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import Final

from confluent_kafka import KafkaException

from earmark_reducer.checkpoint import CLAIM
from earmark_reducer.engine import Engine
from earmark_reducer.errors import StoreError
from earmark_reducer.lanes import Lanes
from earmark_reducer.owner import Owner
from earmark_reducer.plant import Plant
from earmark_reducer.replica import Replica, Untrusted
from earmark_reducer.stats import ShardStats
from earmark_reducer.topics import Unreachable, denied
from earmark_reducer.transactions import Transactions
from earmark_schemas.errors import EarmarkError
from earmark_schemas.registry import RegistryUnavailable
from earmark_schemas.topics import CHANGELOG

# Long enough for the group to say so, if the shard has gone to another worker.
_BACK_OFF_SECONDS: Final = 1
_REPORT_SECONDS: Final = 5
_CLAIM_SECONDS: Final = 3
# A follower lets records gather for this long, as most of them replace each other.
_FOLLOW_SECONDS: Final = 0.2
_FEW: Final = 2000
_BULK: Final = 50_000

_log = logging.getLogger("earmark.reducer")


class _Reassigned(Exception):
    pass


class Shard(threading.Thread):
    def __init__(self, plant: Plant, stats: ShardStats) -> None:
        super().__init__(name=f"shard-{stats.partition}", daemon=True)
        self.stats = stats
        self.failure: BaseException | None = None
        self.is_warm = not plant.settings.standby
        self.alive_at = time.monotonic()
        # Set while it is sure to commit nothing.
        self.released = threading.Event()
        self.released.set()
        self._plant = plant
        self._partition = stats.partition
        self._folder = plant.settings.state_dir / f"shard-{stats.partition}"
        self._replica: Replica | None = None
        self._assigned = self._stopping = False
        self._woken = threading.Event()

    def assign(self, assigned: bool) -> None:
        self._assigned = self.stats.is_assigned = assigned
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.assign(False)

    def run(self) -> None:
        try:
            while not self._stopping:
                self._try()
        except BaseException as error:
            self.failure = error
        finally:
            self._drop_replica()

    def _try(self) -> None:
        self._woken.clear()
        self.alive_at = time.monotonic()
        try:
            if self._assigned:
                self._own()
            elif self._plant.settings.standby:
                self._stand_by()
            else:
                self._drop_replica()
                self._woken.wait(1)
        except _Reassigned:
            pass
        except (Untrusted, StoreError) as error:
            if isinstance(error, StoreError) and not error.is_damage:
                raise EarmarkError(
                    f"{error}. Nothing is lost: free some space, or mend the disk, and restart."
                ) from None
            _log.warning("Shard %d rebuilds its store from the changelog. %s", self._partition, error)
            self._drop_replica()
            shutil.rmtree(self._folder, ignore_errors=True)
        # confluent-kafka turns a fatal error, such as being fenced, into SystemError if a log line follows it.
        except (KafkaException, SystemError, Unreachable, RegistryUnavailable) as error:
            cause = error.args[0]
            if isinstance(error, KafkaException) and (refusal := denied(cause, "commit the reducer's transactions")):
                raise refusal from None
            _log.warning("Shard %d starts again from its changelog: %s", self._partition, cause)
            if self._replica:
                self._replica.stop_following()
            self._woken.wait(_BACK_OFF_SECONDS)

    def _stand_by(self) -> None:
        replica = self._restore(assigned=False)
        self._plant.check(self._partition, replica.store.checkpoint())
        self.is_warm = True
        while True:
            self._carry_on(assigned=False)
            count = replica.follow(0)
            self.stats.restored += count
            if count < _FEW:
                self._woken.wait(_FOLLOW_SECONDS)

    def _own(self) -> None:
        plant, partition, started = self._plant, self._partition, time.monotonic()
        self.released.clear()
        with ExitStack() as held:
            held.callback(self.released.set)
            writer = held.enter_context(closing(Transactions(plant.cluster, partition)))
            # Fence, and only then restore: what the changelog holds after that is final.
            writer.fence(lambda: self._carry_on(assigned=True))
            replica = self._restore(assigned=True)
            self._claim(replica, writer)
            engine = Engine(replica.store, plant.settings.cache_rows)
            offsets = plant.adopt(partition, engine.checkpoint)
            lanes = held.enter_context(closing(Lanes(plant.cluster, partition, offsets, plant.ticker)))
            replica.stop_following()
            held.callback(plant.share_cache, partition, None)
            held.callback(self.released.set)  # Before the clients close, which takes a moment.
            held.callback(self.stats.give_up)
            owner = Owner(plant, self.stats, replica, engine, lanes, writer)
            self.stats.take_over(engine.checkpoint, time.monotonic() - started)
            _log.info("Shard %d is served here, after %.2f s.", partition, time.monotonic() - started)
            while owner.step():
                self._carry_on(assigned=True)
            _log.warning("Shard %d renews its producers, as a connection had trouble.", partition)
            held.close()
            # Each takeover fences the rightful owner, so a worker that was cut off must hear the group's word first.
            self._woken.wait(_BACK_OFF_SECONDS / 2)

    def _restore(self, assigned: bool) -> Replica:
        """Read the changelog to its high watermark. The last stable offset may have committed records beyond it."""
        plant, partition = self._plant, self._partition
        end = plant.changelog_end(partition)
        if self._replica is None:
            self._replica = Replica(plant.cluster, partition, plant.layout.ids[CHANGELOG], self._folder, end)
        elif self._replica.doubt(end):
            self._drop_replica()
            return self._restore(assigned)
        replica, count = self._replica, 0
        started = reported = time.monotonic()
        while replica.offset < end:
            self._carry_on(assigned)
            count += (read := replica.follow(0.1, in_bulk=end - replica.offset > _BULK))
            self.stats.restored += read
            self.stats.restore_left = max(0, end - replica.offset)
            if self.alive_at - reported > _REPORT_SECONDS:
                reported = self.alive_at
                _log.info("Shard %d is restoring: at offset %d of %d.", partition, replica.offset, end)
        if count > _FEW:
            _log.info("Shard %d restored %d records in %.2f s.", partition, count, time.monotonic() - started)
        return replica

    def _claim(self, replica: Replica, writer: Transactions) -> None:
        """Prove the restore by writing to the changelog and reading that back.

        A leader that has been cut off and replaced can give an old high watermark. And if ours is the last claim, no
        part of a rival's commit has been read.
        """
        claim, deadline = secrets.token_bytes(16), time.monotonic() + _CLAIM_SECONDS
        writer.commit([(self._plant.cluster.topic(CHANGELOG), claim, CLAIM, None)])
        while replica.claim != claim:
            self._carry_on(assigned=True)
            replica.follow(0.1)
            if time.monotonic() > deadline:
                raise Unreachable("its claim did not come back, so another worker may have taken over")

    def _carry_on(self, assigned: bool) -> None:
        self.alive_at = time.monotonic()
        if self._woken.is_set():
            self._woken.clear()
        if self._stopping or self._assigned != assigned:
            raise _Reassigned

    def _drop_replica(self) -> None:
        if self._replica is not None:
            replica = self._replica
            self._replica = None
            with suppress(StoreError):  # It is only a cache.
                replica.close()
