"""What becomes of attempts and reports when something other than the work goes wrong."""

import asyncio
import signal
from decimal import Decimal as D

import pytest

from earmark import NoAnswer, PricedCall, Undelivered
from earmark_cli.broker import LocalBroker, free_port
from earmark_reducer.topics import create_topics
from earmark_schemas.connection import Cluster
from tests.producers.sdk.helpers import connect, finish, rows, start
from tests.workers import Worker, eventually


def test_with_no_reducer_the_work_does_not_run_and_a_late_grant_charges_nothing(cluster, tmp_path, root):
    call = PricedCall(max_input_tokens=10, max_tokens=10, input_price=1, output_price=1)
    with Worker(cluster, tmp_path) as worker, connect(cluster) as budgets:
        acme = budgets.create(root, limit="$10", resources=["PAGES"])
        with budgets.task(root) as task:
            worker.process.send_signal(signal.SIGSTOP)
            budgets._session.timeout_seconds = 0.3
            with pytest.raises(NoAnswer), task.attempt("ocr", call=call, tool_calls=1, PAGES=2, risk=1):
                pytest.fail("it ran")
            with pytest.raises(NoAnswer), task.child("ticket", keep="$1"):
                pytest.fail("it ran")
            with pytest.raises(NoAnswer), task.reserve(money="$1"):
                pytest.fail("it ran")
            budgets._session.timeout_seconds = 60
            worker.process.send_signal(signal.SIGCONT)
            with task.child("ticket", keep="$1") as ticket:
                assert (ticket.id, ticket.created) == (f"{root}/ticket", True)
        [row] = rows(budgets, root)
        assert (row.execution, row.basis, any(row.actual.values())) == ("CANCELLED", "MEASURED", False)
        assert acme.balance().available == 10


def test_cancellation_while_waiting_for_an_answer_leaves_nothing_held(budgets, acme, root):
    async def enter(block):
        async with block:
            await asyncio.Event().wait()

    async def main():
        async with budgets.task(root) as task:
            for block in task.attempt("ocr", money="$5"), task.child("t", keep="$5"), task.reserve(money="$5"):
                waiting = asyncio.create_task(enter(block))
                await asyncio.sleep(0)
                waiting.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await waiting

    asyncio.run(main())
    eventually(lambda: acme.balance().available == 100 and not acme.children())
    assert [(row.execution, row.money) for row in rows(budgets, root)] == [("CANCELLED", 0)]


def test_the_loser_of_a_speculative_race_is_cancelled_and_stays_held(budgets, acme, root):
    async def branch(task, started, wins):
        async with task.attempt("solve", money="$1", action="answer") as attempt:
            await started.wait()
            await asyncio.sleep(0 if wins else 3600)
            attempt.report(money="$0.10")

    async def main():
        async with budgets.task(f"{root}/ticket") as task:
            started = asyncio.Barrier(2)
            loser = asyncio.create_task(branch(task, started, wins=False))
            await branch(task, started, wins=True)
            loser.cancel()
            await asyncio.wait([loser])
            return await task.holds.aio()

    [hold] = asyncio.run(main())
    assert (hold.execution, hold.accounting) == ("CANCELLED", "PROVISIONALLY_SETTLED")
    assert (acme.balance().actual, acme.balance().committed) == (D("0.1"), 1)


def test_a_running_attempt_is_renewed_and_a_killed_process_frees_its_slot(shared_cluster, root):
    script = """
        with connect(lease_seconds=3).task(ROOT) as task, task.attempt("crawl", money="$1"):
            print("running", flush=True)
            input()
    """
    with connect(shared_cluster) as budgets:
        acme = budgets.create(root, limit={"concurrency": 1})
        with start(shared_cluster, root, script) as process:
            try:
                assert process.stdout.readline() == "running\n"
                [first] = acme.holds()
                eventually(
                    lambda: [hold for hold in acme.holds() if hold.execution == "RUNNING" and hold.due > first.due]
                )
            finally:
                process.kill()
        eventually(lambda: acme.balance("concurrency").available == 1)
        assert (acme.holds()[0].execution, acme.balance().committed) == ("TIMED_OUT", 1)


def test_an_attempt_learns_that_it_has_timed_out_or_been_cancelled(tmp_path):
    with connect(tmp_path, lease_seconds=1) as budgets:
        acme = budgets.create("acme")
        with budgets.task("acme") as task:
            with task.attempt("slow", money="$1", timeout_seconds=0.1) as attempt:
                eventually(lambda: not attempt.running and acme.holds()[0].execution == "TIMED_OUT")
                attempt.report(money="$0.25")
            with task.attempt("slow", money="$1") as attempt:
                acme.close()
                eventually(lambda: not attempt.running)
        assert acme.balance().actual == D("0.25")


@pytest.mark.parametrize("how", ["work()", "p = multiprocessing.get_context('fork').Process(target=work); p.start()"])
def test_reports_are_flushed_at_exit(shared_target, root, how):
    script = f"""
        import multiprocessing
        def work():
            budgets = connect(timeout_seconds=100, properties={{"linger.ms": 300}})
            budgets.create(ROOT)
            with budgets.task(ROOT) as task, task.attempt("ocr", money="$5") as attempt:
                attempt.report(money="$1")
        {how}
    """
    assert finish(start(shared_target, root, script)) == ("", "")
    with connect(shared_target) as budgets:
        assert budgets.budget(root).balance().actual == 1


def test_a_forked_child_works_or_says_why_and_leaves_its_parents_attempts_alone(shared_target, root):
    script = """
        budgets = connect(timeout_seconds=100)
        budgets.create(ROOT)
        with budgets.task(f"{ROOT}/ticket") as task, task.attempt("parent", money="$5") as attempt:
            if os.fork() == 0:
                try:
                    with task.attempt("child", money="$5") as own:
                        own.report(money="$2")
                except earmark.EarmarkError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0
            assert task.status().state == "OPEN" and task.holds()[0].execution == "RUNNING"
            attempt.report(money="$1")
    """
    out, err = finish(start(shared_target, root, script))
    on_kafka = isinstance(shared_target, Cluster)
    assert (err, "fork" in out) == ("", not on_kafka)
    with connect(shared_target) as budgets:
        settled = {(row.executor_id, row.execution, row.money) for row in rows(budgets, root)}
    assert settled == {("python/parent", "SUCCEEDED", 1), *[("python/child", "SUCCEEDED", 2)] * on_kafka}


def test_reports_wait_out_a_broker_outage_and_one_that_cannot_is_logged(java, tmp_path, root):
    script = """
        budgets = connect(timeout_seconds=60)
        with budgets.task(ROOT) as task, task.attempt("ocr", money="$5") as a:
            budgets._session.keeper._exit_seconds = 0.2
            print(a.id, a._token, flush=True)
            input()
            a.report(money="$0.75")
    """
    with LocalBroker(tmp_path / "kafka", free_port()) as broker:
        cluster = Cluster(broker.address)
        create_topics(cluster, 1)
        with Worker(cluster, tmp_path / "worker"), connect(cluster) as budgets:
            acme = budgets.create(root)
            quitter = start(cluster, root, script)
            attempt_id, token = quitter.stdout.readline().split()
            with budgets.task(f"{root}/ticket") as task, task.attempt("ocr", money="$5") as attempt:
                broker.kill()
                attempt.report(money="$1")
            with pytest.raises(Undelivered, match="2 are still waiting"):
                budgets.flush(0.1)
            _, logged = finish(quitter, "\n")
            assert f"attempt {attempt_id} (MONEY 0.75)" in logged and token not in logged
            broker.start()
            budgets.flush()
            assert (acme.balance().actual, task.status().state) == (1, "CLOSED")
        broker.kill()


def test_closing_a_client_with_a_report_undelivered_raises(embedded, caplog):
    with embedded.task("acme") as task, task.attempt("ocr", money="$5") as attempt:
        pass
    nowhere = connect(Cluster(f"127.0.0.1:{free_port()}"), timeout_seconds=0.1)
    assert nowhere.report(attempt.ticket, money="$1") == "QUEUED"
    with pytest.raises(Undelivered):
        nowhere.close()
    assert f"attempt {attempt.id} (MONEY 1.00)" in caplog.text
