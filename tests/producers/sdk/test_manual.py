import os
import re
import subprocess
import sys
from pathlib import Path

from earmark.llm import Rates

PAGE = (Path(__file__).parents[3] / "docs" / "executors.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_executors_page_runs_from_top_to_bottom(provider, tmp_path):
    variables = os.environ | {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "none"}
    command = [sys.executable, "-c", "\n".join(blocks("python"))]
    ran = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (ran.returncode, len(provider.charges)) == (0, 2), ran.stderr
    assert re.search(r"# (Observed\(.*)", PAGE)[1] in ran.stdout
    (rates := tmp_path / "rates.yaml").write_text(*blocks("yaml"))
    assert Rates.load(rates).names("house-model")
