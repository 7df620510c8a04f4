import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.examples.helpers import EXAMPLES, charge_in_every_way, environment
from tests.producers.sdk.helpers import connect


def test_rows_that_come_twice_are_stored_once_and_add_up_to_the_actual(own_cluster, root, tmp_path):
    with connect(own_cluster) as budgets:
        actual = charge_in_every_way(budgets, root).balance().actual

    for group in "first", "second":
        command = [sys.executable, EXAMPLES / "warehouse.py", tmp_path / "spend.db", "--group", group, "--until-end"]
        subprocess.run(command, env=environment(own_cluster), check=True)

    with closing(sqlite3.connect(tmp_path / "spend.db")) as database:
        assert database.execute("SELECT kind, basis, money_nanos FROM settlements ORDER BY 3").fetchall() == [
            ("CORRECTION", "MEASURED", -10_000_000),
            ("SETTLEMENT", "MEASURED", 15_000_000),
            ("SETTLEMENT", "CONSERVATIVE", 250_000_000),
            ("ADJUSTMENT", "MEASURED", 860_000_000),
        ]
        total = database.execute("SELECT sum(money_nanos) FROM daily_spend WHERE utc_day IS NOT NULL")
        assert total.fetchone() == (actual * 10**9,)
