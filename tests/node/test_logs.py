"""Reading a container's log back, across rotations."""

import random

import pytest

from standfast.node.kubelet.logs import Excerpt, _batches, _tail
from standfast.node.pods import output
from standfast.node.pods.output import LogFile, Piece


@pytest.fixture
def log(tmp_path):
    return LogFile(tmp_path / "main.log", "uid")


async def read(log, place=None, run=0, **query):
    excerpt, place = Excerpt(query, 0), place or log.start
    if excerpt.tail is not None:
        place, excerpt.lines_to_skip = await _tail(log, run, log.end, excerpt.tail)
    return b"".join(
        [excerpt.take(each) async for _, pieces in _batches(log, run, place, log.end) for each in pieces]
    )


@pytest.mark.parametrize("seed", range(10))
async def test_the_tail_is_the_last_lines_however_they_were_cut(log, monkeypatch, seed):
    monkeypatch.setattr(output, "MOST_LOG_BYTES", 2000)
    monkeypatch.setattr(output, "_BATCH", 3)
    chance, written = random.Random(seed), b""
    for _ in range(80):
        piece, run = bytes(chance.choices(b"ab\xff\n", k=chance.randint(1, 6))), chance.randrange(2)
        log.write(run, piece)
        written += piece if run == 0 else b""
    assert log.end.rotations == 1
    lines = written.splitlines(keepends=True)
    for count in range(len(lines) + 2):
        assert await read(log, tailLines=count) == b"".join(lines[max(0, len(lines) - count) :])


async def test_tiny_writes_stay_within_the_bound_and_a_late_reader_skips_ahead(log, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "MOST_LOG_BYTES", 1000)
    began = log.end
    for number in range(500):
        log.write(0, b"%d\n" % number)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) < 2100
    numbers = list(map(int, (await read(log, began)).split()))
    assert numbers == list(range(numbers[0], 500))
    assert len(numbers) > 30


async def test_a_log_without_an_index_or_with_a_torn_one_goes_on(log, tmp_path):
    (tmp_path / "main.log").write_bytes(b"from the release\n")
    assert await read(log) == b""
    log.write(0, b"one\n")
    with (tmp_path / "main.log.index").open("ab") as index:
        index.write(b"torn")
    log.write(0, b"two\n")
    assert await read(log) == b"one\ntwo\n"
    assert (tmp_path / "main.log").read_bytes() == b"from the release\none\ntwo\n"


def test_since_keeps_or_drops_whole_lines():
    excerpt = Excerpt({"sinceSeconds": "5", "timestamps": "true"}, now=10)
    shown = b"".join(map(excerpt.take, [Piece(4, b"old\nbeg"), Piece(6.5, b"un\nne"), Piece(7, b"w\n")]))
    assert shown == b"1970-01-01T00:00:06.500000000Z new\n"
