"""A report's rows as a table, as CSV and as JSON. Amounts are exact in all three."""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Final

from earmark_cli.finance.spend import BASES, CALENDAR, Row
from earmark_cli.lines import print_json
from earmark_cli.terminal import safe
from earmark_schemas.money import from_nanos
from earmark_schemas.vocabulary import MONEY

_MONTH: Final = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value. The mark is among them,
# so that taking one mark off always gives the name back.
_NOT_TEXT: Final = re.compile(
    rf"""\s*[-=+@'\uff1d\uff0b\uff0d\uff20].* | [\t\r\n].* | \s*(?:true|false|\#[\w/!?]+)\s*
    | (?=.*\d)(?:[\d\s.,:/%()$€£¥₹+-]|(?<=\d)[et](?=[-+\d])|[ap]m)+
    | [\d\s,/-]*{_MONTH}[\d\s,./-]*\d | \d[\d\s./-]*{_MONTH}""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def print_table(by: list[str], resource: str, rows: list[Row]) -> None:
    from rich.text import Text

    from earmark_cli.columns import aligned

    # Every amount gets as many decimals as the longest needs, so that the points line up.
    places = max(len(_plain(resource, amount).partition(".")[2]) for row in rows for amount in row.amounts)

    def line(names: list[str], unit: str, amounts: list[int]) -> list[str]:
        figures = (from_nanos(amount) if resource == MONEY else amount for amount in (*amounts, sum(amounts)))
        return [*names, unit, *(f"{figure:,.{places}f}" if places else f"{figure:,}" for figure in figures)]

    lines = [[name.upper() for name in _header(by, resource)]]
    for unit, group in groupby(rows, key=lambda row: row.unit):
        totals = [0] * len(BASES)
        for names, _, amounts in group:
            lines.append(line(["(none)" if name is None else name for name in names], unit, amounts))
            totals = [sum(pair) for pair in zip(totals, amounts, strict=True)]
        lines.append(line(["TOTAL", *[""] * (len(by) - 1)], unit, totals))
    for text in aligned([[Text(safe(cell)) for cell in cells] for cells in lines], range(len(by) + 1, len(lines[0]))):
        print(text.plain)


def print_csv(by: list[str], resource: str, rows: list[Row]) -> None:
    for cells in _csv_rows(by, resource, rows):
        line = ",".join(cells)
        sys.stdout.buffer.write((safe(line) if sys.stdout.isatty() else line).encode() + b"\n")


def print_json_lines(by: list[str], resource: str, rows: list[Row]) -> None:
    for names, unit, amounts in rows:
        head = {"by": dict(zip(by, names, strict=True)), "resource": resource}
        figures = dict(zip(BASES, amounts, strict=True), total=sum(amounts))
        print_json({**head, "currency": unit if resource == MONEY else None, **figures})


def text_cell(text: str) -> str:
    """Quotes alone do not stop a spreadsheet from reading a cell as something else. A leading apostrophe does."""
    return '"{}{}"'.format("'" if _NOT_TEXT.fullmatch(text) else "", text.replace('"', '""'))


def _csv_rows(by: list[str], resource: str, rows: list[Row]) -> Iterator[list[str]]:
    yield [text_cell(name) for name in _header(by, resource)]
    for names, unit, amounts in rows:
        cells = [
            "" if name is None else name if column in CALENDAR else text_cell(name)
            for column, name in zip(by, names, strict=True)
        ]
        yield [*cells, text_cell(unit), *(_plain(resource, amount) for amount in (*amounts, sum(amounts)))]


def _header(by: list[str], resource: str) -> list[str]:
    return [*by, "currency" if resource == MONEY else "resource", *BASES, "total"]


def _plain(resource: str, amount: int) -> str:
    return f"{from_nanos(amount):f}" if resource == MONEY else str(amount)
