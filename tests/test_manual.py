import os
import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
VARIABLES = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def blocks(language, page="README.md"):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder, **variables):
    command = ["bash", "-ec", script.replace("uv run ", "")]
    ran = subprocess.run(command, cwd=folder, env=VARIABLES | variables, capture_output=True, text=True)
    assert ran.returncode == 0, f"{script}\n{ran.stderr}"
    return ran.stdout


def test_the_executor_runs_twice_and_prints_what_its_comment_says(tmp_path):
    (code,) = blocks("python")
    for _ in range(2):
        ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert (ran.stdout.strip(), ran.stderr) == (code.rpartition("# ")[2].strip(), "")


def test_a_file_of_budgets_is_written_applied_and_shown(tmp_path):
    assert "support" in shell(blocks("sh")[1], tmp_path)


def test_the_operators_pages_run_in_order(tmp_path):
    pages = "budgets", "on-call", "finance", "concepts"
    script = "".join(block for page in pages for block in blocks("sh", f"docs/{page}.md"))
    assert "ATTEMPT_COST_SETTLED" in shell(script, tmp_path)
    (tmp_path / "check.py").write_text(*blocks("python", "docs/finance.md"))
    shell("python check.py", tmp_path, EARMARK_URL="file:.earmark")


def test_the_subscribers_page_runs(tmp_path):
    (tmp_path / "page.py").write_text(*blocks("python", "docs/settlements.md"))
    printed = shell("python page.py\n" + blocks("sh", "docs/settlements.md")[0], tmp_path, EARMARK_URL="file:ledger")
    assert "acme/ticket-81 MEASURED 0.013" in printed and "ATTEMPT_COST_SETTLED" in printed


def test_every_link_between_pages_leads_somewhere():
    for page in [PROJECT / "README.md", PROJECT / "examples" / "README.md", *PROJECT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
