"""The words that every message shares: resources, states, codes and the stated limits."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, Literal

from msgspec import Meta

MONEY: Final = "MONEY"
MODEL_TOKENS: Final = "MODEL_TOKENS"
MODEL_CALLS: Final = "MODEL_CALLS"
RISK: Final = "RISK"
CONCURRENCY: Final = "CONCURRENCY"
RETRIES: Final = "RETRIES"
DESCENDANTS: Final = "DESCENDANTS"
CONSUMED: Final = frozenset({MONEY, "COST_UNITS", MODEL_TOKENS, MODEL_CALLS, "TOOL_CALLS", "COMPUTE_MS"})
COUNTED: Final = frozenset({CONCURRENCY, RETRIES, DESCENDANTS})
UNOBSERVABLE: Final = COUNTED | {RISK}
BUILT_IN: Final = CONSUMED | UNOBSERVABLE

MAX_AMOUNT: Final = 2**63 - 1
MAX_ATTEMPT_AMOUNT: Final = 10**17
MAX_RECORD_BYTES: Final = 64 * 1024
MAX_ID_BYTES: Final = 512
MAX_DEPTH: Final = 64
MAX_PATH_BYTES: Final = 4 * 1024
MAX_RESOURCES: Final = 32
MAX_SHARES: Final = 64
MAX_LABELS: Final = 16
MAX_LABEL_BYTES: Final = 8 * 1024
MAX_DURATION_MS: Final = 3653 * 86_400_000
MAX_PAGE: Final = 500

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)]
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]
AttemptAmount = Annotated[int, Meta(ge=0, le=MAX_ATTEMPT_AMOUNT)]
Duration = Annotated[int, Meta(ge=0, le=MAX_DURATION_MS)]
Time = Annotated[datetime, Meta(tz=True)]
Labels = Annotated[dict[str, str], Meta(max_length=MAX_LABELS)]
Amounts = dict[str, int]

# A title names the enum in Avro.
Period = Annotated[Literal["HOUR", "DAY", "WEEK", "MONTH"], Meta(title="Period")]
Purpose = Annotated[Literal["VALIDATION", "INTEGRATION", "CONTINGENCY"], Meta(title="Purpose")]
Outcome = Annotated[Literal["SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED"], Meta(title="Outcome")]
Execution = Annotated[Literal["RUNNING", "SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED"], Meta(title="Execution")]
Accounting = Annotated[Literal["OPEN", "PROVISIONALLY_SETTLED", "FINALLY_SETTLED"], Meta(title="Accounting")]
ReservationKind = Annotated[Literal["HARD", "SOFT"], Meta(title="ReservationKind")]
Corrections = Annotated[Literal["NONE", "MANUAL", "AUTOMATIC"], Meta(title="Corrections")]
BudgetState = Annotated[Literal["OPEN", "FROZEN", "CLOSED", "DEADLINE_PASSED"], Meta(title="BudgetState")]
Basis = Annotated[Literal["MEASURED", "CONSERVATIVE"], Meta(title="Basis")]
Held = Annotated[Literal["RESERVED", "PROTECTED", "COMMITTED"], Meta(title="Held")]
Status = Annotated[Literal["RESERVED", "PROTECTED", "COMMITTED", "ACTUAL", "RECLAIMED"], Meta(title="Status")]
Code = Annotated[
    Literal[
        "OK",
        "OBSERVATION_EARLY",
        "OBSERVATION_LATE",
        "OBSERVATION_CONFLICTING",
        "INVALID",
        "UNKNOWN_RESOURCE",
        "ID_CONFLICT",
        "UNKNOWN_BUDGET",
        "UNKNOWN_ATTEMPT",
        "UNKNOWN_RESERVATION",
        "INVALID_TOKEN",
        "NOT_AUTHORISED",
        "ATTEMPT_ENDED",
        "ATTEMPT_NOT_SETTLED",
        "DEADLINE_PASSED",
        "BUDGET_CLOSED",
        "BUDGET_FROZEN",
        "EXECUTOR_INELIGIBLE",
        "RESERVATION_UNAVAILABLE",
        "LIMIT_EXCEEDED",
    ],
    Meta(title="Code"),
]
PERIODS: Final[tuple[Period, ...]] = ("HOUR", "DAY", "WEEK", "MONTH")
PURPOSES: Final[tuple[Purpose, ...]] = ("VALIDATION", "INTEGRATION", "CONTINGENCY")
# The codes that are not refusals.
ACCEPTED: Final = frozenset({"OK", "OBSERVATION_EARLY", "OBSERVATION_LATE", "OBSERVATION_CONFLICTING"})

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND: Final = timedelta(milliseconds=1)


def doc(text: str) -> Meta:
    """Documents a field, for the Avro schemas and the message reference."""
    return Meta(description=text)


def to_millis(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_millis(millis: int) -> datetime:
    return _EPOCH + millis * _MILLISECOND


def task_path(node_id: str) -> str:
    """A budget's id without its run numbers, so that every run of a task reports under one path."""
    first, *rest = node_id.split("//")
    return first + "".join(part.lstrip("0123456789") if part[:1].isdigit() else f"//{part}" for part in rest)
