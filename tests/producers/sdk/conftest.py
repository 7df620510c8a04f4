import pytest

from earmark import Policy
from tests.producers.sdk.helpers import connect
from tests.provider import Provider


@pytest.fixture
def budgets(shared_target):
    with connect(shared_target) as client:
        yield client


@pytest.fixture
def embedded(tmp_path):
    """For what does not depend on the transport."""
    with connect(tmp_path / "ledger") as client:
        client.create("acme")
        yield client


@pytest.fixture
def acme(budgets, root):
    return budgets.create(root, limit="$100", resources=["PAGES"], policy=Policy(corrections="MANUAL"))


@pytest.fixture
def provider():
    with Provider() as stand_in:
        yield stand_in
