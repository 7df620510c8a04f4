"""The base of every error that Earmark raises on purpose."""

import re

from earmark_schemas.vocabulary import MAX_ID_BYTES

# Where validation quotes what it was given, which might be a misplaced token.
_QUOTED = re.compile(r"(Invalid (?:enum )?value |unknown field )(.*?)((?: - at `[^`]*`(?: in `[^`]*`)?)?)\Z", re.DOTALL)
_PLAIN_WORD = re.compile(r"['`]([a-z_]{1,26}|[A-Z_]{1,15}|[A-Z][a-z]{1,14})['`]")


def _redacted(quoted: re.Match[str]) -> str:
    return quoted[0] if _PLAIN_WORD.fullmatch(quoted[2]) else f"{quoted[1]}...{quoted[3]}"


class EarmarkError(Exception):
    """Something that the user can act on. The message names the cause and, where there is one, the remedy."""


class Unreadable(EarmarkError):
    """A record or a command is malformed. It still gets a decision if its `id` could be read."""

    def __init__(self, reason: str, command_id: object = None) -> None:
        super().__init__(_QUOTED.sub(_redacted, reason)[:500])
        # A lone surrogate could not be written in a decision.
        encoded = command_id.encode(errors="replace") if isinstance(command_id, str) else b""
        readable = 0 < len(encoded) <= MAX_ID_BYTES and encoded.decode() == command_id
        self.command_id = str(command_id) if readable else None
