import json
import subprocess
import sys

import pytest

AT = {"root_id": "R", "at": "2027-03-01T12:00:00Z"}
ROOT = json.dumps({"type": "create_budget", "id": "1", "node_id": "R", "limits": {"MONEY": 100}} | AT)
RESERVE = {"type": "reserve", "id": "2", "reservation_id": "café", "node_id": "R", "amounts": {"MONEY": 60}} | AT
LATER = json.dumps({"type": "query", "id": "3", "node_id": "R"} | AT | {"at": "2027-03-01T15:00:00+02:00"})


def replay(file, stdin=b""):
    done = subprocess.run([sys.executable, "-m", "earmark_cli", "replay", file], input=stdin, capture_output=True)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def test_a_windows_file_gives_what_standard_input_gives(tmp_path):
    lines = [ROOT, json.dumps(RESERVE, ensure_ascii=False), "", LATER]
    (file := tmp_path / "commands.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    status, printed, errors = replay(file)
    assert (status, errors) == (0, "")
    assert [message["type"] for message in printed] == [
        *("BUDGET_CREATED", "DECISION", "RESERVATION_MADE", "DECISION", "RESERVATION_EXPIRED", "DECISION")
    ]
    assert (printed[4]["reservation_id"], printed[4]["at"]) == ("café", "2027-03-01T13:00:00Z")
    assert replay("-", "\n".join(lines).encode()) == (0, printed, "")


def test_a_malformed_command_gets_its_decision_and_the_rest_go_on():
    faults = [{"amounts": {"MONEY": 0.5}}, {"amounts": {"MONEY": float("nan")}}, {"node_id": "\ud800"}]
    faults += [{"colour": "red"}, {"type": "borrow"}, {"id": 7}, {"topic": "budgets"}]
    lines = [ROOT, *(json.dumps(RESERVE | fault) for fault in faults), json.dumps(RESERVE)]
    status, printed, _ = replay("-", "\n".join(lines).encode())
    answers = [(message["id"], message["code"]) for message in printed if message["type"] == "DECISION"]
    assert status == 0
    assert answers[1:] == [*[("2", "INVALID")] * 5, ("", "INVALID"), ("2", "NOT_AUTHORISED"), ("2", "OK")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"attempt_token": "secret-0123456789",', "one JSON object"),
        (b'{"id": "caf\xe9"}', "not UTF-8"),
        (json.dumps(RESERVE | {"at": "2027-03-01 12:00"}).encode(), "`at` must be"),
        (json.dumps(RESERVE | {"topic": "ledger"}).encode(), "`topic` must be"),
    ],
)
def test_a_line_that_is_no_command_stops_the_replay_and_is_named(line, cause):
    status, printed, errors = replay("-", b"\n".join([ROOT.encode(), line, LATER.encode()]))
    assert (status, len(printed)) == (1, 2)
    assert errors.startswith("earmark: standard input, line 2: ") and cause in errors and "secret" not in errors
