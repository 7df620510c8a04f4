"""What a command must look like, whatever the state."""

from collections import Counter

from tests.model.books import LIFE, PURPOSES, Refusal

CONSUMED = {"MONEY", "COST_UNITS", "MODEL_TOKENS", "MODEL_CALLS", "TOOL_CALLS", "COMPUTE_MS"}
COUNTED = {"CONCURRENCY", "RETRIES", "DESCENDANTS"}
UNCONSUMED = COUNTED | {"RISK"}
OUTCOMES = ("SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED")
ROOT_ONLY = {"currency", "zone", "resources", "policy"}
SETTINGS = "limits reserve protected period_limits child_limits deadline alert_at labels resources policy"

# type: (topics, required fields, optional fields)
FORMS = {
    "create_budget": ("budgets attempts", "node_id", f"parent_id ttl_ms currency zone {SETTINGS}"),
    "open_task": ("attempts", "path", "parent_id ttl_ms " + SETTINGS.removesuffix(" resources policy")),
    "update_budget": ("budgets", "node_id authority", f"frozen {SETTINGS}"),
    "reallocate": ("budgets", "from to amounts authority", "period"),
    "correct_cost": ("budgets", "attempt_id actual authority", ""),
    "adjust": ("budgets", "node_id amounts authority note", "booked_at"),
    "reinstate_executor": ("budgets", "executor_id", ""),
    "close_budget": ("budgets attempts", "node_id", ""),
    "reserve": ("attempts", "reservation_id node_id amounts", "kind action_class ttl_ms"),
    "release": ("budgets attempts", "reservation_id", ""),
    "commit_attempt": (
        "attempts",
        "attempt_id action_id node_id executor_id token_hash",
        "amounts model_call reason reservation_id action_class retry_of shares contingent timeout_ms labels",
    ),
    "extend_attempt": ("attempts", "attempt_id attempt_token timeout_ms", ""),
    "finish_attempt": ("attempts", "attempt_id attempt_token outcome", "cost"),
    "attempt_cost_observation": (
        "cost-observations",
        "attempt_id attempt_token actual",
        "observed_at provider_usage_id payload_hash details",
    ),
    "query": ("attempts budgets", "node_id", ""),
    "list_budgets": ("attempts budgets", "node_id", "limit"),
    "list_holds": ("attempts budgets", "node_id", "limit"),
}
ENVELOPE = {"type", "id", "root_id", "at", "topic", "actor", "note"}


def require(condition, code="INVALID"):
    if not condition:
        raise Refusal(code)


def topics(command):
    return FORMS[command["type"]][0].split()


def items(actual):
    return [(item["units"], item["amount"]) for item in (actual if isinstance(actual, list) else [actual])]


def observed(observation):
    amounts = Counter()
    for resource, amount in items(observation["actual"]):
        amounts[resource] += amount
    return dict(amounts)


def stated_limits(command):
    by_period = {LIFE: command.get("limits", {})} | command.get("period_limits", {})
    return {(resource, period): limit for period, limits in by_period.items() for resource, limit in limits.items()}


def stated_amounts(command):
    """Every (field, resource, amount) in a command."""
    for name in ("limits", "child_limits", "reserve", "amounts", "contingent"):
        yield from ((name, *pair) for pair in command.get(name, {}).items())
    for name in ("period_limits", "protected"):
        yield from ((name, *pair) for amounts in command.get(name, {}).values() for pair in amounts.items())
    yield from (("actual", *pair) for pair in items(command.get("cost", command).get("actual", [])))


def check_form(command):
    kind = command["type"]
    require(kind in FORMS)
    required, optional = (set(names.split()) for names in FORMS[kind][1:])
    require(required <= command.keys() <= required | optional | ENVELOPE)
    for name, resource, amount in stated_amounts(command):
        if amount is None and kind == "update_budget" and name.endswith("limits"):
            continue
        most = 10**17 if kind == "commit_attempt" or name == "actual" else 2**63 - 1
        require(type(amount) is int and (-most if kind == "adjust" else 0) <= amount <= most)
        require(not ((name == "actual" or kind == "adjust") and resource in UNCONSUMED))
    require(command.get("protected", {}).keys() <= set(PURPOSES))
    require(command.get("outcome", "FAILED") in OUTCOMES and command.get("kind", "HARD") in ("HARD", "SOFT"))
    require(not {"deadline", "ttl_ms"} <= command.keys())
    if kind in ("create_budget", "update_budget"):
        is_root = command["node_id"] == command["root_id"]
        require(is_root or not ROOT_ONLY & command.keys())
        require(kind == "update_budget" or is_root != ("parent_id" in command))
    if kind == "reallocate":
        require(command["from"] != command["to"])


def check_commit(command):
    """The faults of a commit that can be read, and so is remembered as any refused commit is."""
    require(not any(resource in COUNTED for _, resource, _ in stated_amounts(command)))
    require(any(command.get("shares", {"": 1}).values()))
