import pytest

from tests.reducer.wire import Wire
from tests.workers import Worker


@pytest.fixture
def wire(cluster):
    return Wire(cluster)


@pytest.fixture
def worker(cluster, tmp_path):
    with Worker(cluster, tmp_path) as running:
        yield running
