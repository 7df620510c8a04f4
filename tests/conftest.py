"""Where tests get real Kafka from. `tests/brokers.py` has the set-ups that a test starts for itself."""

import os
import secrets
import shutil
from concurrent.futures import wait
from contextlib import contextmanager

import pytest

from earmark_cli.broker import LocalBroker
from earmark_cli.jvm import BrokerError, java_command
from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests.brokers import docker_answers, kafka_container
from tests.workers import Worker

# Short-lived brokers would spend most of a small machine on the optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


def pytest_collection_modifyitems(items):
    """The slowest first, so that no process is left to run one of them alone at the end."""
    slowest = "tests/faults/", "tests/compose/", "tests/producers/test_trace", "tests/cli/test_kafka"
    items.sort(key=lambda item: not item.nodeid.startswith(slowest))


def require_launcher(context=""):
    try:
        java_command()
    except BrokerError as error:
        # In CI a skip would pass for success.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{context}{error}")


@pytest.fixture(scope="session")
def java():
    """For a test that starts a `LocalBroker` of its own."""
    require_launcher()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The "host:port" of a single-node Kafka that all tests share. Keep to your own topics with `prefix`."""
    if docker_answers():
        with kafka_container() as container:
            yield container.get_bootstrap_server()
        return
    require_launcher("No Docker engine answers. ")
    with LocalBroker(tmp_path_factory.mktemp("kafka")) as local:
        yield local.address
        local.kill()
    shutil.rmtree(local.folder / "kafka-data")


@pytest.fixture
def prefix():
    """A topic prefix that no other test uses."""
    return f"t{secrets.token_hex(4)}."


@pytest.fixture
def root():
    """A root id that no other test uses."""
    return f"root-{secrets.token_hex(4)}"


@pytest.fixture
def cluster(broker, prefix):
    """Fresh topics, with no reducer."""
    with fresh_topics(broker, prefix) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def shared_cluster(broker, tmp_path_factory):
    """Topics and a reducer that many tests share."""
    with fresh_topics(broker, "shared.") as shared, Worker(shared, tmp_path_factory.mktemp("worker")):
        yield shared


@pytest.fixture(params=["file", "kafka"])
def target(request, tmp_path):
    """A new, working ledger on each transport."""
    if request.param == "file":
        yield tmp_path / "ledger"
        return
    fresh = request.getfixturevalue("cluster")
    with Worker(fresh, tmp_path / "worker"):
        yield fresh


@pytest.fixture(params=["file", "kafka"])
def shared_target(request, tmp_path):
    """As `target`, but quicker. Keep to your own `root`."""
    return tmp_path / "ledger" if request.param == "file" else request.getfixturevalue("shared_cluster")


@contextmanager
def fresh_topics(broker, prefix):
    fresh = Cluster(broker, prefix)
    names = create_topics(fresh, 3)
    yield fresh
    admin = fresh.admin()
    wait(admin.delete_topics(names).values())
