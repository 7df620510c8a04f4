"""Copies every settlement, correction and adjustment into SQLite, once each, however often it is stopped or killed."""

import argparse
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import earmark

SCHEMA = """
CREATE TABLE IF NOT EXISTS settlements (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    basis TEXT NOT NULL,
    booked_at TEXT NOT NULL,
    task_path TEXT NOT NULL,
    executor_id TEXT,
    model TEXT,
    currency TEXT NOT NULL,
    money_nanos INTEGER NOT NULL,  -- Billionths, signed. Integers add up exactly.
    input_tokens INTEGER,
    output_tokens INTEGER,
    labels TEXT NOT NULL  -- JSON
);
CREATE VIEW IF NOT EXISTS daily_spend AS
    SELECT date(booked_at) AS utc_day, task_path, currency, sum(money_nanos) AS money_nanos
    FROM settlements GROUP BY 1, 2, 3;
"""
# A row may come twice, and is the same each time.
INSERT = """
INSERT INTO settlements VALUES (
    :id, :kind, :basis, :booked_at, :task_path, :executor_id, :model,
    :currency, :money_nanos, :input_tokens, :output_tokens, :labels
) ON CONFLICT (id) DO NOTHING
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--group", default="warehouse", help="Names the position. Give each database its own.")
    parser.add_argument("--until-end", action="store_true", help="Stop on catching up.")
    options = parser.parse_args()

    with (
        closing(sqlite3.connect(options.database)) as database,
        earmark.connect() as budgets,  # The ledger at EARMARK_URL.
        budgets.subscribe(options.group, until_end=options.until_end) as rows,
    ):
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, lambda *_: rows.stop())
        database.executescript(SCHEMA)
        for row in rows:
            with database:  # Committed before the loop asks for the next row, which acknowledges this one.
                database.execute(INSERT, row.as_dict())


if __name__ == "__main__":
    main()
