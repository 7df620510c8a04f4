"""`earmark report` and `earmark ledger`, on a month that has every kind of charge in it."""

import csv
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from earmark._link import open_link
from earmark_cli.finance.sheets import text_cell
from earmark_cli.finance.times import read_time
from earmark_schemas.commands import Query
from earmark_schemas.errors import EarmarkError
from tests.cli.histories import random_commands, record, run, run_json, story

DOLLAR = 10**9


def call(name, node, cost, t, **fields):
    root = {"root_id": fields.pop("root_id", "R"), "attempt_id": name}
    yield {"t": t, "commit_attempt": root | {"node_id": node, "amounts": {"MONEY": 10 * DOLLAR}} | fields}
    if cost is not None:
        yield {"finish_attempt": root | {"outcome": "SUCCEEDED", "cost": {"MONEY": cost * DOLLAR}}}


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    root = {"node_id": "R", "zone": "America/New_York", "policy": {"corrections": "MANUAL"}}
    steps = [
        {"t": "2021-01-02T00:00:00Z", "create_budget": root},
        {"create_budget": {"node_id": "R/red", "parent_id": "R", "labels": {"team": "=red()"}}},
        {"create_budget": {"node_id": "blue", "parent_id": "R", "labels": {"team": "007"}}},
        {"create_budget": {"root_id": "eu", "node_id": "eu", "currency": "EUR", "labels": {"team": "007"}}},
        {"open_task": {"path": "R/red/job"}},
        *call("a", "R/red/job", 1, "2021-01-05T12:00:00Z", labels={"model": "big"}),
        {"close_budget": {"node_id": "R/red/job"}},
        {"open_task": {"path": "R/red/job"}},
        *call("b", "R/red/job//2", 2, "2021-01-06T12:00:00Z", labels={"model": "big"}),
        *call("lost", "blue", None, "2021-01-07T12:00:00Z"),
        *call("shared", "R", 8, "2021-01-08T12:00:00Z", shares={"R/red": 3, "blue": 1}, labels={"model": "small"}),
        *call("euro", "eu", 5, "2021-01-09T12:00:00Z", root_id="eu"),
        *call("still January there", "blue", 3, "2021-02-01T04:59:59Z"),
        *call("February", "blue", 7, "2021-02-01T05:00:00Z"),
        {
            "t": "2021-02-10T12:00:00Z",
            "correct_cost": {"attempt_id": "lost", "actual": {"MONEY": 4 * DOLLAR}, "authority": "R"},
        },
        {
            "adjust": {
                "node_id": "R",
                "amounts": {"MONEY": 1},
                "authority": "R",
                "note": "invoice",
                "booked_at": "2021-01-20T00:00:00Z",
            }
        },
    ]
    folder = tmp_path_factory.mktemp("books")
    assert {decision.code for decision in record(folder, story(steps))} == {"OK"}
    return folder


def totals(books, *arguments):
    rows = run_json(books, "report", *arguments)
    return {(*row["by"].values(), row["currency"]): row["total"] // DOLLAR for row in rows}


def test_a_month_by_team_keeps_bases_and_currencies_apart(books):
    assert run(books, "report", "--by", "team", "--period", "2021-01", "--csv") == (
        0,
        '"team","currency","measured","assumed","corrections","adjustments","total"\n'
        '"\'007","EUR",5.00,0.00,0.00,0.00,5.00\n'
        '"\'007","USD",5.00,10.00,-6.00,0.00,9.00\n'
        '"\'=red()","USD",9.00,0.00,0.00,0.00,9.00\n'
        ',"USD",0.00,0.00,0.00,0.000000001,0.000000001\n',
        "",
    )


def test_as_of_reproduces_the_month_as_it_was_closed(books):
    assert run(books, "report", "--by", "team", "--period", "2021-01", "--as-of", "2021-01-31")[1].splitlines() == [
        "TEAM    CURRENCY  MEASURED  ASSUMED  CORRECTIONS  ADJUSTMENTS  TOTAL",
        "007     EUR           5.00     0.00         0.00         0.00   5.00",
        "TOTAL   EUR           5.00     0.00         0.00         0.00   5.00",
        "007     USD           5.00    10.00         0.00         0.00  15.00",
        "=red()  USD           9.00     0.00         0.00         0.00   9.00",
        "TOTAL   USD          14.00    10.00         0.00         0.00  24.00",
    ]


def test_built_in_columns_and_filters(books):
    assert totals(books, "--by", "budget", "-b", "R/red") == {("R/red", "USD"): 6, ("R/red/job", "USD"): 3}
    assert totals(books, "--by", "path,month", "-b", "R/blue") == {
        ("R/blue", "2021-01", "USD"): 9,
        ("R/blue", "2021-02", "USD"): 7,
    }
    assert totals(books, "--root", "R") == {("R", "USD"): 0, ("R/blue", "USD"): 16, ("R/red", "USD"): 9}
    assert totals(books, "--by", "team", "--by", "model", "--since", "2021-01-08", "--until", "2021-01-08") == {
        ("007", "small", "USD"): 2,
        ("=red()", "small", "USD"): 6,
    }


def test_a_label_that_nothing_has_is_pointed_out(books):
    code, out, errors = run(books, "report", "--by", "Team")
    assert code == 0 and "(none)" in out
    assert errors.startswith("None of this spend has the label Team. Its labels include model, team.")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--budget", "R/green"], "never had a budget 'R/green'"),
        (["--root", "nobody"], "no root 'nobody'"),
        (["--period", "2021-13"], "is not a period"),
        (["--as-of", "01/02/2021"], "is not a time"),
        (["--since", "2021-02", "--until", "2021-01"], "ends before it starts"),
        (["--by", "team,team"], "each column once"),
    ],
)
def test_a_mistake_does_not_pass_for_an_empty_report(books, arguments, words):
    code, out, errors = run(books, "report", *arguments)
    assert (code, out) == (1, "") and words in errors


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2021-Q4", "2021-10-01T04:00", "2022-01-01T05:00"),
        ("2021-w01", "2021-01-04T05:00", "2021-01-11T05:00"),
        ("2021-3-14", "2021-03-14T05:00", "2021-03-15T04:00"),
        ("2021-03-01 09:30", "2021-03-01T14:30", "2021-03-01T14:30:00.001"),
        ("2021-03-01T09:30Z", "2021-03-01T09:30", "2021-03-01T09:30:00.001"),
    ],
)
def test_times_are_read_in_the_roots_zone(text, start, end):
    wanted = tuple(datetime.fromisoformat(moment).replace(tzinfo=UTC) for moment in (start, end))
    assert read_time(text)(ZoneInfo("America/New_York")) == wanted


@pytest.mark.parametrize("text", ["", "0001-01-01T00:00", "9999-12-31T23:59", "2021-02-30", "1612137600", "99999w"])
def test_what_is_not_a_time_is_refused(text):
    with pytest.raises(EarmarkError, match="is not a time"):
        read_time(text)


def test_names_stay_text_in_a_spreadsheet():
    marked = ["=1+1", "+x", "-x", "@SUM(A1)", " =x", "\tx", "\r=x", "'x", "007", "1e5", "1-2", "3/4", "12:30", "5%"]
    marked += ["TRUE", "MARCH1", "1-Mar", "#N/A", "(5)", "2027-01-15T09:30"]
    plain = ["gpt-5", "marketing", "may", "team 7", "a=b", 'say "hi", twice\nover', "e2e", "équipe"]
    cells = next(csv.reader([",".join(map(text_cell, marked + plain))]))
    assert cells == [f"'{name}" for name in marked] + plain


def test_entries_have_the_cost_entry_shape(books):
    red, blue = run_json(books, "ledger", "--attempt", "shared", "--status", "actual", "-r", "money")
    assert dict(list(red.items())[1:9]) == {
        "action_id": "work",
        "node_id": "R/red",
        "ancestor_path": ["R", "R/red"],
        "resource_type": "MONEY",
        "executor_id": "E",
        "reason": "EXECUTION",
        "amount": 6 * DOLLAR,
        "status": "ACTUAL",
    }
    assert (blue["ancestor_path"], blue["amount"]) == (["R", "blue"], 2 * DOLLAR)
    (line,) = run(books, "ledger", "--period", "2021-02", "--status", "ACTUAL")[1].splitlines()
    assert line.startswith("2021-02-01 00:00:00 EST") and line.endswith("$7  blue  February  work  E")


@pytest.mark.parametrize("seed", [1, 2])
def test_reports_and_entries_add_up_to_the_live_balances(tmp_path, seed):
    record(tmp_path, random_commands(seed, 200))
    with open_link(tmp_path) as link:
        balances = link.ask(Query(id="q", root_id="R", node_id="R")).balances
    entries = run_json(tmp_path, "ledger")
    assert len({entry["id"] for entry in entries}) == len(entries)
    actual = Counter()
    for entry in entries:
        actual[entry["resource_type"]] += entry["amount"] * (entry["status"] == "ACTUAL")
    for resource in "MONEY", "GPU":
        rows = run_json(tmp_path, "report", "--by", "path,day", "-r", resource)
        assert sum(row["total"] for row in rows) == actual[resource] > 0
        assert actual[resource] == balances[resource].actual
