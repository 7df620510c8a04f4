"""Request sizes, from a CSV file with the columns of Azure's LLM inference traces."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

from earmark_schemas.errors import EarmarkError

SAMPLE: Final = Path(__file__).with_name("sample.csv")
_COLUMNS: Final = ("ContextTokens", "GeneratedTokens")
_MOST_TOKENS: Final = 100_000_000
# A point before exactly three digits may mark thousands, so it is not taken.
_COUNT: Final = re.compile(r"(\d{1,9}|[1-9]\d{0,2}(?:[,_ '\xa0\u202f]\d{3}){1,2})(?:\.(?!000$)0+)?", re.ASCII)


class Request(NamedTuple):
    input_tokens: int
    output_tokens: int


def read_trace(file: Path) -> list[Request]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            requests = list(_requests(file, text))
    except (UnicodeError, csv.Error):
        raise EarmarkError(f"{file} is not CSV text in UTF-8. Save it as that.") from None
    if not requests:
        raise EarmarkError(f"{file} needs the columns {' and '.join(_COLUMNS)}, and at least one request below them.")
    return requests


def _requests(file: Path, lines: Iterator[str]) -> Iterator[Request]:
    names = [_folded(name) for name in _COLUMNS]
    for above, line in enumerate(lines):
        for delimiter in ",;\t|":
            rows = csv.reader(chain([line], lines), delimiter=delimiter, skipinitialspace=True)
            header = [_folded(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if all(name in header for name in names):
                next(rows)
                places = [header.index(name) for name in names]
                for row in filter(lambda cells: "".join(cells).strip(), rows):
                    where = f"{file}, line {above + rows.line_num}"
                    if "".join(row[len(header) :]).strip():
                        raise EarmarkError(f"{where} has more cells than the header. Write numbers without commas.")
                    if _folded(row[0]) in ("total", "totals", "sum", "grandtotal"):
                        raise EarmarkError(f"{where} is a total, not a request. Remove it.")
                    cells = (row[place] if place < len(row) else "" for place in places)
                    yield Request(*(_count(where, *named) for named in zip(_COLUMNS, cells, strict=True)))
                return


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _count(where: str, column: str, cell: str) -> int:
    found = _COUNT.fullmatch(cell.strip())
    count = int(re.sub(r"\D", "", found[1])) if found else -1
    if not 0 <= count <= _MOST_TOKENS:
        raise EarmarkError(f"{where}: {column} is {cell[:40]!r}. Write a whole number of tokens, such as 1200.")
    return count
