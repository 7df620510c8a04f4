"""Ledger stories, and how to play one.

A story is a list of steps under the root `R`. A step is `{command type: fields}`, and may also have:

- `t`: seconds into the story, or a date and time. Without it the clock stands still.
- `gets`: fields of the decision. The code must be `OK` unless it says otherwise, and an absent amount is 0.
- `emits`: events that precede the decision. No other event of a `WATCHED` type may.

`observe` stands for `attempt_cost_observation`, costs may be written as amounts, and ids and tokens are filled in.
"""

from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import yaml

START = datetime(2027, 3, 1, 12, tzinfo=UTC)
WATCHED = {
    *(f"ATTEMPT_COST_{name}" for name in ("SETTLED", "SETTLED_CONSERVATIVELY", "CORRECTED", "OVERRUN")),
    "BUDGET_THRESHOLD_CROSSED",
    "RESERVATION_PREEMPTED",
}
STORIES = {
    name: steps
    for path in sorted(Path(__file__).parent.glob("*.yaml"))
    for name, steps in yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader).items()
}


def instant(when):
    if isinstance(when, str):
        return datetime.fromisoformat(when)
    return when if isinstance(when, datetime) else START + timedelta(seconds=when)


def spell_out(kind, fields):
    """The command that a step's shorthand stands for, less its id and time."""
    command = {"type": "attempt_cost_observation" if kind == "observe" else kind, "root_id": "R"}
    token = f"token-{fields.get('attempt_id')}-0123456789abcdef"
    if kind == "commit_attempt":
        command |= {"action_id": "work", "executor_id": "E", "token_hash": sha256(token.encode()).hexdigest()}
    elif kind in ("observe", "extend_attempt", "finish_attempt"):
        command["attempt_token"] = token
    for name, value in fields.items():
        if name in ("deadline", "booked_at", "observed_at"):
            value = instant(value).isoformat()
        elif name in ("actual", "cost") and "units" not in value:
            value = [{"units": resource, "amount": amount} for resource, amount in value.items()]
        command[name] = {"actual": value} if name == "cost" else value
    return command


def contains(found, wanted, name=None):
    if isinstance(wanted, dict):
        return all(contains((found or {}).get(key), value, key) for key, value in wanted.items())
    if name == "at":
        return instant(found) == instant(wanted)
    return found == wanted or (found, wanted) == (None, 0)


def play(steps, apply):
    """Check a story against `apply`, which takes a JSON command and returns its events, the decision last."""
    now = START
    for number, step in enumerate(steps, 1):
        now = instant(step.get("t", now))
        (kind,) = step.keys() - {"t", "gets", "emits"}
        *events, decision = apply({"id": f"step-{number}", "at": now.isoformat()} | spell_out(kind, step[kind]))
        assert contains(decision, {"code": "OK"} | step.get("gets", {})), f"step {number}, {step}, got {decision}"
        for wanted in step.get("emits", []):
            matching = [event for event in events if contains(event, wanted)]
            assert matching, f"step {number}: no {wanted} among {events}"
            events.remove(matching[0])
        assert not WATCHED & {event["type"] for event in events}, f"step {number} also emitted {events}"
