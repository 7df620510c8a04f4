"""Compiles the reducer's busiest modules with mypyc, for a wheel built with HATCH_BUILD_HOOKS_ENABLE=1."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = "schemas/earmark_schemas", "reducer/earmark_reducer"
# Never store.py: compiled code frees a variable after its last use, and a scan's bound must outlive that.
COMPILED = "ledger/*.py", "batch.py", "engine.py"
# mypyc drops the annotations that msgspec reads from a struct.
INTERPRETED = "__init__.py", "rows.py"


class MypycHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = folder = Path(mkdtemp(prefix="earmark-mypyc-"))  # So that nothing is left beside the source.
        if version == "editable":
            return
        for package in PACKAGES:
            shutil.copytree(Path(self.root, package), folder / Path(package).name)
        found = [path for pattern in COMPILED for path in sorted(folder.glob(f"earmark_reducer/{pattern}"))]
        modules = [str(path.relative_to(folder)) for path in found if path.name not in INTERPRETED]
        subprocess.run([sys.executable, "-m", "mypyc", *modules], cwd=folder, check=True)
        for library in *folder.glob("*.so"), *folder.glob("earmark_reducer/**/*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(folder))
        build_data.update(infer_tag=True, pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
