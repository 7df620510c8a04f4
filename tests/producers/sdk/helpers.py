import os
import subprocess
import sys
import textwrap
from pathlib import Path

import anthropic
import openai

import earmark
from earmark._feed import read_topic
from earmark._row import row_of
from earmark_schemas.topics import SETTLEMENTS
from tests.workers import url

HELLO = [{"role": "user", "content": "Hello. " * 50}]
CHAT = {"model": "gpt-4o", "messages": HELLO, "max_completion_tokens": 300}
MESSAGE = {"model": "claude-haiku-4-5", "messages": HELLO, "max_tokens": 300}
CALLS = {
    "chat": lambda client, **more: client.chat.completions.create(**CHAT | more),
    "responses": lambda client, **more: client.responses.create(model="gpt-4o-mini", input=HELLO, **more),
    "embeddings": lambda client: client.embeddings.create(model="text-embedding-3-small", input="Hello. " * 50),
    "messages": lambda client, **more: client.messages.create(**MESSAGE | more),
}


def client_for(api, provider, is_async=False, **options):
    if api == "messages":
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=provider.url, api_key="none", **options)
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(base_url=f"{provider.url}/v1", api_key="none", **options)


def connect(target, **options):
    """With a timeout that a loaded machine cannot reach."""
    defaults = {"service": "triage", "prefix": getattr(target, "prefix", None), "timeout_seconds": 60}
    return earmark.connect(url(target), **defaults | options)


def rows(budgets, root):
    """What the root has settled, in order within each kind of settlement."""
    budgets.flush()
    budgets.budget(root).status()  # Once this is answered, the reducer has seen every finish.
    # Not through a subscriber, which takes a second to join its group.
    topics = [read_topic(budgets._target, topic, root_id=root) for topic in SETTLEMENTS]
    return [row_of(record.message) for records in topics for record in records]


def start(target, root, script):
    """Run a script in a process of its own, where `earmark` is imported, `ROOT` is set and `connect()` finds it."""
    variables = {"EARMARK_URL": url(target), "EARMARK_PREFIX": getattr(target, "prefix", "")}
    head = f"import os, sys, earmark\nfrom earmark import connect\nROOT = {root!r}\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    return subprocess.Popen(command, env=os.environ | variables, text=True, cwd=Path(__file__).parents[3], **pipes)


def finish(process, text=""):
    try:
        out, err = process.communicate(text, timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out, err
