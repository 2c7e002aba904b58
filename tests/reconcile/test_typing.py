import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow  # it runs mypy
def test_user_code_passes_strict_mypy_and_its_mistakes_do_not():
    sample = Path(__file__).with_name("typed_operator.py")
    # From the root, for the cache that linting has filled.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", sample]
    checked = subprocess.run(command, cwd=sample.parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
