"""Times that the server stores and `datetime` cannot hold, such as those of the year 0000."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import inspect

_EARLIEST = datetime.min.replace(tzinfo=UTC)
_LATEST = datetime.max.replace(microsecond=0, tzinfo=UTC)
_TIME = re.compile(
    r"(-?\d{4,12})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:.\d+)?(?:Z|([+-])(\d\d):(\d\d))", re.IGNORECASE
)


def with_nearest_times(value: Any, shape: inspect.Type, *, in_conditions: bool = False) -> Any:
    """A copy in which each such time is the nearest one that can be held.

    Conditions have many writers, so there even what is no time at all reads as the earliest.
    """
    match shape, value:
        case inspect.Metadata(type=inner), _:
            return with_nearest_times(value, inner, in_conditions=in_conditions)
        case inspect.UnionType(types=choices), _:
            for choice in choices:
                value = with_nearest_times(value, choice, in_conditions=in_conditions)
        case inspect.StructType(fields=fields), dict():
            return value | {
                name: with_nearest_times(
                    value[name], field.type, in_conditions=in_conditions or name == "conditions"
                )
                for field in fields
                if (name := field.encode_name) in value
            }
        case inspect.DictType(value_type=inner), dict():
            return {
                key: with_nearest_times(each, inner, in_conditions=in_conditions)
                for key, each in value.items()
            }
        case inspect.CollectionType(item_type=inner), list():
            return [with_nearest_times(each, inner, in_conditions=in_conditions) for each in value]
        case inspect.DateTimeType(), _ if value is not None:
            try:
                msgspec.convert(value, datetime)
            except msgspec.ValidationError:
                nearest = _nearest(str(value)) or (_EARLIEST if in_conditions else None)
                return nearest.isoformat() if nearest else value
    return value


def _nearest(text: str) -> datetime | None:
    if not (found := _TIME.fullmatch(text)):
        return None
    year, month, day, hours, minutes, seconds = map(int, found.groups()[:6])
    offset = timedelta(hours=int(found[8] or 0), minutes=int(found[9] or 0)) * (-1 if found[7] == "-" else 1)
    try:
        midnight = datetime(year, month, day, tzinfo=UTC)
        return midnight + (timedelta(hours=hours, minutes=minutes, seconds=seconds) - offset)
    except (ValueError, OverflowError):
        return _EARLIEST if year <= _EARLIEST.year else _LATEST if year >= _LATEST.year else None
