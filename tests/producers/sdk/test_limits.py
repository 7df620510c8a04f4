from decimal import Decimal

import pytest

from earmark import EarmarkError
from earmark._limits import parse_limit, parse_limits

DOLLAR = 10**9


@pytest.mark.parametrize(
    ("resource", "value", "expected"),
    [
        ("MONEY", "$500", (None, 500 * DOLLAR)),
        ("MONEY", "$60,000/month", ("MONTH", 60_000 * DOLLAR)),
        ("MONEY", " 0.5 USD / Hour ", ("HOUR", DOLLAR // 2)),
        ("MONEY", Decimal("0.25"), (None, DOLLAR // 4)),
        ("MODEL_TOKENS", "1_000_000 per day", ("DAY", 1_000_000)),
        ("TOOL_CALLS", 0, (None, 0)),
    ],
)
def test_a_limit_is_read_as_people_write_it(resource, value, expected):
    assert parse_limit(resource, value, "USD") == expected


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("$5/year", "not a period"),
        ("$5/", "not a period"),
        ("$5/day/day", "not a period"),
        ("/day", "not a number"),
        ("-$5", "negative"),
        ("€5/day", "not in USD"),
        (5.0, "must be exact"),
        (None, "must be exact"),
        ({"money": 1}, "must be exact"),
    ],
)
def test_a_doubtful_limit_is_refused(value, complaint):
    with pytest.raises(EarmarkError, match=complaint):
        parse_limit("MONEY", value, "USD")


def test_one_resource_takes_a_limit_for_each_period():
    assert parse_limits({"money": ["$1", "$2/day"], "PAGES": "3/day"}, "USD") == (
        {"MONEY": DOLLAR},
        {"DAY": {"MONEY": 2 * DOLLAR, "PAGES": 3}},
    )
    with pytest.raises(EarmarkError, match="two limits for one day"):
        parse_limits(["$1/day", "$2/day"], "USD")
