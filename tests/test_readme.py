import os
import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
README = (PROJECT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def test_the_executor_runs_twice_and_prints_what_its_comment_says(tmp_path):
    (code,) = blocks("python")
    for _ in range(2):
        ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert (ran.stdout.strip(), ran.stderr) == (code.rpartition("# ")[2].strip(), "")


def test_a_file_of_budgets_is_written_applied_and_shown(tmp_path):
    script = blocks("sh")[1].replace("uv run ", "")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert ran.returncode == 0 and "support" in ran.stdout, ran.stderr


def test_every_link_between_pages_leads_somewhere():
    for page in [PROJECT / "README.md", PROJECT / "examples" / "README.md", *PROJECT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
