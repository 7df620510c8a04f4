"""Reads a budget file, and refuses one that no ledger could hold, naming the line."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar
from zoneinfo import available_timezones

from earmark import _yaml
from earmark._yaml import Node, suggest
from earmark_cli.amounts import Limit, known_resource, limits_of, read_limit, show_amount, show_limit
from earmark_cli.budget_file.commas import Commas
from earmark_cli.budget_file.facts import SECONDS
from earmark_schemas.errors import EarmarkError
from earmark_schemas.views import Policy, Settings
from earmark_schemas.vocabulary import (
    BUILT_IN,
    MAX_DEPTH,
    MAX_DURATION_MS,
    MAX_ID_BYTES,
    MAX_LABELS,
    MAX_RESOURCES,
    MONEY,
    PURPOSES,
    Amounts,
    Period,
    Purpose,
)

_T = TypeVar("_T", bound=str)
_KEYS: Final = ("limits", "guarantee", "protected", "per_task", "alert_at", "labels", "budgets")
_ROOT_KEYS: Final = ("currency", "zone", "resources", "policy")
_POLICY: Final = {name.removesuffix("_ms"): name for name in Policy.__struct_fields__}
_DURATION: Final = re.compile(r"([0-9]{1,9})\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)")


@dataclass(frozen=True, slots=True)
class Wanted:
    name: str
    place: Node
    settings: Settings
    children: list["Wanted"]


def read(file: Path) -> list[Wanted]:
    """The roots."""
    document = _yaml.load(file)
    top = Commas(file).mend(document).fields(["budgets"]).get("budgets")
    if top is None or not top.mapping():
        raise document.error("there are no budgets in it. List them under `budgets:`, as `earmark init` shows.")
    roots = [_budget(name, node, [], None) for name, node in top.mapping().items()]
    for root in roots:
        _set_aside(root)
    return roots


def _budget(name: str, node: Node, above: list[str], root: dict[str, Any] | None) -> Wanted:
    path = [*above, name]
    if "/" in name or not name.isprintable():
        raise node.error(f"{name!r} cannot be a name: it has a slash or an unseen character. Nest with `budgets:`.")
    if len(path) > MAX_DEPTH or len("/".join(path).encode()) > MAX_ID_BYTES:
        raise node.error(f"a path can have at most {MAX_DEPTH} names and {MAX_ID_BYTES} bytes.")
    given = node.fields((*_KEYS, *_ROOT_KEYS))
    for key in _ROOT_KEYS if above else ():
        if key in given:
            raise given[key].error(f"only a root has `{key}`. Move it up to {above[0]!r}.")
    given = dict.fromkeys((*_KEYS, *_ROOT_KEYS), Node("", node.file, node.line)) | given
    root = root or _root(given)
    currency, custom = root["currency"], root["resources"]
    limits: dict[Period | None, Amounts] = {}
    for limit in _limits(given["limits"], currency, custom):
        limits.setdefault(limit.period, {})[limit.resource] = limit.amount
    protected: dict[Purpose, Amounts] = {}
    for word, sizes in given["protected"].fields([purpose.lower() for purpose in PURPOSES]).items():
        protected[_one_of(PURPOSES, word)] = _amounts(sizes, currency, custom)
    if len(labels := given["labels"].mapping()) > MAX_LABELS:
        raise given["labels"].error(f"a budget can have at most {MAX_LABELS} labels.")
    settings = Settings(
        parent_id="/".join(above) or None,
        managed=True,
        limits=limits.get(None, {}),
        period_limits={period: amounts for period, amounts in limits.items() if period},
        child_limits=_amounts(given["per_task"], currency, custom),
        reserve=_amounts(given["guarantee"], currency, custom),
        protected=protected,
        deadline=None,
        alert_at=sorted({item.parse(_percent) for item in _items(given["alert_at"], ",")}),
        labels={label: text.text() for label, text in labels.items()},
        frozen=False,
        **(root | {"resources": [], "policy": None} if above else root),
    )
    children = [_budget(child, entry, path, root) for child, entry in given["budgets"].mapping().items()]
    return Wanted(name, node, settings, children)


def _root(given: dict[str, Node]) -> dict[str, Any]:
    resources = [name for item in _items(given["resources"], ",") if (name := item.text()).upper() not in BUILT_IN]
    if len(resources) > MAX_RESOURCES:
        raise given["resources"].error(f"a root can have at most {MAX_RESOURCES} resources of its own.")
    policy: dict[str, Any] = {
        _POLICY[key]: node.parse(_corrections if key == "corrections" else _duration)
        for key, node in given["policy"].fields(_POLICY).items()
    }
    return {
        "currency": given["currency"].parse(_currency) if given["currency"].value else "USD",
        "zone": given["zone"].parse(_zone) if given["zone"].value else "UTC",
        "resources": list(dict.fromkeys(resources)),
        "policy": Policy(**policy),
    }


def _items(node: Node, separator: str) -> list[Node]:
    """A list, or one line of values."""
    if isinstance(node.value, str):
        return [Node(text.strip(), node.file, node.line) for text in node.value.split(separator) if text.strip()]
    return node.sequence()


def _entries(node: Node, currency: str, custom: list[str]) -> Iterator[tuple[Limit, Node]]:
    """Amounts by resource, or of money alone."""
    for name, values in (node.value if isinstance(node.value, dict) else {MONEY: node}).items():
        resource = Node(name, values.file, values.line).parse(partial(known_resource, custom=custom))
        if not values.value and values is not node:
            raise values.error(f"{name!r} has no amount. Give one, or remove the line.")
        for item in _items(values, ", "):
            yield item.parse(partial(read_limit, resource, currency=currency)), item


def _limits(node: Node, currency: str, custom: list[str]) -> list[Limit]:
    found: dict[tuple[str, Period | None], Limit] = {}
    for limit, item in _entries(node, currency, custom):
        if (first := found.setdefault((limit.resource, limit.period), limit)) is not limit:
            raise item.error(f"{show_limit(limit, currency)} repeats {show_limit(first, currency)}. Keep one of them.")
    return list(found.values())


def _amounts(node: Node, currency: str, custom: list[str]) -> Amounts:
    limits = _limits(node, currency, custom)
    for limit in limits:
        if limit.period:
            raise node.error(
                f"only `limits` have a period, so write {show_amount(limit.resource, limit.amount, currency)}. "
                "A cap is for a task's whole life, and a reserve refills when its budget's longest period begins."
            )
    return {limit.resource: limit.amount for limit in limits}


def _percent(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,3})\s*%?", text)) or not 1 <= int(found[1]) <= 100:
        raise EarmarkError(f"{text!r} is not a whole percentage from 1 to 100. Write it like 80%.")
    return int(found[1])


def _currency(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", text):
        raise EarmarkError(f"{text!r} is not a currency's three-letter code, such as USD or EUR.")
    return text.upper()


def _zone(text: str) -> str:
    if text.upper() == "UTC":
        return "UTC"
    zones = {zone.casefold(): zone for zone in available_timezones() - {"localtime"}}
    if zone := zones.get(text.casefold().replace(" ", "_")):
        return zone
    raise EarmarkError(f"{text!r} is not an IANA time zone. {suggest(text, zones.values()) or 'One is Europe/Paris.'}")


def _corrections(text: str) -> str:
    return _one_of(("NONE", "MANUAL", "AUTOMATIC"), text)


def _one_of(words: tuple[_T, ...], text: str) -> _T:
    for word in words:
        if word == text.upper():
            return word
    raise EarmarkError(f"{text!r} is not one of {', '.join(words).lower()}.")


def _duration(text: str) -> int:
    found = _DURATION.fullmatch(text.lower())
    if not found or not 0 < (millis := int(found[1]) * SECONDS[found[2][0]] * 1000) <= MAX_DURATION_MS:
        raise EarmarkError(f"{text!r} is not a time from a second to ten years. Write it like 90s, 15m, 24h or 7d.")
    return millis


def _set_aside(budget: Wanted) -> Counter[str]:
    """What its subtree's reserves hold, which must fit its guarantee and each of its limits."""
    settings = budget.settings
    held: Counter[str] = Counter()
    for part in *settings.protected.values(), *map(_set_aside, budget.children):
        held.update(part)
    for resource, size in settings.reserve.items():
        if 0 < size < held[resource]:
            shown = [show_amount(resource, amount, settings.currency) for amount in (size, held[resource])]
            raise budget.place.error(
                f"{budget.name!r} is guaranteed {shown[0]}, but its protected reserves and the reserves below it come "
                f"out of that, and add up to {shown[1]}. Raise the guarantee, or lower those."
            )
        held[resource] = size or held[resource]
    for limit in limits_of(settings):
        if held[limit.resource] > limit.amount:
            raise budget.place.error(
                f"the guarantees and protected reserves in {budget.name!r} add up to "
                f"{show_amount(limit.resource, held[limit.resource], settings.currency)}, which is over its limit of "
                f"{show_limit(limit, settings.currency)}. They count in full against every limit, however short its "
                "period. Lower them, or raise the limit."
            )
    return held
