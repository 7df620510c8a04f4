"""Between `[ ]` or `{ }`, YAML ends a value at any comma, so `[$60,000/month]` arrives as `$60` and `000/month`."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import replace
from pathlib import Path

from earmark._yaml import Node


class Commas:
    """Puts such amounts together again. Only the file's text shows that no space followed the comma."""

    def __init__(self, file: Path) -> None:
        content = file.read_bytes()
        self._lines = content.decode("utf-16" if content[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8").splitlines()

    def mend(self, node: Node) -> Node:
        if isinstance(node.value, list):
            return replace(node, value=self._mend_list(node.value))
        if isinstance(node.value, str):
            return node
        entries: dict[str, Node] = {}
        last = None
        for key, value in node.value.items():
            if last is not None and value.value == "" and self._was_cut(entries[last], key):
                entries[last] = replace(entries[last], value=f"{entries[last].value},{key}")
            else:
                # Percentages have no thousands, and `[50,80,100]` is three of them.
                entries[last := key] = value if re.fullmatch("(?i)alert.at", key) else self.mend(value)
        return replace(node, value=entries)

    def _mend_list(self, pieces: list[Node]) -> list[Node]:
        items: list[Node] = []
        for piece in pieces:
            if not (items and isinstance(piece.value, str) and self._was_cut(items[-1], piece.value)):
                items.append(piece)
                continue
            whole = f"{items[-1].value},{piece.value}"
            if re.match(r"\d+,[1-9]\d\d(?!,\d)", whole):
                raise piece.error(
                    f"{whole!r} is ambiguous between [ ], where a comma also separates values. "
                    "Put a space after the comma for two values, or quotes around one."
                )
            items[-1] = replace(items[-1], value=whole)
        return items

    def _was_cut(self, before: Node, after: str) -> bool:
        both = f"{before.value},{after}"
        numbers = isinstance(before.value, str) and before.value[-1:].isdigit() and after[:1].isdigit()
        return numbers and both in self._lines[before.line - 1]
