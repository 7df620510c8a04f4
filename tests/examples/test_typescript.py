import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from confluent_kafka import TopicPartition

from earmark_schemas.topics import ATTEMPTS, BUDGETS, DECISIONS, partition_for
from tests.examples.helpers import QUICK, built, environment
from tests.producers.sdk.helpers import connect, rows
from tests.workers import Worker, eventually

HEAD = """
import { attempt } from "./dist/attempt.js";
import { connect } from "./dist/ledger.js";
const root = process.argv[1];
const terms = { node_id: root, executor_id: "e", action_id: "a", amounts: { MONEY: 500 }, timeout_ms: 60_000 };
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    install = "npm install --no-audit --no-fund"
    return built("typescript-executor", tmp_path_factory, ["node", "npm"], install, "npm run build")


def node(folder, cluster, *arguments):
    return subprocess.run(["node", *arguments], cwd=folder, env=environment(cluster), capture_output=True, text=True)


def script(folder, cluster, root, text):
    ran = node(folder, cluster, "--input-type=module", "--eval", HEAD + text, root)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_it_works_until_the_next_commitment_does_not_fit(folder, shared_cluster, budgets, root):
    budget = budgets.create(root, limit="$0.10")

    ran = node(folder, shared_cluster, "dist/main.js", root)

    assert ran.stdout == "Scanned page 1.\nScanned page 2.\nScanned page 3.\n", ran.stderr
    assert (ran.returncode, "LIMIT_EXCEEDED" in ran.stderr) == (1, True)
    balances = budget.balances()
    assert (balances["MONEY"].actual, balances["MONEY"].committed) == (Decimal("0.06"), 0)
    assert balances["TOOL_CALLS"].actual == 3


def test_roots_of_any_length_and_alphabet_reach_their_partition(folder, shared_cluster, root):
    text = """
    await Promise.all(["", "a", "ab", "abc", "é", "日本語", "🙂"].map(async (end) => {
      const ledger = await connect(root + end, 60_000);
      console.log((await ledger.ask({ type: "query", node_id: root + end })).code);
      await ledger.close();
    }));
    """
    assert script(folder, shared_cluster, root, text).split() == ["UNKNOWN_BUDGET"] * 7


def test_work_is_renewed_and_when_it_fails_is_charged_in_full(folder, shared_cluster, budgets, root):
    budget = budgets.create(root, policy=QUICK)
    text = """
    const ledger = await connect(root, 60_000);
    const every = setInterval;
    globalThis.setInterval = (renew, ms) => every(renew, ms / 100);
    const renewed = new Promise((resolve) => {
      const send = ledger.send;
      ledger.send = (command) => command.type === "extend_attempt" ? ledger.ask(command).then(resolve) : send(command);
    });
    const work = async () => { console.log((await renewed).code); throw new Error("jammed"); };
    await attempt(ledger, terms, work).catch((error) => console.log(error.message));
    await ledger.close();
    """
    assert script(folder, shared_cluster, root, text).split() == ["OK", "jammed"]
    eventually(lambda: budget.balance().committed == 0)
    [row] = rows(budgets, root)
    assert (row.execution, row.basis, row.money_nanos) == ("FAILED", "CONSERVATIVE", 500)


def test_with_no_reducer_the_work_does_not_run_and_the_late_grant_is_free(folder, cluster, root, tmp_path):
    text = """
    const ledger = await connect(root, 500);
    await attempt(ledger, terms, async () => console.log("ran")).catch((error) => console.log(error.message));
    await ledger.close();
    """
    creating = cluster.producer()
    command = {"type": "create_budget", "id": root, "root_id": root, "node_id": root}
    creating.produce(cluster.topic(BUDGETS), json.dumps(command), root)
    creating.flush()

    assert script(folder, cluster, root, text).startswith("The ledger did not answer")

    with Worker(cluster, tmp_path / "worker"), connect(cluster) as budgets:
        balance = budgets.budget(root).balance()
        [row] = rows(budgets, root)
    assert (row.execution, row.money, balance.committed) == ("CANCELLED", 0, 0)


def test_a_grant_that_was_rolled_back_starts_no_work(folder, cluster, root):
    """The test plays a reducer that aborts a grant, as in a failover, and then refuses."""
    text = """
    const ledger = await connect(root, 60_000);
    await attempt(ledger, terms, async () => console.log("ran")).catch((error) => console.log(error.message));
    await ledger.close();
    """
    reducer = cluster.producer({"transactional.id": cluster.topic("reducer")})
    reducer.init_transactions()
    with closing(cluster.consumer()) as commands, ThreadPoolExecutor() as pool:
        commands.assign([TopicPartition(cluster.topic(ATTEMPTS), partition_for(root, 3), 0)])
        printed = pool.submit(script, folder, cluster, root, text)
        commit = json.loads(eventually(lambda: commands.poll(1)).value())
        grant = {"code": "OK", "execution": "RUNNING", "token_hash": commit["token_hash"]}
        refusal = {"code": "BUDGET_FROZEN", "message": "No."}
        for decision, end in (grant, reducer.abort_transaction), (refusal, reducer.commit_transaction):
            reducer.begin_transaction()
            reducer.produce(cluster.topic(DECISIONS), json.dumps(decision), root, headers={"id": commit["id"]})
            reducer.flush()
            end()
        assert printed.result() == "BUDGET_FROZEN: No.\n"
