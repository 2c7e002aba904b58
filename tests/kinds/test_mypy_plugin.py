import subprocess
import sys

import pytest

# --strict also fails on an `ignore` that is not needed.
SAMPLE = """
from standfast.kinds import Model, Resource, Status

class WidgetSpec(Model):
    text: str

class Widget(Resource, group="example.com", version="v1"):
    spec: WidgetSpec
    status: Status

class Report(Model):
    status: str

spec = WidgetSpec(text="a")
Widget(spec=spec).status.conditions
Widget(spec=spec, status=Status())
Widget(spec=spec, status=1)  # type: ignore[arg-type]
Widget(spec=1)  # type: ignore[arg-type]
Widget(spec=spec, staus=Status())  # type: ignore[call-arg]
Widget()  # type: ignore[call-arg]
Report()  # type: ignore[call-arg]
"""


@pytest.mark.slow  # it runs mypy
def test_a_kind_needs_no_status_and_is_still_checked(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = standfast.kinds.mypy_plugin\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "sample.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
