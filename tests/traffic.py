"""Commands for the tests of the layer below the SDK."""

import secrets
from hashlib import sha256

from earmark_schemas.commands import CommitAttempt, Cost, CreateBudget, FinishAttempt, PolicyChange, Quantity, Query

TOKEN = "a-token-that-must-stay-secret"


def new_id():
    return secrets.token_hex(16)


def create(root, limit=10**15, **policy):
    return CreateBudget(id=new_id(), root_id=root, node_id=root, limits={"MONEY": limit}, policy=PolicyChange(**policy))


def query(root):
    return Query(id=new_id(), root_id=root, node_id=root)


def commit(root, attempt, money=1000, **more):
    return CommitAttempt(
        id=new_id(),
        root_id=root,
        node_id=more.pop("node_id", root),
        attempt_id=str(attempt),
        action_id="act",
        executor_id="tests",
        token_hash=sha256(TOKEN.encode()).hexdigest(),
        amounts={"MONEY": money},
        **more,
    )


def finish(root, attempt, money, **more):
    cost = None if money is None else Cost(actual=[Quantity(money, "MONEY")], **more)
    return FinishAttempt(
        id=new_id(), root_id=root, attempt_id=str(attempt), attempt_token=TOKEN, outcome="SUCCEEDED", cost=cost
    )


def settle(link, root, costs):
    """One attempt for each cost, named after it."""
    sent = [link.submit(one, timeout_seconds=60) for n in costs for one in (commit(root, n), finish(root, n, n))]
    assert {answer.result().code for answer in sent} == {"OK"}
