import pytest

from tests.cli.operating.desk import Desk


@pytest.fixture
def desk(tmp_path, root, capsys):
    """The operators' verbs, on an embedded ledger."""
    return Desk(tmp_path / "ledger", root, tmp_path, capsys)


@pytest.fixture
def either_desk(shared_target, tmp_path, root, capsys):
    """The same on each transport."""
    return Desk(shared_target, root, tmp_path, capsys)
