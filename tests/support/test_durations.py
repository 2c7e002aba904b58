import pytest

from standfast.support.clock import parse_duration
from standfast.support.errors import UsageError


@pytest.mark.parametrize(
    ("text", "seconds"), [("15s", 15), ("1m30s", 90), ("250ms", 0.25), ("1.5h", 5400), ("2", 2), (" 0s ", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1s", "1m30", "1d", "inf", "nan", "1e3", "1,5s", "9" * 400 + "s"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(UsageError, match="as in 500ms"):
        parse_duration(text)
