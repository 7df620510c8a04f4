"""What a link promises on both transports, and then what is particular to each."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from earmark import _link, _listener
from earmark._feed import read_topic
from earmark._link import NoAnswer, open_link
from earmark_cli.broker import HOST, LocalBroker, free_port
from earmark_reducer.local import LocalLedger, Owned
from earmark_reducer.topics import create_topics
from earmark_schemas.commands import ListBudgets
from earmark_schemas.connection import Cluster
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import partition_for
from tests.traffic import commit, create, finish, new_id, query, settle
from tests.workers import eventually, url

PATIENT = {"timeout_seconds": 60}


def actual(link, root):
    return link.ask(query(root), **PATIENT).balances["MONEY"].actual


def test_commands_of_one_root_and_topic_are_applied_in_the_order_of_the_calls(shared_target, root):
    with open_link(shared_target) as link:
        link.ask(create(root, limit=1000), **PATIENT)
        answers, posts = [], []
        for attempt in range(200):  # Each fits only if the one before it has given its hold back.
            answers.append(link.submit(commit(root, attempt, 1000), **PATIENT))
            posts.append(link.post(finish(root, attempt, 0)))
        assert [answer.result().attempt_id for answer in answers] == [str(n) for n in range(200)]
        assert link.flush(60) == 0
        assert [post.result() for post in posts] == [None] * 200


def test_threads_and_links_each_get_their_own_answers(shared_target, root):
    with open_link(shared_target) as one, open_link(shared_target) as other, ThreadPoolExecutor(8) as pool:
        one.ask(create(root, limit=3000), **PATIENT)
        commands = [commit(root, attempt) for attempt in range(40)]
        answers = list(pool.map(lambda link, command: link.ask(command, **PATIENT), [one, other] * 20, commands))
    assert [answer.id for answer in answers] == [command.id for command in commands]
    assert sorted(answer.code for answer in answers) == ["LIMIT_EXCEEDED"] * 37 + ["OK"] * 3


def test_a_command_sent_twice_at_once_is_answered_twice(shared_target, root):
    with open_link(shared_target) as link:
        answers = [link.submit(command, **PATIENT) for command in [create(root)] * 2]
        assert [answer.result().duplicate for answer in answers] == [False, True]


def test_both_hosts_refuse_alike(shared_target, root):
    with open_link(shared_target) as link:
        assert link.ask(query(root), **PATIENT).code == "UNKNOWN_BUDGET"
        assert link.ask(create(root), "attempts", **PATIENT).code == "NOT_AUTHORISED"
        link.ask(create(root), **PATIENT)
        long_id = link.ask(commit(root, "é" * 400), **PATIENT)
        assert (long_id.code, long_id.message) == ("INVALID", "`attempt_id` holds an id longer than 512 bytes.")


@pytest.mark.parametrize("target", [Path("/nowhere"), Cluster("nowhere.invalid")], ids=["file", "kafka"])
@pytest.mark.parametrize(("label", "why"), [("x" * 70_000, "the limit is 65536"), ("\ud800", "Unicode")], ids=[1, 2])
def test_what_no_ledger_could_read_is_refused_without_reaching_one(target, label, why):
    with open_link(target) as link:
        answer = link.submit(command := commit("acme", 1, labels={"a": label})).result(0)
        assert (answer.id, answer.code) == (command.id, "INVALID")
        assert why in answer.message
        assert why in str(link.post(command).exception(0))
        assert link.flush(0) == 0


def test_the_probes_list_every_root(shared_target, root):
    roots = {f"{root}-{number}" for number in range(9)}
    with open_link(shared_target) as link:
        for name in roots:
            link.ask(create(name), **PATIENT)
        asked = [ListBudgets(id=new_id(), root_id=probe, after=root, limit=9) for probe in link.probe_roots()]
        listed = [view.node_id for listing in asked for view in link.ask(listing, **PATIENT).budgets]
    assert sorted(name for name in listed if name.startswith(root)) == sorted(roots)


def test_closing_delivers_the_posts_and_refuses_what_follows(shared_target, root):
    with open_link(shared_target) as link:
        link.ask(create(root), **PATIENT)
        link.ask(commit(root, 1), **PATIENT)
        posted = link.post(finish(root, 1, 7))
    assert posted.result(0) is None
    assert "closed" in str(link.submit(query(root)).exception(0))
    with open_link(shared_target) as again:
        assert actual(again, root) == 7


def test_timers_fire_with_no_traffic(shared_target, root):
    with open_link(shared_target) as link:
        link.ask(create(root, settlement_window_ms=50), **PATIENT)
        link.ask(commit(root, 1, 40, timeout_ms=50), **PATIENT)
        [record] = eventually(lambda: list(read_topic(shared_target, "settled-conservatively", root_id=root)))
    assert record.message.actual == {"MONEY": 40}


FORKING = """
import os, sys
from earmark._link import open_link
from earmark_schemas.connection import locate
from tests.traffic import *
link, root = open_link(locate(*sys.argv[2:])), sys.argv[1]
link.ask(create(root), timeout_seconds=60)
if not os.fork():
    answer = link.submit(commit(root, "child"), timeout_seconds=60)
    print(answer.exception() or answer.result().code)
    sys.exit()
assert os.wait()[1] == 0
print(link.ask(commit(root, "parent"), timeout_seconds=60).code)
link.post(finish(root, "parent", 9))
"""


def test_a_forked_child_works_or_says_why_not_and_an_exit_flushes(shared_target, root):
    embedded = isinstance(shared_target, Path)
    arguments = [root, url(shared_target), "" if embedded else shared_target.prefix]
    done = subprocess.run([sys.executable, "-c", FORKING, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    child, parent = done.stdout.splitlines()
    assert "does not survive a fork" in child if embedded else child == "OK"
    assert parent == "OK"
    with open_link(shared_target) as link:
        assert actual(link, root) == 9


def test_while_another_owns_a_folder_queries_work_and_writes_name_the_owner(tmp_path, monkeypatch):
    monkeypatch.setattr("earmark._embedded._OWNER_WAIT_SECONDS", 0.1)
    owner = LocalLedger(tmp_path)
    with open_link(tmp_path) as link:
        assert link.ask(query("acme")).code == "UNKNOWN_BUDGET"
        owner.apply([(create("acme"), "budgets")], time.time_ns() // 10**6)
        write, read = link.submit(commit("acme", 1)), link.submit(query("acme"))
        with pytest.raises(Owned, match=f"process {os.getpid()}"):
            write.result()
        assert read.result().code == "OK"
        owner.close()
        assert link.ask(commit("acme", 1)).code == "OK"


def test_looking_at_a_folder_neither_makes_nor_owns_it(tmp_path):
    with open_link(tmp_path / "typo") as link:
        assert "There is no ledger in" in link.ask(query("acme")).message
    assert not (tmp_path / "typo").exists()


def test_a_folder_that_cannot_be_made_fails_each_command(tmp_path):
    (tmp_path / "file").touch()
    with open_link(tmp_path / "file") as link, pytest.raises(NoAnswer, match="cannot be used"):
        link.ask(create("acme"))


def test_a_reader_fires_the_timers_of_a_folder_that_nobody_owns(tmp_path):
    ledger = LocalLedger(tmp_path)
    ledger.apply([(create("acme"), "budgets"), (commit("acme", 1, 40), "attempts")], 1_000_000)
    ledger.close()
    assert [record.message.actual for record in read_topic(tmp_path, "settled-conservatively")] == [{"MONEY": 40}]
    LocalLedger(tmp_path).close()


def test_no_reducer_and_no_topics_are_told_apart(cluster):
    with open_link(cluster) as link, open_link(replace(cluster, prefix="absent.")) as lost:
        missing = lost.submit(query("acme"), **PATIENT)
        assert link.post(query("acme")).result(60) is None
        eventually(lambda: "no reducer" in str(link.submit(query("acme"), timeout_seconds=0.5).exception()))
        with pytest.raises(NoAnswer, match=r"absent\.attempts does not exist.*earmark topics create"):
            missing.result()


def test_with_no_broker_nothing_blocks_and_nothing_is_lost_silently(monkeypatch):
    monkeypatch.setattr(_link, "MOST_POSTS", 2)
    link = open_link(Cluster(f"{HOST}:{free_port()}"))
    *kept, extra = (link.post(finish("acme", attempt, 1)) for attempt in range(3))
    assert "was not kept" in str(extra.exception(0))
    with pytest.raises(NoAnswer, match="unreachable"):
        link.ask(query("acme"), timeout_seconds=0.1)
    assert link.flush(0) == 2
    link.close(0)
    assert all(isinstance(post.exception(0), NoAnswer) for post in kept)


def test_a_wrong_property_is_named():
    wrong = Cluster(f"{HOST}:{free_port()}", properties={"sasl.pasword": "hunter2"})
    with open_link(wrong) as link, pytest.raises(EarmarkError, match=r"sasl\.pasword") as raised:
        link.ask(query("acme"), **PATIENT)
    assert "hunter2" not in str(raised.value)


def test_an_idle_link_stops_fetching_and_wakes_up_again(shared_cluster, root, monkeypatch):
    monkeypatch.setattr(_listener, "IDLE_SECONDS", 0.05)
    before = threading.active_count()
    with open_link(shared_cluster) as link:
        link.ask(create(root), **PATIENT)
        for cost in 1, 2, 3:
            eventually(lambda: not link._transport._listener.covers(partition_for(root, 3)))
            settle(link, root, [cost])
        assert actual(link, root) == 6
    assert threading.active_count() <= before


def test_posts_wait_out_an_outage_in_order(java, tmp_path):
    with LocalBroker(tmp_path) as broker, open_link(cluster := Cluster(broker.address)) as link:
        create_topics(cluster, 1)
        link.post(finish("acme", 0, 0)).result(60)
        broker.stop()
        posts = [link.post(finish("acme", attempt, 0)) for attempt in range(1, 50)]
        assert link.flush(0.2) == 49
        broker.start()
        assert [post.result(60) for post in posts] == [None] * 49
        assert [record.message.attempt_id for record in read_topic(cluster, "attempts")] == list(map(str, range(50)))
        broker.kill()
