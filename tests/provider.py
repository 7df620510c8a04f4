"""A stand-in for OpenAI's and Anthropic's APIs on loopback. It bills from its own price table, and fails on request.

with Provider() as provider:
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none")  # Anthropic: base_url=provider.url
"""

import gzip
import itertools
import json
import threading
from collections import deque
from contextlib import suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# Dollars per million tokens, in and out. Any other model costs what the first does.
PRICES = {
    "gpt-4o": ("2.50", "10"),
    "gpt-4o-mini": ("0.15", "0.60"),
    "text-embedding-3-small": ("0.02", "0"),
    "claude-haiku-4-5": ("1", "5"),
    "claude-sonnet-4-5": ("3", "15"),
    "claude-sonnet-5-5": ("2", "10"),
}
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Answer(NamedTuple):
    """What the model says. `tools` holds (name, arguments) pairs, for chat and messages that are not streamed."""

    text: str = "Hello there."
    output_tokens: int = 50
    tools: tuple = ()


class Provider:
    """`answer` is given each request's body, and may take its time. A prompt has a token for every four bytes.

    `fail_next` queues what becomes of the coming requests: an HTTP status, which is not billed; or "hang", "drop"
    (half way through the body), "gzip" or "ok", which are.
    """

    def __init__(self, answer=lambda body: Answer()):
        self.answer = answer
        self.requests = []
        self.charges = []
        self._faults = deque()
        self._closing = threading.Event()
        self._numbers = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def bill(self):
        return sum(self.charges, Decimal(0))

    def fail_next(self, *faults):
        self._faults.extend(faults)

    def _run(self, body):
        answer = self.answer(body)
        tokens_in = max(1, len(json.dumps(body.get("messages") or body.get("input"))) // 4)
        tokens_out = min(answer.output_tokens, *(body.get(cap) or answer.output_tokens for cap in _CAPS))
        price_in, price_out = map(Decimal, PRICES.get(body["model"], PRICES["gpt-4o"]))
        self.charges.append((tokens_in * price_in + tokens_out * price_out) / 1_000_000)
        return f"call_{next(self._numbers)}", answer, tokens_in, tokens_out


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._send(200, {"object": "list", "data": []})

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        provider.requests.append(body)
        fault = "ok"
        with suppress(IndexError):
            fault = provider._faults.popleft()
        if isinstance(fault, int):
            return self._send(fault, {"type": "error", "error": {"type": "api_error", "message": "Not now."}})
        whole, events = _APIS[self.path.partition("?")[0].rpartition("/")[2]](body, *provider._run(body))
        if fault == "hang":
            self.close_connection = True
            return provider._closing.wait()
        self._send(200, events if body.get("stream") else whole, fault)

    def _send(self, status, content, fault="ok"):
        streamed = isinstance(content, list)
        parts = [_event(event) for event in content] if streamed else [json.dumps(content).encode()]
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("retry-after-ms", "1")
        if fault == "gzip":
            self.send_header("content-encoding", "gzip")
            parts = [gzip.compress(b"".join(parts))]
        self.send_header(*("transfer-encoding", "chunked") if streamed else ("content-length", len(parts[0])))
        self.end_headers()
        if streamed:
            parts = [b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""]]
        if fault == "drop":
            self.close_connection = True
            parts = parts[: len(parts) // 2] or [parts[0][: len(parts[0]) // 2]]
        for part in parts:
            self.wfile.write(part)


def _event(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _words(answer):
    first, *rest = answer.text.split(" ")
    return [first, *(f" {word}" for word in rest)]


def _chat(body, call_id, answer, tokens_in, tokens_out):
    head = {"id": call_id, "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    message = {"role": "assistant", "content": answer.text}
    if answer.tools:
        message["tool_calls"] = [
            {"id": f"{call_id}_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(answer.tools)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tools else "stop"}
    chunk = head | {"object": "chat.completion.chunk"}
    steps = [*(({"role": "assistant", "content": word}, None) for word in _words(answer)), ({}, "stop")]
    events = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": why}]} for delta, why in steps]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _responses(body, call_id, answer, tokens_in, tokens_out):
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    item = {"type": "message", "id": f"m_{call_id}", "role": "assistant", "status": "completed", "content": content}
    head = {"id": call_id, "object": "response", "created_at": 1, "model": body["model"]}
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": word, **place} for word in _words(answer)),
        {"type": "response.completed", "response": whole},
    ]


def _embeddings(body, call_id, answer, tokens_in, tokens_out):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": tokens_in, "total_tokens": tokens_in}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}, []


def _messages(body, call_id, answer, tokens_in, tokens_out):
    head = {"id": call_id, "type": "message", "role": "assistant", "model": body["model"]}
    content = [{"type": "text", "text": answer.text}]
    for n, (name, arguments) in enumerate(answer.tools):
        content.append({"type": "tool_use", "id": f"{call_id}_{n}", "name": name, "input": arguments})
    stop = {"stop_reason": "tool_use" if answer.tools else "end_turn"}
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    deltas = [{"type": "text_delta", "text": word} for word in _words(answer)]
    return head | stop | {"content": content, "usage": usage}, [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens_out}},
        {"type": "message_stop"},
    ]


_APIS = {"completions": _chat, "responses": _responses, "embeddings": _embeddings, "messages": _messages}
