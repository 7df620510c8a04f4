"""What the ledger stores: MessagePack arrays, so a field may only be added at the end, with a default.

Times are milliseconds since 1970, and 0 is none. A key is a letter for the kind of row, the root, and an id.
"""

from typing import Final

from msgspec import Struct

from earmark_schemas.commands import CommitAttempt, Cost
from earmark_schemas.decisions import Shortfall
from earmark_schemas.events import Cause
from earmark_schemas.views import Policy
from earmark_schemas.vocabulary import MAX_AMOUNT, Accounting, Amounts, Code, Execution, Period, Purpose

# Kinds of row. Budgets and reservations share their ids, as `release` takes either.
HOLDER: Final = "b"
ATTEMPT: Final = "a"
RECEIPT: Final = "o"
SUSPENSION: Final = "x"
RUNS: Final = "r"
KINDS: Final = HOLDER + ATTEMPT + RECEIPT + SUSPENSION + RUNS

FREE: Final = 99  # Steps up to a draw on free capacity: past the root of the deepest tree.
NAMED: Final = -1  # The pool of a draw on the reservation that an attempt named.
LIFETIME: Final = -1  # In place of an index into PERIODS.


def key_of(kind: str, root_id: str, name: str) -> str:
    return f"{kind}{len(root_id)}:{root_id}{name}"


def split_key(key: str) -> tuple[str, str]:
    """The root's id and the row's own."""
    length, _, rest = key[1:].partition(":")
    return rest[: int(length)], rest[int(length) :]


class Record(Struct, array_like=True, gc=False):
    pass


class Balance(Record):
    """One resource over a subtree. What is used, and is not actual, reserved or protected, is committed."""

    used: int = 0
    actual: int = 0
    reclaimed: int = 0
    ceiling: int = MAX_AMOUNT  # The most that `used` may be raised to, all limits considered.
    opening: tuple[int, ...] = (0, 0, 0, 0)  # The actual when each period began.
    reserved: int = 0
    alarm: int = MAX_AMOUNT  # The actual at which the next threshold is crossed.
    protected: int = 0
    soft: int = 0  # The part of `reserved` that would yield.
    contingent: int = 0
    fired: tuple[tuple[int, int], ...] = ()  # The period and percent of each threshold crossed.
    refunded: bool = False  # So that it shows as once used, even if every figure is back at zero.


class Draw(Record):
    """Capacity taken from the pool with this number in the budget so many steps `up` from its holder."""

    up: int
    pool: int
    amount: int


class Fund(Record):
    """One resource in a pool. Its draws add up to its size, and the first `spent` of them are spent."""

    unused: int = 0
    spent: int = 0
    draws: list[Draw] = []


class Pool(Record):
    """A delegation, reservation or protected reserve. An ended one stays, to pass on what comes back to it."""

    purpose: Purpose | None = None
    soft: bool = False
    ended: bool = False
    funds: dict[str, Fund] = {}
    number: int = 0  # Among its budget's.


class Row(Record):
    due: int = 0  # When its one timer fires.
    urgent: bool = False  # Whether that must wait until every input has been read so far.


class RootInfo(Record):
    currency: str
    zone: str
    resources: list[str]
    policy: Policy
    events: int = 0
    suspended: int = 0
    revision: int = 0  # Rises when labels change anywhere in the tree.


class Budget(Row, kw_only=True, tag=0):
    parent_id: str | None
    depth: int
    managed: bool
    digest: bytes  # Of the command that made it.
    root: RootInfo | None = None
    opened_by: str = ""  # The id of the open_task that made it.
    limits: Amounts = {}
    period_limits: dict[Period, Amounts] = {}
    child_limits: Amounts = {}
    alert_at: list[int] = []
    labels: dict[str, str] = {}
    deadline: int = 0
    frozen: bool = False
    closed: Cause | None = None
    sweep: str | None = None  # While it closes: the last member that was ended.
    balances: dict[str, Balance] = {}
    pools: list[Pool] = []
    rolled_at: int = 0  # The start of the hour for which `opening` is right.
    active_at: int = 0
    renew_at: int = 0
    children: int = 0  # Open ones.
    managed_below: int = 0  # Open managed descendants.
    references: int = 0  # Stored rows that name it.
    renewed: dict[str, int] = {}  # When each resource was last drawn again, even if its period limit has gone.


class Reservation(Row, kw_only=True, tag=1):
    path: list[str]
    digest: bytes
    action_class: str | None
    made_at: int
    serial: int  # Orders a root's reservations by age.
    pool: Pool
    references: int = 0


class Part(Record):
    """What an attempt holds, and then is charged, at one budget. A resource with no draws is all free capacity."""

    node_id: str
    committed: Amounts
    draws: dict[str, list[Draw]]
    weight: int = 1
    actual: Amounts = {}


class Seen(Record):
    """An observation that has been answered."""

    actual: Amounts
    provider_usage_id: str | None
    payload_hash: str | None
    code: Code


class Attempt(Row, kw_only=True, tag=2):
    command: CommitAttempt  # Its id is not kept.
    parts: list[Part]  # Its own budget's first, then one for each share.
    max_tokens: int | None
    granted_at: int
    execution: Execution = "RUNNING"
    accounting: Accounting = "OPEN"
    settled_at: int = 0
    conservative: bool = False
    corrected: bool = False
    seen: list[Seen] = []


class Early(Record):
    token_hash: str
    cost: Cost
    until: int


class Refused(Record):
    command: CommitAttempt
    code: Code
    message: str
    shortfall: Shortfall | None
    until: int


class Unstarted(Row, tag=3):
    """What is remembered for a while about an attempt id that was never granted."""

    refused: Refused | None = None
    abandoned: dict[str, int] = {}  # Token hashes, and until when.
    early: list[Early] = []


class Receipt(Row, kw_only=True, tag=4):
    """An operator's command that was carried out."""

    digest: bytes


class Suspension(Row, tag=5):
    pass


class Runs(Row, kw_only=True, tag=6):
    """The number of the latest run of a task whose path has been used more than once."""

    latest: int


AnyRow = Budget | Reservation | Attempt | Unstarted | Receipt | Suspension | Runs
