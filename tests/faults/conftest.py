import pytest

from earmark_cli.broker import LocalBroker, free_port
from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests.faults.proxy import Network
from tests.faults.puppet import Puppet


@pytest.fixture(scope="module")
def network():
    with Network() as running:
        yield running


@pytest.fixture(scope="module")
def own_broker(java, network, tmp_path_factory):
    """A broker behind the network's proxy, and that proxy's address."""
    port = free_port()
    with LocalBroker(tmp_path_factory.mktemp("kafka"), advertised_port=port) as broker:
        yield broker, network.listen(port, broker.port)
        broker.kill()


@pytest.fixture
def proxied(own_broker, prefix):
    """Fresh topics of one partition, reached through the proxy."""
    cluster = Cluster(own_broker[1], prefix)
    create_topics(cluster, 1)
    return cluster


@pytest.fixture
def puppet(tmp_path):
    """Makes workers, unstarted, and kills them afterwards."""
    made = []

    def make(cluster, **options):
        made.append(Puppet(cluster, tmp_path / f"{cluster.prefix}{len(made)}", **options))
        return made[-1]

    yield make
    for worker in made:
        worker.kill()
