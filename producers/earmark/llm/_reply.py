"""Finding the final usage in a reply as its bytes go by. A reply that is not understood has none."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from earmark.llm._counts import get

# A blank line. A CR counts alone only once the next byte is known not to be its LF.
_EVENT_END = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BILLED_ITEMS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}


def is_refusal(status: int, headers: Mapping[str, str]) -> bool:
    """Say whether a response means that the provider did no billable work, so that the attempt settles at zero.

    A timeout (408, 499) or a gateway's error (502, 504, 52x) says nothing of what the model did behind it.
    """
    if status == 503:
        # The provider's own "overloaded" is JSON; a gateway that lost its connection answers in text.
        return "json" in header(headers, "content-type")
    return status in (301, 307, 308, 500, 529) or (400 <= status < 499 and status != 408)


def header(headers: Mapping[str, str], name: str) -> str:
    return ",".join(value for key, value in headers.items() if key.lower() == name)


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete reply's account of itself. `payload_hash` is the SHA-256 of `usage` as compact JSON, keys sorted."""

    usage: dict[str, Any]
    provider_usage_id: str | None
    payload_hash: str
    model: str | None
    service_tier: str | None
    tool_calls: dict[str, int]


class ReplyReader:
    """Reads one response body, after any content encoding such as gzip has been undone.

    `feed` and `close` return the bytes to pass on to the caller. They are the bytes that came in, unless `hide_usage`
    is set: then a chat stream's usage-only chunk, which the caller did not ask for, is left out.
    """

    def __init__(self, api: str, headers: Mapping[str, str], *, streamed: bool, hide_usage: bool = False) -> None:
        self._api = api
        content_type = header(headers, "content-type")
        self._streamed = "event-stream" in content_type or (streamed and "json" not in content_type)
        self.hide_usage = hide_usage and self._streamed
        self._request_id = header(headers, "x-request-id") or header(headers, "request-id")
        self._buffer = bytearray()
        self._body: dict[str, Any] = {}
        self._stopped = False
        self._complete = False

    @property
    def reply(self) -> Reply | None:
        """The reply, once its usage is known to be final: at a stream's last event, or after `close`."""
        usage = self._body.get("usage")
        if not self._complete or not isinstance(usage, dict):
            return None
        output = self._body.get("output")
        kinds = [str(get(item, "type")) for item in output] if isinstance(output, list) else []
        return Reply(
            usage=usage,
            provider_usage_id=self._text("id") or self._request_id or None,
            payload_hash=hashlib.sha256(msgspec.json.encode(usage, order="sorted")).hexdigest(),
            model=self._text("model"),
            service_tier=self._text("service_tier"),
            tool_calls=dict(Counter(_BILLED_ITEMS[kind] for kind in kinds if kind in _BILLED_ITEMS)),
        )

    def feed(self, chunk: bytes) -> bytes:
        searched = max(0, len(self._buffer) - 4)
        self._buffer += chunk
        if not self._streamed:
            return chunk
        passed, start = [], 0
        for end in [found.end() for found in _EVENT_END.finditer(self._buffer, searched)]:
            passed.append(self._event(bytes(self._buffer[start:end])))
            start = end
        del self._buffer[:start]
        return b"".join(passed) if self.hide_usage else chunk

    def close(self) -> bytes:
        """Say that no more bytes will come, whether the body ended or broke. Closing again does nothing."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        if self._streamed:
            passed = self._event(rest)
            return passed if self.hide_usage else b""
        if rest:
            self._body = _decode(rest)
            self._complete = self._body.get("status") not in ("queued", "in_progress")
        return b""

    def _event(self, raw: bytes) -> bytes:
        lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
        if self._api == "chat_completions":
            return b"" if self._chat(data) else raw
        event = _decode(data)
        if self._api == "messages":
            self._anthropic(event)
        elif event.get("type") in _TERMINAL_EVENTS and isinstance(event.get("response"), dict):
            self._body, self._complete = event["response"], True
        return raw

    def _chat(self, data: bytes) -> bool:
        """Take in a chunk, and say whether it carries nothing but usage."""
        if data == b"[DONE]":
            self._complete = self._complete or "error" not in self._body
            return False
        chunk = _decode(data)
        self._body |= {key: value for key, value in chunk.items() if value}
        choices = chunk.get("choices")
        if isinstance(choices, list) and any(get(choice, "finish_reason") for choice in choices):
            self._stopped = True
        # Some providers put a running count on every chunk, which is final only at [DONE].
        only_usage = bool(chunk.get("usage")) and not choices and "error" not in chunk
        self._complete = self._complete or (only_usage and self._stopped)
        return only_usage

    def _anthropic(self, event: dict[str, Any]) -> None:
        kind, usage = event.get("type"), event.get("usage")
        if kind == "message_start" and isinstance(event.get("message"), dict):
            self._body = event["message"]
        elif kind == "message_delta" and isinstance(usage, dict) and isinstance(self._body.get("usage"), dict):
            # Each count is a running total, and null where it has not changed.
            self._body["usage"] |= {key: value for key, value in usage.items() if value is not None}
            self._stopped = True
            self._complete = bool(get(event, "delta", "stop_reason"))
        elif kind == "message_stop":
            self._complete = self._stopped

    def _text(self, key: str) -> str | None:
        value = self._body.get(key)
        return value if isinstance(value, str) and value else None


def _decode(data: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
