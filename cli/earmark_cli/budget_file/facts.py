"""A budget's settings as a flat mapping, so that the file, the live tree and the ledger's events compare alike."""

from typing import Any, Final, Literal, NamedTuple

import msgspec

from earmark_cli.amounts import Limit, limits_of, show_amount, show_limit, unit
from earmark_schemas.views import Settings

Section = Literal["limits", "guarantee", "protected", "per_task", "alert_at", "labels", "policy", "resources"]
SECONDS: Final = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


class Key(NamedTuple):
    section: Section
    name: str = ""  # A resource, a label or a field of the policy.
    within: Any = None  # A limit's period, or a protected reserve's purpose.

    @property
    def is_reserve(self) -> bool:
        return self.section in ("guarantee", "protected")


# What is not set is absent. The file has no say in a freeze or a deadline, so neither is here.
Facts = dict[Key, Any]


def facts_of(settings: Settings) -> Facts:
    facts: Facts = {Key("limits", limit.resource, limit.period): limit.amount for limit in limits_of(settings)}
    facts |= {Key("guarantee", name): size for name, size in settings.reserve.items() if size}
    for purpose, sizes in settings.protected.items():
        facts |= {Key("protected", name, purpose): size for name, size in sizes.items() if size}
    facts |= {Key("per_task", name): cap for name, cap in settings.child_limits.items()}
    facts |= {Key("alert_at"): settings.alert_at} if settings.alert_at else {}
    facts |= {Key("labels", name): text for name, text in settings.labels.items()}
    facts |= {Key("resources", name): True for name in settings.resources}
    policy = msgspec.structs.asdict(settings.policy) if settings.policy else {}
    return facts | {Key("policy", name): value for name, value in policy.items()}


def differing(old: Facts, new: Facts) -> list[Key]:
    return [key for key in new | old if old.get(key) != new.get(key)]


def show_key(key: Key) -> str:
    """In the file's own words."""
    if key.section == "protected":
        return f"protected {key.within.lower()}"
    if key.section == "policy":
        return f"policy {key.name.removesuffix('_ms')}"
    return {"limits": "limit", "labels": f"label {key.name}", "resources": "resource"}.get(key.section, key.section)


def show_value(key: Key, value: Any, currency: str) -> str:
    if value is None:
        return "none"
    if key.section == "limits":
        return show_limit(Limit(key.name, key.within, value), currency)
    if key.section == "alert_at":
        return ", ".join(f"{percent}%" for percent in value)
    if key.section == "policy":
        return value.lower() if isinstance(value, str) else _show_duration(value)
    if key.section == "resources":
        return unit(key.name)
    return str(value) if key.section == "labels" else show_amount(key.name, value, currency)


def _show_duration(millis: int) -> str:
    whole = (f"{millis // (size * 1000)}{mark}" for mark, size in SECONDS.items() if not millis % (size * 1000))
    return next(whole, f"{millis}ms")
