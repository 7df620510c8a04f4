"""Writes status.svg: what `earmark status` prints for the file from `earmark init`, with some agents at work."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import CONSOLE_SVG_FORMAT, Console  # type: ignore[attr-defined]
from rich.text import Text

import earmark

WIDTH = 104
# The task, what it has spent, and the most that its running call can cost.
TASKS = [
    ("acme/support/ticket-81", "14.20", "2.40"),
    ("acme/support/ticket-82", "3.75", "0.90"),
    ("acme/research/survey", "81.50", "12.00"),
]
EARLIER = {"acme/support": "16240", "acme/research": "265", "acme/coding": "1830"}


def draw() -> str:
    with TemporaryDirectory() as folder, ExitStack() as running:
        url = f"file:{folder}/ledger"

        def run(*arguments: str) -> str:
            env = {"COLUMNS": str(WIDTH), "FORCE_COLOR": "1", "TERM": "xterm", "PYTHONUTF8": "1", "EARMARK_URL": url}
            inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
            command = [sys.executable, "-m", "earmark_cli", *arguments]
            return subprocess.check_output(command, cwd=folder, env=inherited | env, encoding="utf-8")

        run("init")
        run("apply")
        budgets = running.enter_context(earmark.connect(url, mode="enforce"))
        for path, amount in EARLIER.items():
            budgets.budget(path).adjust(money=amount, note="Opening balance")
        for path, spent, most in TASKS:
            task = running.enter_context(budgets.task(path))
            with task.attempt("llm", money=spent) as attempt:
                attempt.report(money=spent, model_calls=0)
            running.enter_context(task.attempt("llm", money=most))
        budgets.flush()
        shown = run("status")
    console = Console(record=True, width=WIDTH, file=StringIO())
    console.print(Text.from_ansi(shown.rstrip()), soft_wrap=True)
    # Rich's own template links to a web font.
    template = re.sub(r"\s*@font-face \{\{.*?\}\}|\s*<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    return console.export_svg(title="earmark status", code_format=template, unique_id="status")


if __name__ == "__main__":
    Path(__file__).with_name("status.svg").write_text(draw(), encoding="utf-8")
