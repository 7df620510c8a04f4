"""Tasks and attempts, on both transports."""

import asyncio
import pickle
import subprocess
import sys
import threading
from decimal import Decimal as D

import pytest

import earmark
from earmark import EarmarkError, OverBudget, Policy, PricedCall
from tests.producers.sdk.helpers import connect, finish, rows, start
from tests.workers import eventually


def test_an_attempt_is_held_while_it_runs_and_settled_at_what_it_reports(budgets, acme, root):
    with budgets.task(f"{root}/ticket", limit="$5", labels={"customer": "c1"}) as task:
        with task.attempt("ocr", money="$0.02", tool_calls=1, PAGES=10, risk=3, labels={"page": "1"}) as attempt:
            assert (task.balance().committed, task.balance().available) == (D("0.02"), D("4.98"))
            assert task.balance("risk").committed == 3
            attempt.report(money=D("0.015"), PAGES=7, usage_id="u1", details={"glyphs": 9})
        assert task.balance().reclaimed == D("0.005")
    [row] = rows(budgets, root)
    assert row.actual == {"MONEY": 15_000_000, "TOOL_CALLS": 1, "PAGES": 7}
    assert (row.executor_id, row.execution, row.provider_usage_id) == ("triage/ocr", "SUCCEEDED", "u1")
    assert (row.labels, row.details) == ({"customer": "c1", "page": "1"}, {"glyphs": 9})
    assert acme.balance("risk").committed == 0


def test_a_refusal_names_the_budget_and_the_work_does_not_run(budgets, root):
    budgets.create(root, limit="$1/month")
    with budgets.task(f"{root}/ticket", limit="$5") as task:
        with task.attempt("a", money="$0.30") as attempt:
            attempt.report()
        with task.attempt("b", money="$0.50"), pytest.raises(OverBudget) as caught, task.attempt("c", money="$0.40"):
            pytest.fail("it ran")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.budget, error.resource, error.period, error.holds_may_clear) == (root, "MONEY", "MONTH", True)
    assert (error.limit, error.spent, error.held, error.asked) == (1, D("0.3"), D("0.5"), D("0.4"))
    assert error.retry_at == budgets.budget(root).balance().periods["MONTH"].ends_at
    assert "$0.30 spent, $0.50 held" in str(error)


def test_only_the_handle_that_made_a_task_closes_it(budgets, acme, root, shared_target):
    with budgets.task(f"{root}/ticket", limit="$5") as made:
        with connect(shared_target) as other, other.task(f"{root}/ticket", limit="$50") as joined:
            assert (joined.id, joined.created, joined.balance().limit) == (made.id, False, 5)
        assert made.status().state == "OPEN"
    assert made.status().state == "CLOSED"
    with pytest.raises(earmark.BudgetClosed), made.attempt("late", money=1):
        pass


def test_a_rerun_starts_afresh_and_reports_under_the_same_path(budgets, acme, root):
    for _ in range(2):
        with budgets.task(f"{root}/ticket", limit="$2") as task:
            for _ in range(2):
                with task.child("research", limit="$1") as child, child.attempt("search", money="$1") as attempt:
                    attempt.report()
    settled = rows(budgets, root)
    assert len({row.node_id for row in settled}) == 4
    assert {row.task_path for row in settled} == {f"{root}/ticket/research"}


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_children_that_share_a_name_share_a_budget_until_the_last_leaves(shared_target, acme, root, mode):
    async def sub_agent(task, steps):
        async with task.child("research") as child:
            for _ in range(steps):
                async with child.attempt("search", money="$1") as attempt:
                    await asyncio.sleep(0.01)
                    attempt.report()

    async def main():
        async with connect(shared_target, mode=mode) as budgets, budgets.task(root) as task:
            await asyncio.gather(*(sub_agent(task, steps) for steps in (1, 2, 3)))

    asyncio.run(main())
    assert (acme.balance().actual, acme.children()) == (6, [])


@pytest.mark.parametrize("path", ["{root}/support/ticket", "no-{root}/ticket"])
def test_a_missing_parent_is_refused_and_never_made(budgets, acme, root, path):
    with pytest.raises(earmark.UnknownBudget), budgets.task(path.format(root=root)):
        pass
    assert acme.children() == []


def test_what_is_kept_can_be_spent_only_on_its_purpose(budgets, acme, root):
    with budgets.task(f"{root}/ticket", limit="$3", keep="$1", protect={"validation": "$1"}) as task:
        # Waiting would outlast the test, as a protected reserve never clears.
        with pytest.raises(OverBudget) as caught, task.attempt("work", money="$2", wait_seconds=3600):
            pass
        assert not caught.value.holds_may_clear
        with task.spending_on("validation"), task.attempt("check", money="$2") as attempt:
            attempt.report()
        with task.wrapping_up(), task.child("summary") as child, child.attempt("write", money="$1") as attempt:
            attempt.report()
    assert [row.reason for row in rows(budgets, root)] == ["VALIDATION", "INTEGRATION"]


def test_an_attempt_waits_for_holds_to_clear_but_only_so_long(budgets, acme, root):
    async def second(task):
        async with task.attempt("second", money="$0.60", wait_seconds=120) as attempt:
            attempt.report()

    async def main():
        async with budgets.task(f"{root}/ticket", limit="$1") as task:
            async with task.attempt("first", money="$0.90") as attempt:
                waiting = asyncio.create_task(second(task))
                with pytest.raises(OverBudget):
                    async with task.attempt("third", money="$0.60", wait_seconds=0.2):
                        pass
                assert not waiting.done()
                attempt.report(money="$0.10")
            await waiting
            return await task.balance.aio()

    assert asyncio.run(main()).actual == D("0.70")


def test_a_priced_call_is_cut_down_to_what_fits(budgets, acme, root):
    call = PricedCall(max_input_tokens=1000, max_tokens=9000, input_price="$3", output_price="$15", min_tokens=100)
    with budgets.task(f"{root}/ticket", limit="$0.018") as task, task.attempt("llama", call=call) as attempt:
        assert attempt.max_tokens == 1000
        attempt.report(input_tokens=500, output_tokens=100)
    [row] = rows(budgets, root)
    assert (row.money, row.model_tokens, row.model_calls, row.output_tokens) == (D("0.003"), 600, 1, 100)


def test_reservations_serve_their_block_and_soft_ones_yield(budgets, acme, root):
    with budgets.task(f"{root}/ticket", limit="$10") as task:
        with task.reserve(money="$8", action_class="batch") as held:
            assert [hold.hold_id for hold in task.holds()] == [held.id]
            with pytest.raises(OverBudget), task.attempt("other", money="$3"):
                pass
            with task.attempt("batch", money="$3", action_class="batch") as attempt:
                attempt.report()
            assert task.balance().reserved == 5
        assert task.balance().reserved == 0
        with task.reserve(money="$7", soft=True, action_class="maybe"), task.attempt("sure", money="$1"):
            assert task.balance().reserved == 0


def test_shares_retries_and_contingent_exposure(budgets, acme, root):
    with budgets.task(f"{root}/t", limit={"retries": 1}) as task, task.child("a") as a, task.child("b") as b:
        with task.attempt("index", money="$4", shares={a: 3, b.id: 1}, contingent="$8", action="build") as first:
            assert task.balance().contingent == 8
            first.report(money="$2")
        assert (a.balance().actual, b.balance().actual) == (D("1.5"), D("0.5"))
        with task.attempt("index", money="$1", retry_of=first) as second:
            second.report()
        with pytest.raises(OverBudget, match="RETRIES"), task.attempt("index", money="$1", retry_of=second.id):
            pass
    assert [(row.action_id, row.retry_of) for row in rows(budgets, root)] == [("build", None), ("build", first.id)]


def test_a_cost_can_come_later_and_from_another_process(budgets, acme, root, shared_target):
    with budgets.task(f"{root}/ticket") as task:
        with task.attempt("render", money="$5") as here:
            pass
        with task.attempt("render", money="$5") as elsewhere:
            pass
    assert acme.balance().committed == 10
    here.report(money="$1")
    with connect(shared_target) as other:
        assert other.report(elsewhere.ticket, money="$2") == "OK"
        assert other.report(elsewhere.ticket, money="$3") == "OBSERVATION_CONFLICTING"
    assert eventually(lambda: acme.balance().actual == 3)
    assert acme.balance().committed == 0


def test_a_failure_with_no_cost_is_settled_conservatively(budgets, root):
    acme = budgets.create(root, policy=Policy(settlement_window_seconds=0.2))
    with budgets.task(f"{root}/ticket") as task:
        for error in KeyError, TimeoutError, KeyboardInterrupt:
            with pytest.raises(error), task.attempt("flaky", money="$1"):
                raise error
        with pytest.raises(KeyError), task.attempt("flaky", money="$1") as attempt:
            attempt.report(money="$0.25")
            raise KeyError
    eventually(lambda: acme.balance().actual == D("3.25"))
    assert sorted((row.basis, row.execution) for row in rows(budgets, root)) == [
        ("CONSERVATIVE", "CANCELLED"),
        ("CONSERVATIVE", "FAILED"),
        ("CONSERVATIVE", "TIMED_OUT"),
        ("MEASURED", "FAILED"),
    ]


def test_threads_share_a_client_and_each_has_its_own_task(budgets, acme, root):
    seen = {}

    def work(name):
        with budgets.task(f"{root}/{name}"):
            for _ in range(20):
                with budgets.current_task.attempt("step", money="$0.02") as attempt:
                    attempt.report(money="$0.01")
            seen[name] = budgets.current_task.balance().actual

    threads = [threading.Thread(target=work, args=(f"t{n}",)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(seen.values()) == [D("0.20")] * 8
    assert budgets.current_task is None


def test_eight_processes_race_for_a_limit_that_fits_three(shared_cluster, root):
    with connect(shared_cluster) as budgets:
        acme = budgets.create(root, limit="$3.50")
        script = """
            with connect(timeout_seconds=100).task(ROOT) as task:
                print("ready", flush=True)
                input()
                try:
                    with task.attempt("race", money="$1") as attempt:
                        attempt.report()
                    print("granted")
                except earmark.OverBudget:
                    print("refused")
        """
        racers = [start(shared_cluster, root, script) for _ in range(8)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 8
        for racer in racers:
            print(file=racer.stdin, flush=True)
        assert sorted(finish(racer)[0].strip() for racer in racers) == ["granted"] * 3 + ["refused"] * 5
        assert acme.balance().actual == 3


@pytest.mark.parametrize(
    ("committed", "reported", "complaint"),
    [
        ({"money": 0.02}, {}, "must be exact"),
        ({"money": "€1"}, {}, "not in USD"),
        ({"mony": "1"}, {}, "mony"),
        ({"money": 1, "labels": {"n": 1}}, {}, "labels"),
        ({"money": 1, "wait_seconds": "1"}, {}, "number of seconds"),
        ({"money": 1}, {"money": 0.5}, "must be exact"),
        ({"money": 1}, {"money": "-1"}, "negative"),
        ({"money": 1}, {"mony": 1}, "did not commit 'mony'"),
        ({"risk": 1}, {"risk": 1}, "cannot be reported"),
        ({"money": 1}, {"money": 10**9}, "more than one attempt can report"),
        ({"money": 1}, {"details": {"pages": 1.5}}, "counts by name"),
        ({"money": 1}, {"input_tokens": 1}, "together"),
    ],
)
def test_a_mistake_is_raised_where_it_is_made(embedded, committed, reported, complaint):
    with embedded.task("acme/t") as task, pytest.raises(EarmarkError, match=complaint):  # noqa: SIM117
        with task.attempt("step", **committed) as attempt:
            attempt.report(**reported)


def test_handles_say_how_they_are_used(embedded):
    with pytest.raises(EarmarkError, match="Enter it first"), embedded.task("acme/t").attempt("step"):
        pass
    with pytest.raises(EarmarkError, match="no setting `limits`"), embedded.task("acme/t", limits="$1"):
        pass
    with pytest.raises(EarmarkError, match="not a ticket"):
        embedded.report("nonsense", money=1)
    with embedded.task("acme/t") as task, task.attempt("step") as attempt:
        assert attempt._token not in repr(attempt)
        with pytest.raises(EarmarkError, match="runs once"), attempt:
            pass


def test_importing_earmark_loads_nothing_heavy():
    heavy = {"asyncio", "confluent_kafka", "genai_prices", "httpx2", "rocksdict", "yaml"}
    script = f"import sys, earmark; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
