"""A settlement, a correction or an adjustment as one flat row."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from typing import Final, Literal

import msgspec

from earmark_schemas.events import (
    AttemptCostCorrected,
    AttemptCostSettled,
    AttemptCostSettledConservatively,
    BudgetAdjusted,
    Settlement,
)
from earmark_schemas.money import from_nanos
from earmark_schemas.vocabulary import MODEL_CALLS, MODEL_TOKENS, MONEY, Basis, Execution, task_path

Kind = Literal["SETTLEMENT", "CORRECTION", "ADJUSTMENT"]
_json: Final = msgspec.json.Encoder(order="deterministic").encode


@dataclass(slots=True, kw_only=True)
class SettlementRow:
    """Upsert it by `id`. Amounts are signed, so that a column's sum is the ledger's actual."""

    id: str
    kind: Kind
    basis: Basis
    at: datetime
    booked_at: datetime
    root_id: str
    node_id: str
    task_path: str
    attempt_id: str | None = None
    action_id: str | None = None
    executor_id: str | None = None
    reason: str | None = None
    execution: Execution | None = None
    retry_of: str | None = None
    provider: str | None
    model: str | None
    provider_usage_id: str | None = None
    currency: str
    money: Decimal
    money_nanos: int
    reclaimed_nanos: int = 0
    model_tokens: int
    model_calls: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_reasoning_tokens: int | None = None
    actor: str | None = None
    note: str | None = None
    ancestor_path: list[str]
    actual: dict[str, int]
    details: dict[str, int] = field(default_factory=dict)
    labels: dict[str, str]
    event: Settlement = field(repr=False, compare=False)

    def as_dict(self) -> dict[str, str | int | None]:
        """Every column as text, an integer or null, which any database takes. Lists and maps are JSON."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        columns["money"] = f"{self.money:f}"
        for name in "at", "booked_at":
            columns[name] = columns[name].isoformat(timespec="milliseconds")
        for name in "ancestor_path", "actual", "details", "labels":
            columns[name] = _json(columns[name]).decode()
        return columns


_COLUMNS: Final = [column.name for column in fields(SettlementRow) if column.name != "event"]


def row_of(event: Settlement) -> SettlementRow:
    actual, nanos = event.actual, event.actual.get(MONEY, 0)
    row = SettlementRow(
        id=event.id,
        kind="SETTLEMENT",
        basis="CONSERVATIVE" if isinstance(event, AttemptCostSettledConservatively) else "MEASURED",
        at=event.at,
        booked_at=event.at,
        root_id=event.root_id,
        node_id=event.node_id,
        task_path=task_path(event.node_id),
        provider=event.labels.get("provider"),
        model=event.labels.get("model"),
        currency=event.currency,
        money=from_nanos(nanos),
        money_nanos=nanos,
        model_tokens=actual.get(MODEL_TOKENS, 0),
        model_calls=actual.get(MODEL_CALLS, 0),
        ancestor_path=event.ancestor_path,
        actual=actual,
        labels=event.labels,
        event=event,
    )
    if isinstance(event, AttemptCostSettled | AttemptCostSettledConservatively):
        row.reclaimed_nanos = event.reclaimed.get(MONEY, 0)
    else:
        row.kind, row.booked_at, row.actor, row.note = "ADJUSTMENT", event.booked_at, event.actor, event.note
    if isinstance(event, AttemptCostCorrected):
        row.kind, row.basis = "CORRECTION", event.basis
    if not isinstance(event, BudgetAdjusted):
        row.attempt_id, row.action_id, row.executor_id = event.attempt_id, event.action_id, event.executor_id
        row.reason, row.execution, row.retry_of = event.reason, event.execution, event.retry_of
        row.provider_usage_id, row.details = event.provider_usage_id, event.details
        if details := event.details:
            row.input_tokens, row.output_tokens = details.get("input_tokens", 0), details.get("output_tokens", 0)
            row.cache_read_tokens = details.get("cache_read_tokens", 0)
            row.cache_write_tokens = details.get("cache_write_tokens", 0)
            row.output_reasoning_tokens = details.get("output_reasoning_tokens", 0)
    return row
