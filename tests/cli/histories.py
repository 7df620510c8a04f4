"""Ledgers with a past, for the verbs that read one."""

import json
from contextlib import closing, suppress
from random import Random

from typer.testing import CliRunner

from earmark_cli.main import build
from earmark_reducer.local import LocalLedger
from earmark_schemas.codec import Codec
from earmark_schemas.errors import EarmarkError, Unreadable
from earmark_schemas.reading import read_command
from tests.model import Model
from tests.model.times import millis
from tests.model.traffic import Traffic
from tests.stories import START, instant, spell_out
from tests.workers import flags

CODEC = Codec()


def random_commands(seed, count):
    """Every type of command, with repeats, mistakes and clock jumps, as `earmark replay` takes them."""
    model = Model()
    traffic = Traffic(model, Random(seed))
    while "R" not in model.roots:
        model.apply(command := traffic.open_root())
        yield command
    for number in range(count):
        if traffic.chance(15):
            traffic.wait()
        model.apply(command := traffic.any_command())
        yield command
        if traffic.chance(3):  # The model knows no tasks.
            task = {"path": f"R/task{traffic.pick(1, 2)}", "ttl_ms": traffic.duration(), "reserve": {"MONEY": 2}}
            yield spell_out("open_task", task) | {"id": f"task-{number}", "at": command["at"]}


def timed(commands):
    """Each well-formed command with its topic and its time."""
    for written in commands:
        fields = {name: value for name, value in written.items() if name not in ("at", "topic")}
        with suppress(Unreadable):
            command = read_command(json.dumps(fields).encode(), CODEC)
            yield command, written.get("topic", command.topics[0]), millis(written["at"])


def record(folder, commands):
    """Apply commands to an embedded ledger at their own times, and return their decisions."""
    with closing(LocalLedger(folder)) as ledger:
        return [ledger.apply([(command, topic)], at)[0] for command, topic, at in timed(commands)]


def story(steps):
    """The commands of steps as `tests.stories` writes them."""
    now = START
    for number, step in enumerate(steps):
        now = instant(step.get("t", now))
        (kind,) = step.keys() - {"t", "gets", "emits"}
        yield {"id": f"step-{number}", "at": now.isoformat()} | spell_out(kind, step[kind])


def run(target, verb, *arguments):
    """A verb's exit code, output and errors. It runs in this process, which is much quicker."""
    result = CliRunner().invoke(build(verb), [verb, *arguments, *flags(target)])
    if isinstance(result.exception, EarmarkError):
        return 1, result.stdout, result.stderr + str(result.exception)
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.exit_code, result.stdout, result.stderr


def run_json(target, verb, *arguments):
    code, out, errors = run(target, verb, *arguments, "--json")
    assert code == 0, errors
    return [json.loads(line) for line in out.splitlines()]
