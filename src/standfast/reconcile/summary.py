"""One message of bounded length for any number of problems."""

from collections.abc import Sequence

from standfast.support.redaction import as_message

_MOST_SHOWN = 5
_LONGEST = 1000


def summary(problems: Sequence[str]) -> str:
    lines = [as_message(each, _LONGEST) for each in problems[:_MOST_SHOWN]]
    if len(problems) > _MOST_SHOWN:
        lines.append(f"And {len(problems) - _MOST_SHOWN} more.")
    return "\n".join(lines)
