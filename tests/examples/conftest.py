import pytest

from tests.producers.sdk.helpers import connect
from tests.workers import Worker


@pytest.fixture
def budgets(shared_cluster):
    with connect(shared_cluster) as client:
        yield client


@pytest.fixture
def own_cluster(cluster, tmp_path):
    """For a subscriber, which would read every other test's settlements on the shared topics."""
    with Worker(cluster, tmp_path / "worker"):
        yield cluster
