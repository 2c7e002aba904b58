"""How many Events are sent, whatever handlers post."""

import itertools
from types import SimpleNamespace

from standfast.client.address import Key
from standfast.client.event_rules import PAUSE, SeriesTable
from standfast.client.events import EVENT, EventRecorder, Notice
from standfast.kinds.events_v1 import Event


def sent_in_rounds(table, objects, notices, minutes):
    """For each minute, how many writes a resync brings."""
    return [
        sum(
            table.note(f"uid-{number}", reason, (reason, message), 60.0 * minute) is not None
            for number in range(objects)
            for reason, message in notices()
        )
        for minute in range(minutes)
    ]


def ten_notices():
    return [("Checked", f"part {number}") for number in range(10)]


def test_a_repeat_is_sent_once_and_then_every_ten_minutes():
    assert sent_in_rounds(SeriesTable(), 600, ten_notices, 13) == [6000, 6000, *[0] * 9, 6000, 0]


def test_a_full_table_sends_fewer_and_never_more():
    table = SeriesTable(most_entries=1200)
    first, *later = sent_in_rounds(table, 600, ten_notices, 13)
    assert (900 < first <= 1000, len(table) <= 1200) == (True, True)
    assert later == [first, *[0] * 9, first, 0]
    assert table.note("another", "Reason", "text", 2 * 3600.0)
    assert len(table) == 3


def test_messages_that_differ_each_time_are_braked_and_hold_back_no_other():
    table, numbers = SeriesTable(), itertools.count()
    sent = sent_in_rounds(table, 1, lambda: [("Failed", next(numbers)) for _ in range(50)], 300)
    assert (sent[0], sum(sent[1:])) == (25, 299 * 60 // PAUSE)
    assert len(table) < 10
    assert table.note("uid-0", "Other", "text", 299 * 60.0)


def test_reasons_that_differ_each_time_are_braked_too():
    numbers = itertools.count()
    sent = sent_in_rounds(SeriesTable(), 1, lambda: [(next(numbers), "text") for _ in range(200)], 5)
    assert sent == [100, 1, 1, 1, 1]


async def test_600_objects_with_10_events_each_are_not_posted_anew(client, namespace, monkeypatch):
    """The last object's Events are real. The others' only fill the table, as 6,000 writes take long."""
    recorder, writes = EventRecorder(client._api, "example.com/test", "test"), []
    real = recorder._api

    def counted(verb):
        async def write(kind, key, body):
            writes.append(verb)
            if key.name.startswith("last."):
                await getattr(real, verb)(kind, key, body)

        return write

    monkeypatch.setattr(
        recorder,
        "_api",
        SimpleNamespace(
            create=counted("create"), patch=counted("patch"), clock=real.clock, random=real.random
        ),
    )
    for _, name, (reason, message) in itertools.product(range(4), [*range(599), "last"], ten_notices()):
        await recorder.post(EVENT, Key(namespace, str(name)), f"uid-{name}", Notice(reason, message, False))
    assert (writes.count("create"), writes.count("patch")) == (6000, 6000)
    assert [each.series.count for each in await client.list(Event)] == [2] * 10
