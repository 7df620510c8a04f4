from decimal import Decimal, localcontext

import pytest

from earmark_schemas.errors import EarmarkError
from earmark_schemas.money import format_money, from_nanos, parse_amount, to_nanos


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,000", "1000"),
        ("1_000", "1000"),
        (" $12.50 ", "12.5"),
        ("-$1,234,567.8", "-1234567.8"),
        ("$-3", "-3"),
        ("+.5", "0.5"),
        ("007", "7"),
        ("3 EUR", "3"),
        ("1E-7", "0.0000001"),
    ],
)
def test_numbers_are_read_as_people_type_them(text, number):
    assert parse_amount("MONEY", text) == to_nanos(Decimal(number))


@pytest.mark.parametrize("text", ["1,5", "1.000,50", "0,500", "1.000.000", "12,34,567"])
def test_an_ambiguous_separator_is_never_guessed(text):
    with pytest.raises(EarmarkError, match="ambiguous"):
        parse_amount("MONEY", text)


@pytest.mark.parametrize("text", ["", "NaN", "inf", "$", "--1", "-$-1", "5k", "1e999999999", "1 000", "9" * 5000])
def test_other_text_is_not_a_number(text):
    with pytest.raises(EarmarkError, match="not a number"):
        parse_amount("MONEY", text)


def test_nanos_round_up_and_ignore_the_callers_decimal_context():
    with localcontext(prec=3):
        assert to_nanos(Decimal("1234.5678901231")) == 1_234_567_890_124
        assert to_nanos(Decimal("1E-999999")) == 1
        assert from_nanos(1_234_567_890_124) == Decimal("1234.567890124")


@pytest.mark.parametrize(
    ("nanos", "currency", "text"),
    [
        (12_500_000_000, "USD", "$12.50"),
        (123_000, "USD", "$0.000123"),
        (-1, "USD", "-$0.000000001"),
        (0, "USD", "$0.00"),
        (3_000_000_000, "EUR", "EUR 3.00"),
        (2**63 - 1, "USD", "$9,223,372,036.854775807"),
    ],
)
def test_money_is_written_exactly_and_reads_back(nanos, currency, text):
    assert format_money(nanos, currency) == text
    assert parse_amount("MONEY", text, currency) == nanos


def test_money_is_in_whole_units_and_other_resources_are_counts():
    assert parse_amount("MONEY", 5) == parse_amount("MONEY", "€5", "EUR") == 5 * 10**9
    assert parse_amount("TOOL_CALLS", "1,000") == parse_amount("TOOL_CALLS", Decimal("1000.0")) == 1000


@pytest.mark.parametrize(
    ("resource", "value", "cause"),
    [
        ("MONEY", 0.1, "Give a string"),
        ("TOOL_CALLS", True, "bool"),
        ("MONEY", "$5", "not in EUR"),
        ("MONEY", "5 usd", "not in EUR"),
        ("MONEY", Decimal("NaN"), "finite"),
        ("MONEY", Decimal("1E+999999"), "too large"),
        ("TOOL_CALLS", 2**63, "too large"),
        ("TOOL_CALLS", "1.5", "whole numbers"),
        ("TOOL_CALLS", "$1", "plain number"),
    ],
)
def test_a_wrong_amount_names_its_cause(resource, value, cause):
    with pytest.raises(EarmarkError, match=cause):
        parse_amount(resource, value, "EUR")
