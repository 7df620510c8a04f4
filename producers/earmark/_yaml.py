"""The one reader of files that users write. Every scalar stays text, and every complaint names its file and line."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from typing import TypeVar

import yaml

from earmark_schemas.errors import EarmarkError

_T = TypeVar("_T")
_MAX_BYTES = 8 * 2**20
# An anchor can be repeated inside another, so a short file can stand for an endless one.
_MAX_NODES = 1_000_000
_MAX_DEPTH = 200


class FileError(EarmarkError):
    """A file that cannot be used as it is. The message is `file:line: cause`."""


@dataclass(frozen=True, slots=True)
class Node:
    """A value, and where it was written. The value of a key is placed at the key's line."""

    value: "str | list[Node] | dict[str, Node]"
    file: str
    line: int

    def error(self, cause: str) -> FileError:
        return FileError(f"{self.file}:{self.line}: {cause}")

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self._expected("one value")
        return self.value

    def parse(self, convert: Callable[[str], _T]) -> _T:
        """Convert the text, giving this place to any `EarmarkError` that `convert` raises."""
        text = self.text()
        try:
            return convert(text)
        except EarmarkError as error:
            raise self.error(str(error)) from None

    def sequence(self) -> "list[Node]":
        """Return a list's items. Nothing at all is an empty list."""
        if isinstance(self.value, list):
            return self.value
        if self.value:
            raise self._expected("a list")
        return []

    def mapping(self) -> "dict[str, Node]":
        """Return a mapping whose keys are the user's own names, as written. Nothing at all is an empty mapping."""
        if isinstance(self.value, dict):
            return self.value
        if self.value:
            raise self._expected("`name: value` lines")
        return {}

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> "dict[str, Node]":
        """Return a mapping that has only `known` keys, in any letter case, under their spelling in `known`."""
        spellings = {_fold(name): name for name in known}
        found: dict[str, Node] = {}
        for key, node in self.mapping().items():
            name = spellings.get(_fold(key))
            if name is None:
                raise node.error(f"unknown key {key!r}. {suggest(key, known) or 'Use one of: ' + ', '.join(known)}")
            if name in found:
                raise _repeated(key, node, found[name])
            found[name] = node
        for name in required:
            if name not in found:
                raise self.error(f"{name!r} is missing.")
        return found

    def _expected(self, wanted: str) -> FileError:
        found = {list: "a list", dict: "a mapping"}.get(type(self.value)) or repr(self.value)[:80]
        return self.error(f"expected {wanted}, but found {found if self.value != '' else 'nothing'}.")


def suggest(word: str, known: Collection[str]) -> str:
    """Return "Did you mean ...?" for a near miss, or else an empty string."""
    spellings = {_fold(name): name for name in known}
    close = get_close_matches(_fold(word), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else ""


def load(path: str | PathLike[str]) -> Node:
    """Read a YAML or JSON file in UTF-8, or in UTF-16 with a byte order mark."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}.") from None
    return loads(content, str(path))


def loads(content: bytes, file: str) -> Node:
    """Read the bytes of a file, naming it `file` in errors."""
    if len(content) > _MAX_BYTES:
        raise FileError(f"{file}: is larger than the limit of {_MAX_BYTES // 2**20} MiB.")
    try:
        documents = [node for node in yaml.compose_all(content, yaml.BaseLoader) if node.value]
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise FileError(f"{file}:{line}: is not plain UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" {error.context} on line {error.context_mark.line + 1}" if error.context_mark else ""
        remedy = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "\xa0".encode() in content:
            remedy += " The file has no-break spaces, as pasted text often does: retype them as plain spaces."
        raise FileError(f"{file}:{line}: is not valid YAML: {error.problem}{begun}.{remedy}") from None
    except RecursionError:
        raise FileError(f"{file}: is nested more than {_MAX_DEPTH} deep.") from None
    if len(documents) > 1:
        raise FileError(f"{file}:{documents[1].start_mark.line + 1}: a second document begins. Remove the `---`.")
    return _Builder(file).build(documents[0], documents[0], 0) if documents else Node("", file, 1)


class _Builder:
    def __init__(self, file: str) -> None:
        self._file = file
        self._nodes = 0

    def build(self, source: yaml.Node, place: yaml.Node, depth: int) -> Node:
        line = place.start_mark.line + 1
        self._nodes += 1
        if self._nodes > _MAX_NODES or depth > _MAX_DEPTH:
            raise FileError(
                f"{self._file}:{line}: expands to more than {_MAX_NODES:,} values or {_MAX_DEPTH} levels. "
                "Look for an anchor that is used inside itself."
            )
        if isinstance(source, yaml.SequenceNode):
            return Node([self.build(item, item, depth + 1) for item in source.value], self._file, line)
        if isinstance(source, yaml.MappingNode):
            return Node(self._entries(source, depth + 1), self._file, line)
        return Node(source.value.strip(), self._file, line)

    def _entries(self, source: yaml.MappingNode, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for key, value in source.value:
            name, node = self.build(key, key, depth).text(), self.build(value, key, depth)
            if name in entries:
                raise _repeated(name, node, entries[name])
            entries[name] = node
        # `<<: *defaults` fills in the keys that were left out; of several, the first wins.
        if merged := entries.pop("<<", None):
            for defaults in merged.value if isinstance(merged.value, list) else [merged]:
                entries = defaults.mapping() | entries
        return entries


def _repeated(key: str, second: Node, first: Node) -> FileError:
    return second.error(f"{key!r} was already given on line {first.line}. Keep one of them.")


def _fold(key: str) -> str:
    return key.casefold().replace("-", "_").replace(" ", "_")
