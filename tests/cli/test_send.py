"""`earmark send` and `earmark tail`."""

import json
import subprocess

import msgspec

from earmark_cli.broker import HOST, free_port
from tests.traffic import TOKEN, commit, create, finish, query
from tests.workers import COMMAND, earmark, flags


def line(command, **more):
    return json.dumps(msgspec.to_builtins(command) | more) + "\n"


def printed(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(text) for text in done.stdout.splitlines()]


def test_commands_are_applied_in_order_across_topics_and_tail_shows_what_came_of_them(shared_target, root):
    lines, codes = [line(create(root, limit=0))], ["OK"]
    for n in range(1, 11):
        update = {"type": "update_budget", "id": f"{root}-{n}", "root_id": root, "node_id": root, "authority": root}
        observation = {"type": "attempt_cost_observation", "id": f"{root}+{n}", "root_id": root, "attempt_id": str(n)}
        lines += [
            line(commit(root, -n, 100)),
            line(update, limits={"MONEY": 100 * n}),
            line(commit(root, n, 100)),
            line(commit(root, "malformed", -1)),
            line(observation, attempt_token=TOKEN, actual={"amount": 100, "units": "MONEY"}),
        ]
        codes += ["LIMIT_EXCEEDED", "OK", "OK", "INVALID", "OK"]
    lines.append(line(finish(root, 1, None), topic="budgets"))
    decisions = printed(earmark("send", "-", "--timeout=60", *flags(shared_target), input="".join(lines)))
    assert [decision["code"] for decision in decisions] == [*codes, "NOT_AUTHORISED"]
    assert [decision["id"] for decision in decisions] == [json.loads(text)["id"] for text in lines]

    whole = ["--from-start", "--until-end", "--root", root, *flags(shared_target)]
    settled = printed(earmark("tail", "settled", "--json", *whole))
    assert [(event["type"], event["attempt_id"]) for event in settled] == [
        ("ATTEMPT_COST_SETTLED", str(n)) for n in range(1, 11)
    ]
    assert "actual={MONEY $0.0000001}" in earmark("tail", "settled", *whole).stdout


def test_tail_masks_tokens_and_control_characters(shared_cluster, root):
    sent = line(finish(root, "\x1b[2J", 5))
    printed(earmark("send", "-", "--timeout=60", *flags(shared_cluster), input=sent))
    whole = ["tail", "attempts", "--from-start", "--until-end", "--root", root, *flags(shared_cluster)]
    assert printed(earmark(*whole, "--json")) == [json.loads(sent) | {"attempt_token": "***"}]
    text = earmark(*whole).stdout
    assert r"attempt_id=\x1b[2J" in text
    assert TOKEN not in text


def test_a_pipe_gets_each_answer_before_its_next_line(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "send", "-", *flags(tmp_path)], **pipes) as sender:
        sender.stdin.write(line(create("acme")))
        sender.stdin.flush()
        assert json.loads(sender.stdout.readline())["created"]
        with subprocess.Popen(
            [*COMMAND, "tail", "ledger", "--json", "--from-start", *flags(tmp_path)], **pipes
        ) as tail:
            try:
                assert json.loads(tail.stdout.readline())["type"] == "BUDGET_CREATED"
                sender.communicate(line(commit("acme", 1)))
                assert json.loads(tail.stdout.readline())["type"] == "ATTEMPT_COMMITTED"
            finally:
                tail.kill()
    assert sender.returncode == 0


def test_a_file_with_a_time_in_it_is_refused_whole(tmp_path):
    (file := tmp_path / "commands.jsonl").write_text(line(create("acme")) + line(query("acme"), at="2027-01-01T00:00Z"))
    done = earmark("send", file, *flags(tmp_path / "ledger"))
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 2: a running ledger keeps its own time" in done.stderr
    assert not (tmp_path / "ledger").exists()


def test_no_answer_names_the_line():
    done = earmark("send", "-", "--timeout=0.1", f"--url=kafka://{HOST}:{free_port()}", input=line(query("acme")))
    assert done.returncode == 1
    assert done.stderr.startswith("earmark: standard input, line 1: Kafka at")
