"""What the stored progress says about a step or a timer. No I/O: the time is passed in."""

import hashlib
from datetime import datetime

import msgspec

from standfast.kinds.base.wire import Json
from standfast.reconcile.outcomes import Stalled, Waiting
from standfast.support.backoff import backoff
from standfast.support.clock import format_micro_time, parse_time

STEPS, TIMERS = "steps", "timers"
RUNNING, WAITING, FAILED, DONE = "Running", "Waiting", "Failed", "Done"

MOST_STEPS = 256
LONGEST_NAME = 100
LONGEST_RESULT = 1024
_LONGEST_KEY = 200


class Step(msgspec.Struct, frozen=True):
    """All fields are always written, so the first write shows whether the CRD keeps them."""

    key: str = ""
    state: str = ""
    attempts: int = 0
    since: str = ""
    result: str = ""  # the JSON of what it returned, or the text of its error

    def turned(self, state: str, now: datetime, result: str = "") -> "Step":
        # A step that waits has not failed, so it gets its attempt back.
        attempts = self.attempts + (state == RUNNING) - (state == WAITING)
        return Step(self.key, state, attempts, format_micro_time(now), result)


def records_in(status: Json, part: str) -> dict[str, Json]:
    records = status.get(part)
    return records if isinstance(records, dict) else {}


def step_in(status: Json, name: str) -> Step | None:
    record = records_in(status, STEPS).get(name)
    return None if record is None else msgspec.convert(record, Step)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def stored_key(key: str) -> str:
    if len(key) <= _LONGEST_KEY and key.isprintable():
        return key
    return f"sha256:{digest_of(key)}"


def check_room(status: Json, name: str) -> None:
    """No record makes way for a new one, since its step would then run again."""
    if name not in (steps := records_in(status, STEPS)) and len(steps) >= MOST_STEPS:
        raise Stalled(
            "TooManySteps",
            f"Step {name} would be one more than the {MOST_STEPS} that an object can store. Put what varies "
            "in key= and not in the name, and remove the names that are no longer used from status.steps.",
        )


def check_attempts(name: str, step: Step, attempts: int | None) -> None:
    if attempts is not None and step.attempts >= attempts:
        last = step.result if step.state == FAILED else "It was cut off"
        raise Stalled(
            "OutOfAttempts",
            f"Step {name} has had its {attempts} attempt(s). {last.rstrip('.')}. To try again, change its "
            "key, or remove it from status.steps.",
        )


def check_pause(name: str, step: Step, now: datetime) -> None:
    """Passes can follow each other at once, and would use up all attempts in a moment."""
    if step.state == FAILED and (since := parse_time(step.since)):
        pause = backoff(step.attempts, first=0.5, limit=60.0)
        if 0 < (left := pause - (now - since).total_seconds()) <= pause:
            raise Waiting("Retrying", f"Step {name}: {step.result}", after=left)


def last_run_in(status: Json, name: str) -> datetime | None:
    return parse_time(str(records_in(status, TIMERS).get(name, {}).get("lastRun")))


def seconds_until_due(period: float, last: datetime | None, now: datetime) -> float:
    """Below zero once it is overdue. A `last` run that lies far in the future stems from a wrong clock."""
    age = (now - last).total_seconds() if last else period
    return 0.0 if age < -period else period - age
