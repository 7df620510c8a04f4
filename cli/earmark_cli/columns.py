"""Lines up cells. Unlike rich's table it never crops one, so no id or amount is cut short on a narrow terminal."""

from collections.abc import Container, Sequence

from rich.text import Text

GAP = 2


def widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def aligned(rows: Sequence[Sequence[Text]], right: Container[int] = ()) -> list[Text]:
    """A line for each row. `right` has the numbers of the columns that are flush right."""
    sizes = widths(rows)
    lines = []
    for row in rows:
        line = Text()
        for number, cell in enumerate(row):
            padding = " " * (sizes[number] - cell.cell_len)
            line.append(Text.assemble(padding, cell) if number in right else Text.assemble(cell, padding))
            line.append(" " * GAP)
        line.rstrip()
        lines.append(line)
    return lines
