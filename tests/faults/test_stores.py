import shutil
from contextlib import closing

from earmark_reducer.replica import Replica
from earmark_schemas.connection import Cluster

NAMES = ["r1:Ra", "r1:Rb", "r1:Rc"]


def opened(folder):
    return closing(Replica(Cluster("unused"), 0, "topic", folder, end=100))


def test_a_store_whose_manifest_was_cut_short_is_never_used_with_a_hole_in_it(tmp_path):
    crashed = tmp_path / "crashed"
    with opened(tmp_path / "live") as replica:
        for name in NAMES:
            replica.store._db.flush()  # Which moves the writes so far into a table, and adds that to the manifest.
            replica.write([(name, b"row")], [])
        shutil.copytree(tmp_path / "live", crashed)
    [manifest] = crashed.glob("MANIFEST-*")
    whole, reused = manifest.read_bytes(), set()
    for size in range(len(whole), 0, -30):
        folder = shutil.copytree(crashed, tmp_path / str(size))
        (folder / manifest.name).write_bytes(whole[:size])
        with opened(folder) as replica:
            assert [name for name, _ in replica.store.rows()] == (NAMES if replica.offset else [])
            reused.add(replica.offset > 0)
    assert reused == {True, False}
