"""`python -m tests.compiled FOLDER` unpacks a compiled wheel there. On PYTHONPATH, that replaces the source."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile


def unpack(folder):
    build = ["uv", "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", folder]
    subprocess.run(build, cwd=Path(__file__).parents[1], env=os.environ | {"HATCH_BUILD_HOOKS_ENABLE": "1"}, check=True)
    (wheel,) = folder.glob("*.whl")
    with ZipFile(wheel) as archive:
        archive.extractall(folder)
    check = "from earmark_reducer.ledger import holds; assert holds.__file__.endswith('.so'), holds.__file__"
    subprocess.run([sys.executable, "-c", check], env=os.environ | {"PYTHONPATH": str(folder)}, check=True)
    return folder


if __name__ == "__main__":
    unpack(Path(sys.argv[1]).absolute())
