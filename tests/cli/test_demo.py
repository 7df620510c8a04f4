import re
from collections import Counter
from decimal import Decimal

import pytest
from rich.console import Console

from earmark_cli.demo import show
from earmark_cli.demo.fleet import Books
from earmark_cli.demo.trace import read_trace
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from tests.workers import earmark, eventually, flags


def check(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr == ""
    for title in "Settled at the measured", "Settled at the full", "Corrected", "Refused .* acme/research hit":
        assert re.search(rf"^ *[1-9][\d,]*  {title}", done.stdout, re.MULTILINE), done.stdout
    assert "└─ ticket-83" in done.stdout
    totals = re.findall(r"^(\$[\d.]+)  The", done.stdout, re.MULTILINE)
    assert totals == totals[:1] * 3


def test_the_demo_agrees_with_itself_and_leaves_the_users_ledger_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_URL", f"file:{tmp_path / 'mine'}")
    check(earmark("demo", "--seconds=0"))
    assert not (tmp_path / "mine").exists()


def test_on_a_cluster_it_makes_its_own_topics_and_deletes_them(broker, prefix):
    done = earmark("demo", "--seconds=0", *flags(cluster := Cluster(broker, prefix)))
    check(done)
    assert f"{prefix}demo-" in done.stdout
    admin = cluster.admin()
    eventually(lambda: not any(name.startswith(prefix) for name in admin.list_topics(timeout=60).topics))


def test_it_will_not_spend_in_a_ledger_that_exists(tmp_path):
    earmark("send", "-", *flags(tmp_path), input='{"type": "create_budget", "id": "1", "root_id": "a", "node_id": "a"}')
    assert "Give the demo a new folder" in earmark("demo", *flags(tmp_path)).stderr


def test_totals_that_differ_by_a_billionth_fail_it():
    warehouse = show._Warehouse()
    warehouse.counts["MEASURED"], warehouse.money["MEASURED"] = 1, Decimal(1)
    books = Books(1, 1, Counter(prompt=1), owed=Decimal(1))
    show._check(books, warehouse, Decimal(1), Console(quiet=True))
    with pytest.raises(EarmarkError, match="The totals disagree"):
        show._check(books, warehouse, Decimal("1.000000001"), Console(quiet=True))


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023,1374,44\n",
        "\ufeffA title\r\n\r\ngenerated tokens;Context_Tokens\r\n44.0; 1 374\r\n;\r\n",
        'ContextTokens,GeneratedTokens\r"1,374",44',
    ],
)
def test_a_trace_is_read_as_a_spreadsheet_saves_it(tmp_path, text):
    (file := tmp_path / "trace.csv").write_bytes(text.encode())
    assert read_trace(file) == [(1374, 44)]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("1.374,44", "line 2: ContextTokens is '1.374'"),
        ("1.000,44", "line 2: ContextTokens is '1.000'"),
        ("5,-1", "line 2: GeneratedTokens is '-1'"),
        ("5", "line 2: GeneratedTokens is ''"),
        ("1,374,44", "line 2 has more cells"),
        ("Total,44", "line 2 is a total"),
        ("", "at least one request"),
    ],
)
def test_a_doubtful_trace_is_refused(tmp_path, row, why):
    (file := tmp_path / "trace.csv").write_text(f"ContextTokens,GeneratedTokens\n{row}\n")
    with pytest.raises(EarmarkError, match=re.escape(why)):
        read_trace(file)
