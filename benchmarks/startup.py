"""How long a new process takes, with and without compiled kernels."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import fastest

README = Path(__file__).parents[1] / "README.md"


def run_script(code, folder, kernels):
    """In a new process, with bytecode cached as an install leaves it."""
    environment = os.environ | {
        "DUALMRF_CACHE_DIR": str(Path(folder, kernels)),
        "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True, capture_output=True)


def first_example():
    """the README's example as a whole process: a cut, marginals and a fit"""
    code = "".join(re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL))
    with tempfile.TemporaryDirectory() as folder:
        run_script(code, folder, "kernels")
        first = min(fastest(run_script, code, folder, empty, repeats=1)[0] for empty in ("one", "another"))
        later, _ = fastest(run_script, code, folder, "kernels", repeats=5)
    yield {"first run ever, s": f"{first:.1f}", "later runs, s": f"{later:.2f}"}
