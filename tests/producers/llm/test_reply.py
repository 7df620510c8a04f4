import hashlib
import json

import pytest

from earmark.llm._reply import ReplyReader, is_refusal

SSE = {"Content-Type": "text/event-stream; charset=utf-8", "X-Request-Id": "req_1"}
CHAT_USAGE = {"prompt_tokens": 9, "completion_tokens": 2}
USAGE = {"input_tokens": 31772, "output_tokens": 40}
TEXT = {"id": "r1", "choices": [{"delta": {"content": 'é "usage"\n\n'}}], "usage": None}
STOP = {"id": "r1", "choices": [{"delta": {}, "finish_reason": "stop"}], "usage": None}
USAGE_CHUNK = {"id": "r1", "choices": [], "usage": CHAT_USAGE}
START = {"type": "message_start", "message": {"id": "r1", "usage": {"input_tokens": 2050, "output_tokens": 1}}}
STREAMS = {
    "chat_completions": [{"id": "", "choices": []}, TEXT, STOP, USAGE_CHUNK],
    "responses": [
        {"type": "response.created", "response": {"id": "r1", "usage": None}},
        {"type": "response.incomplete", "response": {"id": "r1", "usage": USAGE}},
    ],
    "messages": [
        START,
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 31772, "output_tokens": 10}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end"},
            "usage": {"input_tokens": None, "output_tokens": 40},
        },
    ],
}


def stream(events, newline="\n"):
    lines = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
    return "".join(f": ping\n\nevent: e\ndata: {line}\n\n" for line in lines).replace("\n", newline).encode()


def read(api, body, size=10**6, headers=SSE, hide_usage=False):
    reader = ReplyReader(api, headers, streamed=True, hide_usage=hide_usage)
    passed = b"".join(reader.feed(body[start : start + size]) for start in range(0, len(body), size))
    passed += reader.close() + reader.close()
    return reader.reply, passed


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_gives_its_final_usage_however_it_is_cut_into_chunks(api, newline):
    body = stream(STREAMS[api], newline)
    for size in (1, 2, 3, 7, len(body)):
        reply, passed = read(api, body, size)
        assert reply.usage == (CHAT_USAGE if api == "chat_completions" else USAGE)
        assert (reply.provider_usage_id, passed) == ("r1", body)


@pytest.mark.parametrize("api", STREAMS)
def test_a_stream_that_breaks_anywhere_before_its_final_usage_has_none(api):
    body = stream(STREAMS[api]).rstrip()
    assert [end for end in range(len(body) + 1) if read(api, body[:end])[0]] == [len(body)]


@pytest.mark.parametrize("api", STREAMS)
def test_usage_is_known_at_the_last_event_without_waiting_for_a_close(api):
    reader = ReplyReader(api, {}, streamed=True)
    reader.feed(stream(STREAMS[api]))
    assert reader.reply is not None


@pytest.mark.parametrize("size", [1, 5, 10**6])
def test_a_usage_chunk_that_the_caller_did_not_ask_for_is_kept_from_them(size):
    reply, passed = read("chat_completions", stream([*STREAMS["chat_completions"], "[DONE]"]), size, hide_usage=True)
    assert reply.usage == CHAT_USAGE
    assert passed == stream(STREAMS["chat_completions"][:-1]) + b": ping\n\n" + stream(["[DONE]"])


def test_a_running_count_is_final_only_when_the_stream_ends_well():
    running = TEXT | {"usage": CHAT_USAGE}
    assert read("chat_completions", stream([running, "[DONE]"]))[0].usage == CHAT_USAGE
    assert read("chat_completions", stream([running]))[0] is None
    assert read("chat_completions", stream([running, {"error": {"message": "lost"}}, "[DONE]"]))[0] is None
    assert read("messages", stream([START, {"type": "error"}, {"type": "message_stop"}]))[0] is None


def test_a_json_reply_gives_its_usage_hash_tier_and_billed_tool_calls():
    output = [{"type": "web_search_call"}, {"type": "message"}, {"type": "web_search_call"}]
    body = json.dumps({"usage": dict(reversed(USAGE.items())), "service_tier": "flex", "output": output}).encode()
    reply, passed = read("responses", body, 3, SSE | {"Content-Type": "application/json"}, hide_usage=True)
    assert reply.payload_hash == hashlib.sha256(b'{"input_tokens":31772,"output_tokens":40}').hexdigest()
    assert (reply.provider_usage_id, reply.service_tier, reply.tool_calls) == ("req_1", "flex", {"web_searches": 2})
    assert passed == body


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b"\xff", b"[]", b'{"usage":3}', b'{"usage":{"a":1}', b'{"status":"queued","usage":{"a":0}}'],
)
def test_a_body_without_final_usage_passes_through_and_has_none(body):
    assert read("responses", body, headers={"content-type": "application/json"}) == (None, body)


def test_only_a_providers_own_error_is_a_refusal():
    as_json = {"content-type": "application/json"}
    assert all(is_refusal(status, as_json) for status in (400, 401, 404, 413, 429, 500, 503, 529))
    assert not any(is_refusal(status, as_json) for status in (200, 408, 499, 502, 504, 520, 524))
    assert not is_refusal(503, {"content-type": "text/plain"})
