"""What senders ask of the ledger. The types refuse whatever is malformed on its face."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field

from earmark_schemas.topics import ATTEMPTS, BUDGETS, OBSERVATIONS
from earmark_schemas.vocabulary import (
    MAX_AMOUNT,
    MAX_PAGE,
    MAX_RESOURCES,
    MAX_SHARES,
    MODEL_CALLS,
    MODEL_TOKENS,
    MONEY,
    Amount,
    Amounts,
    AttemptAmount,
    Corrections,
    Duration,
    Id,
    Labels,
    Outcome,
    Period,
    Purpose,
    ReservationKind,
    Time,
    doc,
)

NodeId = Annotated[Id, doc("The budget.")]
AttemptId = Annotated[Id, doc("The attempt: one try at one action.")]
Token = Annotated[str, Meta(min_length=1), doc("The secret whose SHA-256 the commitment carried.")]
Authority = Annotated[Id, doc("On whose authority: the root, or a strict ancestor of every budget touched.")]
Percents = Annotated[list[Annotated[int, Meta(ge=1, le=100)]], Meta(max_length=100)]
Resources = Annotated[list[Id], Meta(max_length=MAX_RESOURCES)]
_YEAR_9000 = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


def _checked_time(name: str, moment: datetime | None) -> datetime | None:
    """Cut to the millisecond, as Avro would, so that a command is the same in either encoding."""
    if moment is None:
        return None
    if not 0 <= moment.timestamp() < _YEAR_9000:  # In UTC, which is how it is stored.
        raise ValueError(f"`{name}` must be in the years 1970 to 8999")
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


class _Strict(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class PolicyChange(_Strict, kw_only=True):
    """A root's policy. What is left out stays as it is, or takes its default in a new root."""

    attempt_timeout_ms: Annotated[Duration | None, doc("How long an attempt may run. 15 minutes at first.")] = None
    settlement_window_ms: Annotated[Duration | None, doc("How long a cost may take. 15 minutes at first.")] = None
    reservation_ttl_ms: Annotated[Duration | None, doc("How long a reservation lasts. 1 hour at first.")] = None
    idle_ms: Annotated[Duration | None, doc("When an idle task gives up its reserves. 24 hours at first.")] = None
    retention_ms: Annotated[Duration | None, doc("How long finished things are kept. 7 days at first.")] = None
    correction_window_ms: Annotated[
        Duration | None, doc("How long conservatively settled attempts are kept. 90 days at first.")
    ] = None
    corrections: Annotated[Corrections | None, doc("Which corrections are allowed. NONE at first.")] = None


class ModelCall(_Strict, kw_only=True):
    """A call priced by the token, from which the ledger works out the hard maximum charge."""

    max_input_tokens: Annotated[AttemptAmount | None, doc("The most tokens that the prompt can hold.")] = None
    max_tokens: Annotated[AttemptAmount | None, doc("The cap on output tokens.")] = None
    input_price: Annotated[Amount, doc("MONEY per million input tokens.")]
    output_price: Annotated[Amount, doc("MONEY per million output tokens.")]
    fixed_charge: Annotated[AttemptAmount, doc("MONEY charged whatever the size.")] = 0
    min_tokens: Annotated[AttemptAmount | None, doc("Accept a cap lowered as far as this, if that fits.")] = None

    def amounts(self, input_tokens: int, output_tokens: int) -> Amounts:
        """What a call of this size comes to, with its money rounded up."""
        money = -(-(input_tokens * self.input_price + output_tokens * self.output_price) // 1_000_000)
        return {MONEY: money + self.fixed_charge, MODEL_TOKENS: input_tokens + output_tokens, MODEL_CALLS: 1}


class Quantity(Struct, forbid_unknown_fields=True, gc=False):
    """So much of one resource."""

    amount: Annotated[AttemptAmount, doc("How much. MONEY counts billionths of the root's currency.")]
    units: Annotated[Id, doc("The resource.")]


def listed(actual: list[Quantity] | Quantity) -> list[Quantity]:
    return actual if isinstance(actual, list) else [actual]


Actual = Annotated[list[Quantity] | Quantity, doc("The measured cost. JSON may give one object in place of a list.")]
ObservedAt = Annotated[Time | None, doc("When it was measured. For the record only: deadlines go by the broker.")]
UsageId = Annotated[Id | None, doc("The provider's id for the call. Never used as a key.")]
PayloadHash = Annotated[Id | None, doc("A hash of the provider's usage object.")]
Details = Annotated[dict[str, Amount], doc("Further counts, such as tokens by class.")]


class Cost(_Strict, kw_only=True):
    """What an attempt measured. A committed resource that is left out is charged in full."""

    actual: Actual
    observed_at: ObservedAt = None
    provider_usage_id: UsageId = None
    payload_hash: PayloadHash = None
    details: Details = {}

    def __post_init__(self) -> None:
        self.actual = listed(self.actual)
        self.observed_at = _checked_time("observed_at", self.observed_at)


class Command(_Strict, kw_only=True, tag_field="type"):
    # The topics that may carry it, the usual one first.
    topics: ClassVar[tuple[str, ...]] = (ATTEMPTS,)

    id: Annotated[Id, doc("Repeated by the decision. Use 128 random bits.")]
    root_id: Annotated[Id, doc("The root budget, which is also the record's key.")]


class OperatorCommand(Command, kw_only=True):
    topics: ClassVar[tuple[str, ...]] = (BUDGETS,)

    actor: Annotated[Id | None, doc("Who asked, for the record.")] = None
    note: Annotated[str | None, doc("Why, for the record.")] = None


class NewBudget(OperatorCommand, kw_only=True):
    limits: Annotated[dict[str, Amount], doc("Ceilings for the budget's whole life.")] = {}
    period_limits: Annotated[dict[Period, dict[str, Amount]], doc("Ceilings by HOUR, DAY, WEEK or MONTH.")] = {}
    child_limits: Annotated[dict[str, Amount], doc("Caps on each child that an executor creates.")] = {}
    reserve: Annotated[dict[str, Amount], doc("A delegation: capacity guaranteed to this subtree.")] = {}
    protected: Annotated[
        dict[Purpose, dict[str, Amount]], doc("Capacity kept for VALIDATION, INTEGRATION or CONTINGENCY.")
    ] = {}
    deadline: Annotated[Time | None, doc("When the subtree's work must stop.")] = None
    ttl_ms: Annotated[Duration | None, doc("The deadline, counted from now.")] = None
    alert_at: Annotated[Percents, doc("Percentages of a limit at which to emit an event.")] = []
    labels: Annotated[Labels, doc("Copied to the subtree's settlements.")] = {}

    def __post_init__(self) -> None:
        if self.deadline is not None and self.ttl_ms is not None:
            raise ValueError("give `deadline` or `ttl_ms`, not both")
        self.deadline = _checked_time("deadline", self.deadline)


class CreateBudget(NewBudget, kw_only=True, tag="create_budget"):
    """Makes a budget. One made on the operators' topic is managed; a root can be made nowhere else."""

    topics = (BUDGETS, ATTEMPTS)

    node_id: Annotated[Id, doc("The new budget's id. A root's is its root_id.")]
    parent_id: Annotated[Id | None, doc("Its parent. Only a root has none.")] = None
    currency: Annotated[Id | None, doc("Root only: what MONEY counts. USD by default.")] = None
    zone: Annotated[Id | None, doc("Root only: the IANA zone of its periods. UTC by default.")] = None
    resources: Annotated[Resources | None, doc("Root only: the names of custom resources.")] = None
    policy: Annotated[PolicyChange | None, doc("Root only: its policy.")] = None


class OpenTask(NewBudget, kw_only=True, tag="open_task"):
    """Joins the open budget at a path, or else makes one. A path used before gets a new run, with id `path//N`."""

    topics = (ATTEMPTS,)

    path: Annotated[Id, doc("Names joined by `/`, starting with the root's, or below parent_id if that is given.")]
    parent_id: Annotated[Id | None, doc("The budget that the path starts from.")] = None


class UpdateBudget(OperatorCommand, kw_only=True, tag="update_budget"):
    """Changes what it names, and leaves the rest."""

    node_id: NodeId
    authority: Authority
    limits: Annotated[dict[str, Amount | None], doc("Limits to set. Null removes one.")] = {}
    period_limits: Annotated[
        dict[Period, dict[str, Amount | None] | None], doc("Period limits to set. Null removes one, or a period's all.")
    ] = {}
    child_limits: Annotated[dict[str, Amount | None], doc("Caps on children to set. Null removes one.")] = {}
    reserve: Annotated[dict[str, Amount], doc("The delegation's new size.")] = {}
    protected: Annotated[dict[Purpose, dict[str, Amount]], doc("The protected reserves' new sizes.")] = {}
    deadline: Annotated[Time | None, doc("The new deadline.")] = None
    remove_deadline: Annotated[bool, doc("True takes the deadline away.")] = False
    alert_at: Annotated[Percents | None, doc("Replaces the thresholds.")] = None
    labels: Annotated[Labels | None, doc("Replaces the labels.")] = None
    frozen: Annotated[bool | None, doc("True stops new holds and budgets in the subtree.")] = None
    resources: Annotated[Resources | None, doc("Root only: custom resources to add.")] = None
    policy: Annotated[PolicyChange | None, doc("Root only: the policy's changes.")] = None

    def __post_init__(self) -> None:
        if self.deadline is not None and self.remove_deadline:
            raise ValueError("give `deadline` or `remove_deadline`, not both")
        self.deadline = _checked_time("deadline", self.deadline)


class Reallocate(OperatorCommand, kw_only=True, tag="reallocate"):
    """Moves limit between siblings, with any delegation that no longer fits the giver. All or nothing."""

    from_: Annotated[Id, doc("The budget that gives.")] = field(name="from")
    to: Annotated[Id, doc("Its sibling, which receives.")]
    amounts: Annotated[dict[str, Amount], doc("How much limit moves.")]
    authority: Authority
    period: Annotated[Period | None, doc("Move this period's limit, not the lifetime's.")] = None


class CorrectCost(OperatorCommand, kw_only=True, tag="correct_cost"):
    """Books the difference between a settled attempt's charge and its true cost."""

    attempt_id: AttemptId
    actual: Actual
    authority: Authority

    def __post_init__(self) -> None:
        self.actual = listed(self.actual)


class Adjust(OperatorCommand, kw_only=True, tag="adjust"):
    """Books spend that had no attempt, such as an opening balance or an invoice difference."""

    node_id: NodeId
    amounts: Annotated[dict[str, Annotated[int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)]], doc("Signed amounts.")]
    authority: Authority
    note: Annotated[str, doc("Why, for the record.")]
    booked_at: Annotated[Time | None, doc("The past time whose periods it belongs to. Now by default.")] = None

    def __post_init__(self) -> None:
        self.booked_at = _checked_time("booked_at", self.booked_at)


class ReinstateExecutor(OperatorCommand, kw_only=True, tag="reinstate_executor"):
    """Lets an executor commit again after an overrun."""

    executor_id: Annotated[Id, doc("The suspended executor.")]


class CloseBudget(OperatorCommand, kw_only=True, tag="close_budget"):
    """Ends a subtree's reserves, cancels its running attempts and admits nothing new. Settlement goes on."""

    topics = (BUDGETS, ATTEMPTS)

    node_id: NodeId


class Release(OperatorCommand, kw_only=True, tag="release"):
    """Ends a reservation or a delegation, and returns what is unused."""

    topics = (BUDGETS, ATTEMPTS)

    reservation_id: Annotated[Id, doc("The reservation, or a budget's id for its delegation.")]


class Reserve(Command, kw_only=True, tag="reserve"):
    """Holds capacity for attempts that will name it."""

    reservation_id: Annotated[Id, doc("The new reservation's id, which no budget may have.")]
    node_id: NodeId
    amounts: Annotated[dict[str, Amount], doc("What to hold.")]
    kind: Annotated[ReservationKind, doc("A SOFT reservation yields to other holds.")] = "HARD"
    action_class: Annotated[Id | None, doc("Serve only attempts of this class.")] = None
    ttl_ms: Annotated[Duration | None, doc("How long it lasts. The root's policy by default.")] = None


class CommitAttempt(Command, kw_only=True, tag="commit_attempt"):
    """Asks to hold the most that an attempt can cost. The work may start only once this is granted."""

    attempt_id: AttemptId
    action_id: Annotated[Id, doc("The action, which its retries and speculative branches share.")]
    node_id: NodeId
    executor_id: Annotated[Id, doc("Who does the work. An overrun suspends this id.")]
    token_hash: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{64}\Z"), doc("The SHA-256 of a random token, in hex.")]
    amounts: Annotated[dict[str, AttemptAmount], doc("The most that it can cost, beside any model_call.")] = {}
    model_call: Annotated[ModelCall | None, doc("Adds MONEY, MODEL_TOKENS and MODEL_CALLS to the amounts.")] = None
    reason: Annotated[Id, doc("A protected reserve's purpose here opens that reserve.")] = "EXECUTION"
    reservation_id: Annotated[Id | None, doc("A reservation to draw on first.")] = None
    action_class: Annotated[Id | None, doc("Must match the reservation's, if that has one.")] = None
    retry_of: Annotated[Id | None, doc("The attempt that this one retries.")] = None
    shares: Annotated[
        dict[Id, Amount], Meta(max_length=MAX_SHARES), doc("Weights that split the cost among budgets below node_id.")
    ] = {}
    contingent: Annotated[dict[str, AttemptAmount], doc("What retries might cost. Reported, not held.")] = {}
    timeout_ms: Annotated[Duration | None, doc("How long it may run. The root's policy by default.")] = None
    labels: Annotated[Labels, doc("Copied to its settlement, over its budgets' labels.")] = {}


class ExtendAttempt(Command, kw_only=True, tag="extend_attempt"):
    """Gives a running attempt more time."""

    attempt_id: AttemptId
    attempt_token: Token
    timeout_ms: Annotated[Duration, doc("Counted from now. It never shortens the time left.")]


class FinishAttempt(Command, kw_only=True, tag="finish_attempt"):
    """Ends an attempt's execution, and settles it if the cost is known."""

    attempt_id: AttemptId
    attempt_token: Token
    outcome: Annotated[Outcome, doc("How it ended.")]
    cost: Annotated[Cost | None, doc("Without it, the commitment stays held until a cost or the deadline.")] = None


class AttemptCostObservation(Command, kw_only=True, tag="attempt_cost_observation"):
    """Settles an attempt at its measured cost, and leaves its execution as it is."""

    topics = (OBSERVATIONS,)

    attempt_id: AttemptId
    attempt_token: Token
    actual: Actual
    observed_at: ObservedAt = None
    provider_usage_id: UsageId = None
    payload_hash: PayloadHash = None
    details: Details = {}

    def __post_init__(self) -> None:
        self.actual = listed(self.actual)
        self.observed_at = _checked_time("observed_at", self.observed_at)


class Query(Command, kw_only=True, tag="query"):
    """Asks for a budget's balances and settings."""

    topics = (ATTEMPTS, BUDGETS)

    node_id: NodeId


class Listing(Command, kw_only=True):
    topics = (ATTEMPTS, BUDGETS)

    after: Annotated[str, doc("The `next` of the page before.")] = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE), doc("The most to list. A page may hold fewer.")] = 100


class ListBudgets(Listing, kw_only=True, tag="list_budgets"):
    """Asks for a page of open budgets, in order of id."""

    node_id: Annotated[
        Id | None, doc("List this budget's children. Without it, list the roots in root_id's partition.")
    ] = None
    managed: Annotated[bool, doc("List the root's managed budgets instead, at every depth.")] = False


class ListHolds(Listing, kw_only=True, tag="list_holds"):
    """Asks for a page of the reservations and unfinished attempts of one budget, without its descendants'."""

    node_id: NodeId


AnyCommand = (
    CreateBudget
    | OpenTask
    | UpdateBudget
    | Reallocate
    | CorrectCost
    | Adjust
    | ReinstateExecutor
    | CloseBudget
    | Reserve
    | Release
    | CommitAttempt
    | ExtendAttempt
    | FinishAttempt
    | AttemptCostObservation
    | Query
    | ListBudgets
    | ListHolds
)
