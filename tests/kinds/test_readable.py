"""The limit on nesting is exact, and odd times read as the nearest ones."""

import copy
import json
import random
from datetime import UTC, datetime

import pytest

from standfast.client.patches import json_patch, merge_patch, replay
from standfast.kinds import InvalidObject
from standfast.kinds.base.readable import MOST_LEVELS, readable, why_unreadable
from standfast.kinds.base.wire import decode
from standfast.kinds.core_v1 import Pod

TEXTS = ["", "[[[[", "]]}}", '"', "\\", '\\"[', "[]", '""', "größe 😀", "\\ud800"]


def nested(levels, rng, leaf=0):
    value = leaf
    for _ in range(levels):
        items = [rng.choice(TEXTS), value, rng.choice(TEXTS)]
        value = (
            items
            if rng.random() < 0.5
            else {f"{rng.choice(TEXTS)}{at}": each for at, each in enumerate(items)}
        )
    return value


@pytest.mark.parametrize("wrapping", [0, 2])
def test_only_what_is_past_the_limit_is_replaced_whatever_the_text_holds(wrapping):
    for seed in range(60):
        rng = random.Random(seed)
        levels = MOST_LEVELS + wrapping + rng.randint(-2, 2)
        raw = json.dumps([nested(3, rng), nested(levels - 1, rng), "last"], ensure_ascii=seed % 2).encode()
        read = readable(raw, wrapping)
        is_too_deep = levels > MOST_LEVELS + wrapping
        assert (read != raw) == bool(why_unreadable(read)) == is_too_deep, seed
        assert json.loads(read)[::2] == json.loads(raw)[::2]


@pytest.mark.parametrize(
    "wrap", [lambda inner: {"a": inner}, lambda inner: [inner], lambda inner: [{"name": "a", "a": inner}]]
)
def test_the_walks_over_an_object_reach_the_limit(wrap):
    def deep(leaf):
        while readable(raw := json.dumps(wrap(leaf)).encode()) == raw:
            leaf = wrap(leaf)
        return {"a": leaf}

    before, after, stored = deep(1), deep(2), deep(3)
    assert copy.deepcopy(before) == before
    assert replay(before, after, stored) != stored
    assert merge_patch(before, after)
    assert json_patch(before, after)


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ("0000-01-01T00:00:00Z", datetime(1, 1, 1, tzinfo=UTC)),
        ("-0001-12-31T23:00:00Z", datetime(1, 1, 1, tzinfo=UTC)),
        ("10000-01-01T00:00:00Z", datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)),
        ("9999-12-31T23:59:59.9999999Z", datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)),
        ("2026-01-02T00:00:00+24:00", datetime(2026, 1, 1, tzinfo=UTC)),
        ("2026-01-02T00:00:00,5-00:60", datetime(2026, 1, 2, 1, tzinfo=UTC)),
    ],
)
def test_an_odd_time_reads_as_the_nearest(stored, read):
    condition = {"type": "Other", "status": "True", "lastProbeTime": stored}
    raw = json.dumps({"metadata": {"deletionTimestamp": stored}, "status": {"conditions": [condition]}})
    pod = decode(Pod, raw.encode())
    assert pod.metadata.deletion_timestamp == pod.status.conditions[0].last_probe_time == read


def test_what_is_no_time_passes_only_in_a_condition():
    condition = {"type": "Other", "status": "True", "lastProbeTime": "yesterday"}
    assert decode(Pod, json.dumps({"status": {"conditions": [condition]}}).encode()).status.conditions
    with pytest.raises(InvalidObject, match=r"Pod one does not fit .*status\.startTime"):
        decode(Pod, b'{"metadata":{"name":"one"},"status":{"startTime":"yesterday"}}')
