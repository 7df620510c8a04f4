"""Each API's usage object as counts by class. Input includes the cache, and output includes reasoning."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal

from earmark.llm._card import INPUT, OUTPUT
from earmark.llm._errors import UnreadableUsage

Api = Literal["chat_completions", "responses", "embeddings", "messages", "generate_content"]
Counts = dict[str, int]

PROVIDERS = {
    "chat_completions": "openai",
    "responses": "openai",
    "embeddings": "openai",
    "messages": "anthropic",
    "generate_content": "google",
}
_MODALITIES = {"TEXT": "text", "AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}


def count(api: str, usage: object) -> Counts:
    """Return the counts of one usage object, without those that are zero."""
    return {name: number for name, number in _READERS[api](usage).items() if number}


def get(source: object, *path: str) -> Any:
    """Follow a path through dicts or an SDK's objects, giving None where it ends early."""
    for key in path:
        if source is None:
            break
        source = source.get(key) if isinstance(source, dict | Mapping) else getattr(source, key, None)
    return source


def get_gemini(source: object, key: str) -> Any:
    """Gemini's fields are camelCase on the wire, and snake_case in its SDK."""
    found = get(source, key)
    found = get(source, _snake_case(key)) if found is None else found
    return getattr(found, "value", found)


def entries(found: object, name: str) -> list[Any]:
    if found is not None and not isinstance(found, list):
        raise UnreadableUsage(f"The usage object's {name!r} is not a list.")
    return found or []


def _number(source: object, *path: str, required: bool = False) -> int:
    return _checked(get(source, *path), path[-1], required)


def _checked(found: object, name: str, required: bool = False) -> int:
    if found is None:
        if required:
            raise UnreadableUsage(
                f"The usage object has no {name!r}. Pass the reply's usage, not the whole reply, and name its own API."
            )
        return 0
    if type(found) is not int or found < 0:
        raise UnreadableUsage(f"The usage object's {name!r} is {found!r:.40}, which is not a count.")
    return found


def _openai(usage: object, inward: str, outward: str) -> Counts:
    input_tokens = _number(usage, inward, required=True)
    inputs, outputs = get(usage, f"{inward}_details"), get(usage, f"{outward}_details")
    writes = get(inputs, "cache_write_tokens_details")
    if get(usage, "cache_read_input_tokens") is not None and inward == INPUT:
        raise UnreadableUsage("This is Anthropic's usage object, which counts input differently. Use api='messages'.")
    return {
        INPUT: input_tokens,
        # Some compatible providers bill reasoning that shows only in the total.
        OUTPUT: max(_number(usage, outward, required=True), _number(usage, "total_tokens") - input_tokens),
        "cache_read_tokens": _number(inputs, "cached_tokens"),
        "cache_write_tokens": _number(inputs, "cache_write_tokens"),
        "cache_write_30m_tokens": _number(writes, "ttl_30m_tokens"),
        "cache_write_12h_tokens": _number(writes, "ttl_12h_tokens"),
        "input_audio_tokens": _number(inputs, "audio_tokens"),
        "output_audio_tokens": _number(outputs, "audio_tokens"),
        "output_reasoning_tokens": _number(outputs, "reasoning_tokens"),
    }


def _anthropic(usage: object) -> Counts:
    if get(usage, "input_tokens_details") is not None:
        raise UnreadableUsage("This is OpenAI's usage object, which counts input differently. Use api='responses'.")
    short = _number(usage, "cache_creation", "ephemeral_5m_input_tokens")
    long = _number(usage, "cache_creation", "ephemeral_1h_input_tokens")
    written = max(_number(usage, "cache_creation_input_tokens"), short + long)
    read = _number(usage, "cache_read_input_tokens")
    return {
        INPUT: _number(usage, "input_tokens", required=True) + written + read,
        OUTPUT: _number(usage, "output_tokens", required=True),
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_5m_tokens": short,
        "cache_write_1h_tokens": long,
        "output_reasoning_tokens": _number(usage, "output_tokens_details", "thinking_tokens"),
        "web_searches": _number(usage, "server_tool_use", "web_search_requests"),
    }


def _gemini(usage: object) -> Counts:
    def number(key: str, required: bool = False) -> int:
        return _checked(get_gemini(usage, key), key, required)

    tools, thoughts, answer = map(number, ("toolUsePromptTokenCount", "thoughtsTokenCount", "candidatesTokenCount"))
    counts = {
        INPUT: number("promptTokenCount", required=not (tools or thoughts or answer)) + tools,
        OUTPUT: answer + thoughts,
        "cache_read_tokens": number("cachedContentTokenCount"),
        "input_tool_tokens": tools,
        "output_reasoning_tokens": thoughts,
    }
    for key, classes in (
        ("promptTokensDetails", ["input_{}_tokens"]),
        ("toolUsePromptTokensDetails", ["input_{}_tokens", "input_{}_tool_tokens"]),
        ("cacheTokensDetails", ["cache_{}_read_tokens"]),
        ("candidatesTokensDetails", ["output_{}_tokens"]),
    ):
        for entry in entries(get_gemini(usage, key), key):
            if modality := _MODALITIES.get(get_gemini(entry, "modality")):
                for pattern in classes:
                    name = pattern.format(modality)
                    counts[name] = counts.get(name, 0) + _checked(get_gemini(entry, "tokenCount"), key)
    return counts


@cache
def _snake_case(key: str) -> str:
    return re.sub("([A-Z])", r"_\1", key).lower()


_READERS: dict[str, Callable[[object], Counts]] = {
    "chat_completions": lambda usage: _openai(usage, "prompt_tokens", "completion_tokens"),
    "responses": lambda usage: _openai(usage, INPUT, OUTPUT),
    "embeddings": lambda usage: {INPUT: _number(usage, "prompt_tokens", required=True)},
    "messages": _anthropic,
    "generate_content": _gemini,
}
