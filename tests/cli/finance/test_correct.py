"""`earmark why`, `correct` and `adjust`, on the day after a provider's outage."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from earmark._link import open_link
from earmark_cli.finance.reading import mentioning
from earmark_cli.verbs import correct
from tests.cli.histories import CODEC, record, run, run_json, story, timed
from tests.workers import eventually

DOLLAR = 10**9


def hours_ago(hours):
    return datetime.now(UTC) - timedelta(hours=hours)


def commit(name, **fields):
    amounts = {"MONEY": DOLLAR, "MODEL_CALLS": 1}
    return {"commit_attempt": {"attempt_id": name, "node_id": "R/team", "amounts": amounts} | fields}


@pytest.fixture
def outage(tmp_path):
    root = {"node_id": "R", "policy": {"corrections": "MANUAL"}, "period_limits": {"DAY": {"MONEY": 50 * DOLLAR}}}
    steps = [
        {"t": hours_ago(40), "create_budget": root},
        {"create_budget": {"node_id": "R/team", "parent_id": "R"}},
        {"create_budget": {"node_id": "quiet", "parent_id": "R"}},
        commit("before"),
        {"t": hours_ago(30)} | commit("lost", labels={"model": "big"}),
        commit("late"),
        commit("other", executor_id="F"),
        commit("fine", retry_of="lost"),
        {"finish_attempt": {"attempt_id": "fine", "outcome": "SUCCEEDED", "cost": {"MONEY": DOLLAR // 4}}},
        commit("big\x1b[2J", amounts={"MONEY": 90 * DOLLAR}),
        {"t": hours_ago(28), "observe": {"attempt_id": "late", "actual": {"MONEY": DOLLAR // 2}}},
    ]
    record(tmp_path, story(steps))
    return tmp_path


def spent(target, *arguments):
    (row,) = run_json(target, "report", "--by", "root", *arguments)
    return row["total"]


def test_why_tells_the_whole_story(outage):
    code, out, _ = run(outage, "why", "lost")
    title, about, _, *story, _, total, remedy = out.splitlines()
    assert (code, title) == (0, "Attempt lost under R")
    assert about == "Budget R/team, action work, executor E, reason EXECUTION"
    assert [line.partition(" UTC  ")[2].partition(", so")[0] for line in story] == [
        "Granted, holding $1.00, 1 model_calls.",
        "Retried as fine.",
        "Timed out. No cost was reported",
        "No cost came in time",
    ]
    assert total == "In all it is charged $1.00, 1 model_calls."
    assert remedy.endswith("earmark correct lost --root R --to AMOUNT")
    assert run(outage, "why", "late")[1].endswith("earmark correct late --root R --observed\n")
    assert [event["type"] for event in run_json(outage, "why", "fine")] == ["ATTEMPT_COMMITTED", "ATTEMPT_COST_SETTLED"]


@pytest.mark.parametrize("arguments", [["big\x1b[2J"], ["--budget", "R/team"], []])
def test_yesterdays_refusal_names_the_ancestor_whose_limit_to_raise(outage, arguments):
    code, out, _ = run(outage, "why", *arguments)
    assert code == 0 and "LIMIT_EXCEEDED" in out and "$90.00 asked" in out
    assert "big\\x1b[2J" in out and "\x1b" not in out
    assert out.endswith("To raise the limit: earmark set-limit R AMOUNT/day\n")


def test_why_says_when_it_finds_nothing(outage):
    code, _, errors = run(outage, "why", "work")
    assert code == 1 and "nothing about an attempt 'work'" in errors
    assert run(outage, "why", "--budget", "R/quiet")[1] == "No attempt has been refused under R/quiet.\n"
    assert "never had a budget 'R/tema'" in run(outage, "why", "--budget", "R/tema")[2]


@pytest.mark.parametrize("name", ["a", "é" * 32, "x" * 512])
def test_an_id_of_any_length_is_found_by_its_bytes(name):
    ((command, _, _),) = timed(story([commit(name)]))
    assert mentioning(name)(CODEC.encode(command))
    assert not mentioning(name)(CODEC.encode(replace(command, attempt_id=f"{name}b")))


def test_one_attempt_is_corrected_once(outage):
    before = spent(outage)
    code, out, _ = run(outage, "correct", "lost", "--to", "$0.10", "-m", "invoice", "--actor", "ana")
    assert (code, out) == (0, "lost at R/team, by E: $1.00 -> $0.10\nCorrected 1.\n")
    assert run(outage, "correct", "lost", "--to", "0.10")[1].endswith("There is nothing to correct.\n")
    assert spent(outage) == before - 9 * DOLLAR // 10
    assert "Corrected by ana, a change of -$0.90. Note: invoice" in run(outage, "why", "lost")[1]


def test_in_bulk_there_is_a_preview_and_a_second_run_changes_nothing(outage):
    before, outage_only = spent(outage), ["correct", "--since", "31h", "--until", "29h", "--zero"]
    code, out, errors = run(outage, *outage_only)
    assert code == 1 and "Add --yes" in errors
    assert "In all: $2.00, 2 model_calls -> $0.00, 0 model_calls" in out
    assert "Left alone: 1 with a late report" in out
    for narrower, names in [
        ([], ["lost", "other"]),
        (["--executor", "F"], ["other"]),
        (["--label", "model=big"], ["lost"]),
        (["--budget", "R/elsewhere"], []),
    ]:
        assert sorted(row["attempt_id"] for row in run_json(outage, *outage_only, *narrower, "--dry-run")) == names
    assert spent(outage) == before

    assert [row["code"] for row in run_json(outage, *outage_only, "--yes")] == ["OK", "OK"]
    assert run_json(outage, *outage_only, "--yes") == []
    assert [row["attempt_id"] for row in run_json(outage, "correct", "-b", "R", "--observed", "-y")] == ["late"]
    assert spent(outage) == before - 5 * DOLLAR // 2
    assert run(outage, "audit")[0] == 0


def test_a_report_that_comes_while_the_question_waits_is_not_overwritten(outage, monkeypatch):
    report = {"t": hours_ago(0), "observe": {"attempt_id": "lost", "actual": {"MONEY": 7}}}
    monkeypatch.setattr(correct, "confirm", lambda *_: record(outage, story([report])))
    assert [row["attempt_id"] for row in run_json(outage, "correct", "--since", "31h", "--zero")] == ["other"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["correct", "lost"], "in one way"),
        (["correct", "--zero"], "Name one attempt"),
        (["correct", "lost", "--zero", "--since", "1h"], "Name one attempt"),
        (["correct", "nobody", "--zero"], "was never granted"),
        (["correct", "lost", "--observed"], "no late report"),
        (["correct", "lost", "--to", "-1"], "cannot be negative"),
        (["correct", "lost", "--to", ".50"], "to the shell"),
        (["correct", "lost", "--to", "€1"], "not in USD"),
        (["correct", "lost", "--to", "gpus=1"], "UNKNOWN_RESOURCE"),
        (["adjust", "R", "-a", "-100", "-m", "x"], "below zero"),
        (["adjust", "R", "-a", "1/day", "-m", "x"], "is a rate"),
        (["adjust", "R", "-a", "1", "-m", "x", "--booked-at", "8000"], "in the future"),
    ],
)
def test_a_mistake_changes_nothing(outage, arguments, words):
    before = spent(outage)
    code, _, errors = run(outage, *arguments)
    assert code == 1 and words in errors
    assert spent(outage) == before


def test_every_verb_works_on_both_transports(shared_target, root):
    target, at = shared_target, {"root_id": root}
    policy = {"corrections": "MANUAL", "settlement_window_ms": 0}
    steps = [
        {"create_budget": at | {"node_id": root, "zone": "Asia/Tokyo", "policy": policy, "limits": {"MONEY": DOLLAR}}},
        commit(f"{root}-lost", node_id=root, timeout_ms=0, **at),
        commit(f"{root}-refused", node_id=root, **at),
    ]
    with open_link(target) as link:
        for place, (command, topic, _) in enumerate(timed(story(steps))):
            link.ask(replace(command, id=f"{root}-{place}"), topic, 60)
    eventually(lambda: run_json(target, "report", "--root", root))
    assert "is short" in run(target, "why", f"{root}-refused")[1]
    assert [row["code"] for row in run_json(target, "correct", "-b", root, "--to", "0.25", "-y")] == ["OK"]

    invoice = "adjust", root, "-a", "$1,000", "-a", "model_calls=3", "--booked-at", "2021-01", "-m", "old", "--id", "7"
    assert run(target, *invoice)[1].endswith("is booked, in the periods of 2021-01-31 23:59:59 JST.\n")
    assert run(target, *invoice)[1].endswith("nothing changed now.\n")
    assert run(target, "adjust", root, "--amount", "-$0.05", "-m", "credit")[0] == 0
    assert spent(target, "--root", root, "--period", "2021-01") == 1000 * DOLLAR
    entries = run_json(target, "ledger", "--root", root, "--status", "ACTUAL", "-r", "MONEY")
    assert [entry["amount"] * 100 // DOLLAR for entry in entries] == [100, -75, 100_000, -5]
