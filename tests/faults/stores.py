"""Compares a stopped worker's store with one that is restored from nothing."""

import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from earmark_reducer.replica import Replica
from earmark_reducer.store import Store
from earmark_reducer.topics import Admin
from earmark_schemas.topics import CHANGELOG
from tests.faults.puppet import PATIENCE_SECONDS

_ALL = 10**9
_NEVER = 2**62


def cold_restore(records):
    """The contents of a new store that is given a changelog's records."""
    rows = {record.key().decode(): record.value() for record in records}
    with TemporaryDirectory() as folder, closing(Store(Path(folder))) as store:
        store.load([(key, value) for key, value in rows.items() if value is not None], {})
        return _contents(store)


def reopened(cluster, partition, folder):
    """Its contents once it has caught up as a restarted worker's would, or None if a worker would start afresh."""
    admin = Admin(cluster)
    end = admin.offset(CHANGELOG, partition)
    with closing(Replica(cluster, partition, admin.layout().ids[CHANGELOG], folder, end)) as replica:
        if not replica.offset:
            return None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while replica.offset < end:
            assert time.monotonic() < deadline, f"{folder} does not catch up"
            replica.follow(0.1)
        return _contents(replica.store)


def differences(local, cold):
    """The keys that differ. An index may keep an entry that is out of date, as its readers check the row."""
    (rows, index), (cold_rows, cold_index) = local, cold
    wrong = [key for key in rows.keys() | cold_rows.keys() if rows.get(key) != cold_rows.get(key)]
    return [*wrong, *cold_index - index]


def _contents(store):
    now = store.checkpoint().clock, 0, ""
    timers = [timer for urgent in (False, True) for timer in store.timers(urgent, now, _NEVER, _ALL)]
    return dict(store.scan(b"a", b"{", _ALL)), {*timers, *(key for key, _ in store.scan(b"L", b"M", _ALL))}
