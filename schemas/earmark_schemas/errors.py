"""The base of every error that Earmark raises on purpose."""

import re

from earmark_schemas.vocabulary import MAX_ID_BYTES


class EarmarkError(Exception):
    """Something that the user can act on. The message names the cause and, where there is one, the remedy."""


class Unreadable(EarmarkError):
    """A record or a command is malformed. It still gets a decision if its `id` could be read."""

    def __init__(self, reason: str, command_id: object = None) -> None:
        # Validation quotes a value that it does not know, and a long one might be a misplaced token.
        super().__init__(re.sub(r"(?<=value ')[^']{16,}|(?<=unknown field `)[^`]{25,}", "...", reason)[:500])
        readable = isinstance(command_id, str) and 0 < len(command_id.encode()) <= MAX_ID_BYTES
        self.command_id = str(command_id) if readable else None
