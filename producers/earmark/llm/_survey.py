"""What in a request can be billed. Only known endpoints, fields and tools pass: providers keep adding billable ones."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from earmark.llm._counts import Api, get
from earmark.llm._errors import UnboundedRequest

_ENDPOINTS: dict[str, Api] = {
    "/chat/completions": "chat_completions",
    "/responses": "responses",
    "/embeddings": "embeddings",
    "/v1/messages": "messages",
}
_FREE_POSTS = ("/messages/count_tokens", "/responses/input_tokens", "/moderations", "/cancel", "/oauth/token")

_OPENAI = (
    "model metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention "
    "safety_identifier service_tier store stream stream_options temperature tool_choice tools top_logprobs top_p user "
)
_FIELD_NAMES = {
    "chat_completions": _OPENAI + "messages audio frequency_penalty function_call functions logit_bias logprobs "
    "max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning_effort response_format seed "
    "stop verbosity",
    "responses": _OPENAI + "access_programs conversation image include input instructions max_output_tokens "
    "max_tool_calls previous_response_id reasoning storage_routing text truncation",
    "embeddings": "model input dimensions encoding_format user",
    "messages": "model max_tokens messages billing_policy cache_control context_management diagnostics "
    "fallback_credit_token inference_geo metadata output_config output_format resumption server_timeout_minutes "
    "service_tier speed stop_sequences stream system temperature thinking thread tool_choice tools top_k top_p",
}
_FIELDS = {api: frozenset(names.split()) for api, names in _FIELD_NAMES.items()}

_MANY_PASSES = "lets the provider run the model any number of times"
_UNBOUNDED_FIELDS = {
    "background": "returns before the cost is known",
    "background_options": "returns before the cost is known",
    "prompt": "names a stored prompt, which may bring tools of its own",
    "container": "is billed by time",
    "fallbacks": "runs other models, with caps of their own",
} | dict.fromkeys(
    ("web_search_options", "mcp_servers", "multi_agent", "compaction", "context_management"), _MANY_PASSES
)

# Content whose tokens are all in the request's bytes.
_TEXT_NAMES = (
    "text input_text output_text refusal message function_call function_call_output custom_tool_call "
    "custom_tool_call_output local_shell_call local_shell_call_output shell_call shell_call_output apply_patch_call "
    "apply_patch_call_output reasoning_text tool_use tool_result thinking redacted_thinking search_result"
)
_TEXT = frozenset(_TEXT_NAMES.split())
_STARTS_SERVER_WORK = ("compaction_trigger", "container_upload", "mcp_approval_response")

# The provider describes its own client-side tools to the model in text that the request does not carry.
_BUILT_IN_TOOL = re.compile(r"(bash|text_editor|memory)_\d+|local_shell|apply_patch")
_BUILT_IN_TOOL_TOKENS = 2048
_SCREEN_TOOL = re.compile(r"computer(_use_preview|_\d+)?|(computer|browser)_toolset_\d+")


def api_of(method: str, path: str) -> Api | None:
    """Name the API that an HTTP request calls, or None if it is free. Anything else has no known maximum."""
    path = path.rstrip("/")
    if method.upper() != "POST" or path.endswith(_FREE_POSTS):
        return None
    for ending, api in _ENDPOINTS.items():
        if path.endswith(ending):
            return api
    raise unbounded(f"POST {path} is not a chat, responses, embeddings or messages call", "Use one of those")


def unbounded(cause: str, remedy: str = "Remove it") -> UnboundedRequest:
    return UnboundedRequest(
        f"This request has no enforceable maximum cost: {cause}. {remedy}, or make the call with an unguarded client "
        "inside `task.attempt(name, money=...)`."
    )


@dataclass(slots=True)
class Survey:
    unseen_input: str | None = None
    """The first thing found whose tokens cannot be told from its bytes: media, or state that the provider holds."""
    tool_tokens: int = 0
    audio_input: bool = False


def survey(api: str, body: dict[str, Any], allowed: Collection[str]) -> Survey:
    """Look through a request, and refuse it if a single pass of the model does not bound its cost."""
    found = Survey()
    for name in sorted(body.keys() - _FIELDS[api]):
        if body[name] is None or body[name] is False:
            continue
        if name in _UNBOUNDED_FIELDS:
            if body[name] != [] and get(body[name], "enabled") is not False:
                raise unbounded(f"`{name}` {_UNBOUNDED_FIELDS[name]}")
        elif name not in allowed:
            raise unbounded(f"Earmark does not know what `{name}` costs", "Name it in `allow_fields` if it is free")
    if api == "embeddings":
        return found
    if get(body, "reasoning", "mode") not in (None, "standard") or get(body, "reasoning", "experimental"):
        raise unbounded(f"this `reasoning` mode {_MANY_PASSES}", "Use the standard mode")
    for edit in _listed(get(body, "context_management", "edits")):
        if not str(get(edit, "type")).startswith("clear_"):
            raise unbounded(f"the context edit {get(edit, 'type')!r} {_MANY_PASSES}")
    for name in ("previous_response_id", "conversation", "thread"):
        if body.get(name) and get(body[name], "type") != "create":
            found.unseen_input = f"`{name}`"
    _tools(body.get("tools"), found)
    for name in ("system", "instructions", "messages", "input"):
        _content(body.get(name), found)
    return found


def _tools(tools: object, found: Survey) -> None:
    for tool in _listed(tools):
        kind = str(get(tool, "type") or "custom")
        if kind == "namespace":
            _tools(get(tool, "tools"), found)
        elif _BUILT_IN_TOOL.fullmatch(kind) or (kind == "shell" and get(tool, "environment", "type") == "local"):
            found.tool_tokens += _BUILT_IN_TOOL_TOKENS
        elif _SCREEN_TOOL.fullmatch(kind):
            found.unseen_input = f"the tool {kind!r}"
        elif kind not in ("function", "custom") and (kind, get(tool, "execution")) != ("tool_search", "client"):
            raise unbounded(
                f"the tool {kind!r} runs at the provider, which bills all that it reads", "Run the tool yourself"
            )


def _content(content: object, found: Survey) -> None:
    for part in _listed(content):
        if not isinstance(part, dict):
            continue
        kind = str(part.get("type") or ("message" if "role" in part else "item_reference"))
        if kind in _STARTS_SERVER_WORK:
            raise unbounded(f"the input item {kind!r} {_MANY_PASSES}")
        if kind == "input_audio" or part.get("audio"):
            found.audio_input, found.unseen_input = True, "audio"
        elif not _is_text(kind, part):
            found.unseen_input = found.unseen_input or f"content of type {kind!r}"
        # Tools can also be declared part-way through a conversation.
        declared = part.get("tools") if kind != "mcp_list_tools" else None
        for tools in (get(declared, "add"), get(declared, "replace")) if isinstance(declared, dict) else [declared]:
            _tools(tools, found)
        _tools(get(part, "tool", "definition"), found)
        _content(part.get("content"), found)
        if kind != "shell_call_output":
            _content(part.get("output"), found)


def _is_text(kind: str, part: dict[str, Any]) -> bool:
    if kind == "reasoning":
        # Without its content, the item is a reference to reasoning that the provider stored.
        return bool(part.get("encrypted_content"))
    return kind in _TEXT or (kind == "document" and get(part, "source", "type") == "text")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []
