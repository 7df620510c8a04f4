"""A subscriber group on an embedded ledger: one live member, whose positions are a file in the folder."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Final

import msgspec

from earmark._member import Item, Member, Position
from earmark_reducer.local import LocalReader, exists, own
from earmark_schemas.codec import Codec
from earmark_schemas.errors import EarmarkError
from earmark_schemas.topics import SETTLEMENTS

_PAGE: Final = 2000
_POLL_SECONDS: Final = 0.05
_OWNER_WAIT_SECONDS: Final = 2.0


class FolderMember(Member):
    def __init__(self, folder: Path, group: str, from_start: bool, until_end: bool) -> None:
        super().__init__(Codec())
        self._folder, self._until_end = folder, until_end
        self._file = folder / "subscribers" / f"{group}.json"
        with ExitStack() as held:
            # A subscriber that follows may start before the ledger's first writer.
            self._reader = LocalReader(folder) if until_end or exists(folder) else None
            held.callback(lambda: self._reader.close() if self._reader else None)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            rule = "a group on a file: ledger has one live member. Stop that one, or name another group"
            what = f"The subscriber group {group!r} in {folder}"
            self._lock = own(self._file.with_suffix(".owner"), held, what, rule, _OWNER_WAIT_SECONDS)
            if self._reader:
                self._reader.refresh()
            self._ends = {topic: self._reader.end(topic) if self._reader else 0 for topic in SETTLEMENTS}
            self._saved = self._load()
            for topic, end in self._ends.items():
                last = self._saved.get(topic, 0 if from_start else end)
                if last > end:
                    raise EarmarkError(
                        f"{what} has handled {last} records of {topic}, but the ledger has {end}, so it was replaced. "
                        f"Delete {self._file} to read it from the start."
                    )
                self.handled[topic, 0] = Position(last, last)
            self._save()
            self._held = held.pop_all()

    def fill(self) -> None:
        self._save()
        if self.waiting:
            return
        if self._reader is None and exists(self._folder):
            self._reader = LocalReader(self._folder)
        if self._reader:
            self._reader.refresh()
            for place, (last, _) in self.handled.items():
                limit = min(_PAGE, self._ends[place[0]] - last) if self._until_end else _PAGE
                found = self._reader.records(place[0], last, limit)
                self.waiting.extend(Item(place, Position(number, number), value) for number, value in found)
        if not self.waiting:
            self.finished = self._until_end
            time.sleep(0 if self.finished else _POLL_SECONDS)

    def close(self) -> None:
        with self._held:
            self._save()

    def disown(self) -> None:
        self._lock.close()

    def _load(self) -> dict[str, int]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, int]) if self._file.exists() else {}
        except msgspec.DecodeError:
            raise EarmarkError(f"{self._file} is damaged. Delete it, and the group starts again.") from None

    def _save(self) -> None:
        positions = {topic: position.offset for (topic, _), position in self.handled.items()}
        if positions != self._saved:
            with (draft := self._file.with_suffix(".draft")).open("wb") as file:
                file.write(msgspec.json.encode(positions))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
            self._saved = positions
