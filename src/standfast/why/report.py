"""An answer, for people."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from standfast.reconcile.pause import ANNOTATION
from standfast.reconcile.why.answers import Answer, Next, Ranked, WriteLoop
from standfast.reconcile.why.records import Cause, Record, Write
from standfast.support.clock import format_duration

_NOW = {"running": "is running now", "change": "waits for a worker, after a change"}


def lines_of(answer: Answer) -> Iterator[str]:
    if not (answer.is_leading or answer.buckets):
        leads = f"{answer.leader} leads" if answer.leader else "It knows of no leader yet"
        yield f"{answer.replica} stands by for {answer.operator}. {leads}. Leave out --at to ask the leader."
    elif answer.object:
        yield from _about_object(answer)
    else:
        role = f"the {answer.buckets} buckets of" if answer.buckets else "led by"
        yield f"The operator {answer.operator}, {role} {answer.replica}"
        yield from _ranking("Busiest", answer.busiest)
        yield from _ranking("Failing", answer.failing)


def _about_object(answer: Answer) -> Iterator[str]:
    yield f"{answer.object}, by the operator {answer.operator} ({answer.replica})"
    yield ""
    for each in answer.passes:
        yield from _pass(each)
    if not answer.passes:
        yield "No pass over it is remembered."
    yield ""
    if answer.loop:
        yield _loop(answer.loop)
    yield from map(_next, answer.next)
    if not answer.next:
        yield "Next: nothing, since it is gone."


def _pass(record: Record) -> Iterator[str]:
    at = datetime.fromisoformat(record.at).astimezone()
    what = f"timer {record.timer}: " if record.timer else ""
    again = f"  (the last of {record.times} alike)" if record.times > 1 else ""
    yield f"{at:%b %d %H:%M:%S}  {_duration(record.seconds):>7}  {what}{record.outcome}{again}"
    for cause in () if record.timer else record.causes:
        yield f"    woken by  {cause}"
    yield from (f"    wrote     {_write(each)}" for each in record.writes)
    if record.more_writes:
        yield f"    wrote     and {record.more_writes} more"


def _write(write: Write) -> str:
    what = f"{write.verb} {write.object}" + (f" ({write.subresource})" if write.subresource else "")
    details = f"refused as {write.error}" if write.error else ", ".join(write.paths)
    return f"{what}: {details}" if details else what


def _loop(loop: WriteLoop) -> str:
    what = f"{', '.join(loop.paths)} of {loop.object}" if any(loop.paths) else loop.object
    us, *others = loop.writers
    if others:
        story = f"{us} and {', '.join(others)} keep changing {what} back and forth. Leave it to one of them."
    else:
        story = f"each pass of {us} changes {what}, which wakes the next. Keep it steady."
    return f"Write loop, for {loop.rounds} rounds: {story}"


def _next(coming: Next) -> str:
    what = f"timer {coming.timer}" if coming.timer else "a pass"
    if coming.reason == "paused":
        return f"Next: nothing, until the annotation {ANNOTATION} is removed."
    if coming.reason in _NOW:
        return f"Next: {what} {_NOW[coming.reason]}."
    why = "" if coming.timer else f" ({Cause(coming.reason)})"
    when = f"in {_duration(coming.seconds)}" if coming.seconds else "as soon as a worker is free"
    return f"Next: {what} {when}{why}."


def _ranking(title: str, ranked: Sequence[Ranked]) -> Iterator[str]:
    yield ""
    yield f"{title}:" if ranked else f"{title}: none."
    width = max((len(each.object) for each in ranked), default=0)
    for each in ranked:
        counts = f"{each.passes} pass(es) and {each.writes} write(s) in {format_duration(each.seconds)}"
        yield f"  {each.object:{width}}  {each.outcome}, {counts}"
        if each.loop and title == "Busiest":
            yield f"    {_loop(each.loop)}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else format_duration(seconds)
