"""The one answer that each command gets. In JSON they all have the type DECISION."""

from typing import Annotated

from msgspec import Struct

from earmark_schemas.views import Balance, BudgetView, HoldView, Settings
from earmark_schemas.vocabulary import Accounting, Amounts, BudgetState, Code, Execution, Period, Time, doc


class Decision(Struct, kw_only=True, gc=False, tag_field="type", tag="DECISION"):
    """An answer with nothing more to show."""

    id: Annotated[str, doc("The command's id.")] = ""
    code: Annotated[Code, doc("OK, what became of an observation, or why the command was refused.")] = "OK"
    duplicate: Annotated[bool, doc("Whether this repeats an earlier answer, and so changed nothing.")] = False
    message: Annotated[str, doc("The cause and the remedy, for people. Empty for OK.")] = ""


class AttemptDecision(Decision, kw_only=True):
    """An answer about an attempt that was granted."""

    attempt_id: Annotated[str, doc("The attempt.")]
    execution: Annotated[Execution, doc("Its execution state now.")]
    accounting: Annotated[Accounting, doc("Its accounting state now.")]


class Grant(AttemptDecision, kw_only=True):
    """Permission to run an attempt, if its execution is RUNNING and the token hash is the sender's own."""

    token_hash: Annotated[str, doc("The hash that the attempt was committed with.")]
    committed: Annotated[Amounts, doc("The most that it may cost.")]
    max_input_tokens: Annotated[int | None, doc("A priced call's input limit.")] = None
    max_tokens: Annotated[int | None, doc("The output cap that a priced call must send to its provider.")] = None


class Shortfall(Decision, kw_only=True):
    """LIMIT_EXCEEDED, at the nearest budget that is short."""

    node_id: Annotated[str, doc("The budget that is short.")]
    resource: Annotated[str, doc("What it is short of.")]
    period: Annotated[Period | None, doc("The limit's period. Null for a lifetime limit.")]
    limit: Annotated[int, doc("The limit.")]
    asked: Annotated[int, doc("What the request needed of it.")]
    spent: Annotated[int, doc("The actual that counts against it.")]
    held: Annotated[int, doc("What is reserved, protected or committed.")]
    currency: Annotated[str, doc("What MONEY counts.")]
    holds_may_clear: Annotated[bool, doc("Whether only holds are in the way, so that waiting can help.")]
    retry_at: Annotated[Time | None, doc("When a new period makes room, if one will.")]


class BudgetDecision(Decision, kw_only=True):
    """An answer about a budget that was made or joined."""

    node_id: Annotated[str, doc("The budget.")]
    state: Annotated[BudgetState, doc("Its state now.")]
    created: Annotated[bool, doc("False if open_task joined a budget that another request made.")]
    currency: Annotated[str, doc("What MONEY counts under its root.")]


class ReservationDecision(Decision, kw_only=True):
    """An answer about a reservation that was made."""

    reservation_id: Annotated[str, doc("The reservation.")]
    active: Annotated[bool, doc("False once it has ended.")]
    unused: Annotated[Amounts, doc("What it holds now.")]


class BudgetAnswer(Decision, kw_only=True):
    """The answer to a query."""

    node_id: Annotated[str, doc("The budget.")]
    state: Annotated[BudgetState, doc("Whether it admits new holds, its ancestors considered.")]
    children: Annotated[int, doc("How many open children it has.")]
    settings: Annotated[Settings, doc("What has been set on it.")]
    balances: Annotated[dict[str, Balance], doc("Each resource limited on its path or used in its subtree.")]
    suspended: Annotated[list[str], doc("For a root, the first 100 executors suspended for an overrun.")]
    events: Annotated[int, doc("How many ledger events its root had then, which places the answer in the ledger.")] = 0


class BudgetPage(Decision, kw_only=True):
    """The answer to list_budgets."""

    budgets: Annotated[list[BudgetView], doc("This page.")]
    next: Annotated[str | None, doc("The `after` of the next page. Null on the last.")]


class HoldPage(Decision, kw_only=True):
    """The answer to list_holds."""

    holds: Annotated[list[HoldView], doc("This page.")]
    next: Annotated[str | None, doc("The `after` of the next page. Null on the last.")]


DECISIONS: tuple[type[Decision], ...] = (
    Decision,
    AttemptDecision,
    Grant,
    Shortfall,
    BudgetDecision,
    ReservationDecision,
    BudgetAnswer,
    BudgetPage,
    HoldPage,
)
