"""Where tests get real Kafka from. `tests/brokers.py` has the set-ups that a test starts for itself."""

import os
import secrets
import shutil

import pytest

from earmark_cli.broker import LocalBroker
from earmark_cli.jvm import BrokerError, java_command
from tests.brokers import docker_answers, kafka_container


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
