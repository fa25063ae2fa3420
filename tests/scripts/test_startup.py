import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "module", ["scripts.benchmark.__main__", "scripts.results.__main__", "eagles.image.encoding"]
)
def test_what_draws_no_scene_starts_without_torch(module):
    code = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
