from contextlib import closing

import pytest

from tests.reducer.ledger.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """It keeps nothing in its cache, and at the end its store must be what the changelog rebuilds."""
    with closing(Rig(tmp_path / "store", cache_rows=0)) as rig:
        yield rig
        rig.restore()
