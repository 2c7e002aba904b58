import tracemalloc

from standfast.client.address import Key
from standfast.kinds import kind_of
from standfast.reconcile.why.history import History
from standfast.reconcile.why.records import Cause, Record, Write
from tests.harness.widgets import Widget

KIND = kind_of(Widget)


def record(number, writes=1):
    paths = tuple(f"spec.{'field' * 20}{number}.{each}" for each in range(8))
    return Record(
        (Cause("changed", f"Widget {number}", paths),),
        "Reconciled",
        (Write("apply", "x", "", paths),) * writes,
    )


def test_it_stays_under_10_mib_however_many_objects_there_are():
    tracemalloc.start()
    history = History()
    for number in range(20_000):
        history.add_quiet((KIND, Key("shop", f"quiet-{number}")), "resync", number / 3, number / 7)
    for number in range(8_000):
        small = Record((Cause("retry"),), "Error")
        history.add(
            (KIND, Key("shop", f"busy-{number}")),
            record(number, 10) if number < 500 else small,
            number / 3,
            number / 7,
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 < peak / 2**20 < 10
    assert history.passes_of((KIND, Key("shop", "busy-7999")))


def test_resyncs_push_out_nothing_that_happened():
    history, target = History(), (KIND, Key("shop", "one"))
    history.add_quiet(target, "start", 0, 0)
    history.add(target, record(1), 1, 0)
    for number in range(50_000):
        history.add_quiet((KIND, Key("shop", str(number))), "resync", 2, 0)
        history.add_quiet(target, "resync", number, 0)
    kept = history.passes_of(target)
    assert [(each.record.causes[0].type, each.times) for each in kept] == [
        ("start", 1),
        ("changed", 1),
        ("resync", 50_000),
    ]


def test_an_object_keeps_its_last_ten():
    history, target = History(), (KIND, Key("shop", "one"))
    for number in range(5_000):
        history.add(target, record(number), number, 0)
    assert [each.began for each in history.passes_of(target)] == list(range(4_990, 5_000))
