"""What the operator does undisturbed, and the drills in which it must get that done all the same."""

import asyncio
import base64
import collections
import contextlib
import itertools
import random

import msgspec
from aiohttp import web

from standfast.kinds.base.wire import Json, parse
from standfast.support import clock
from standfast.testing.drills.end_state import Expectation
from standfast.testing.drills.inputs import Failed, NotApplicable
from standfast.testing.drills.objects import Address, is_work
from standfast.testing.drills.trial import Trial
from standfast.testing.proxy import Forward, resumes

_MOST_CHILDREN = 5
_EDIT = "edited-by-hand"


async def run_undisturbed(trial: Trial) -> list[Json]:
    """The end state. It also notes the lock, the number of writes and the pauses between them."""
    setup, leader = trial.setup, await trial.start_leader()
    began = clock.now()
    await trial.apply_samples()
    await trial.until(lambda: trial.work_of(since=began), "The operator wrote nothing for the samples")
    state, since = await trial.state(), clock.now()
    while clock.now() < since + setup.quiet:
        await asyncio.sleep(0.1)
        last, state = state, await trial.state()
        if changes := Expectation.learned_from(last, last).differences(state):
            since = clock.now()
            if since > began + setup.inputs.timeout:
                raise Failed(f"It never settles, even without faults: {changes[0]}.")
    stored = [each.at for each in trial.work_of(since=began) if each.answer and each.at <= since]
    if not stored:
        refused = trial.work_of(since=began)[0]
        raise Failed(
            f"None of its writes was stored. The first, {refused}, got {refused.status or 'no answer'}."
        )
    setup.writes = max(setup.writes, len(stored))
    pauses = [later - earlier for earlier, later in itertools.pairwise([began, *stored])]
    setup.quiet = max(setup.quiet, 1.5 * max(pauses, default=0))
    for each in leader.proxy.exchanges:
        if trial.lock and each.answer and trial.lock.is_held_by(each):
            setup.lease_seconds = each.answer.get("spec", {}).get("leaseDurationSeconds", 0)
    return state


async def kill_after(trial: Trial, count: int) -> None:
    leader = await trial.start_leader()
    stored = 0

    async def on_request(request: web.Request, forward: Forward) -> web.StreamResponse:
        nonlocal stored
        exchange, response = leader.proxy.exchange_of(request), await forward()
        stored += exchange.answer is not None and is_work(exchange, trial.lock)
        if stored == count and leader.is_wanted:
            leader.kill()
            trial.note(f"kills the leader after write {count}, before it hears the answer")
        return response

    leader.proxy.on_request = on_request
    await trial.apply_samples()
    with contextlib.suppress(Failed):  # it may need fewer writes this time
        await trial.until(lambda: not leader.is_wanted, "", 3 * trial.setup.quiet + 2)
    leader.kill()
    await trial.remove_lock()  # it is known to be dead, so nobody need wait for its lock to expire
    await trial.start_leader()
    await trial.converges()


async def dropped_event(trial: Trial) -> str:
    leader = await trial.start_leader()
    dropped: set[str] = set()
    names = {each["metadata"]["name"] for each in trial.setup.inputs.samples}
    began = clock.now()

    async def on_event(request: web.Request, event: Json) -> Json | None:
        exchange, metadata = leader.proxy.exchange_of(request), event["object"].get("metadata", {})
        is_sample = metadata.get("name") in names and exchange.resource in plurals
        # A new watch that starts with all that exists is as good as a list.
        if event["type"] == "ADDED" and is_sample and (resumes(request) or exchange.at < began):
            exchange.fault = "an event dropped"
            dropped.add(metadata["uid"])
            return None
        return event

    discovery = trial.setup.objects.api.discovery
    plurals = {
        (await discovery.find(each["apiVersion"], each["kind"])).kind.plural
        for each in trial.setup.inputs.samples
    }
    leader.proxy.on_event = on_event
    await trial.apply_samples()
    took = await trial.converges()
    if not dropped:
        raise NotApplicable("It does not watch the samples.")
    return _converged(took)


async def silent_watch(trial: Trial) -> str:
    leader = await trial.start_leader()
    leader.proxy.silence_watches()
    trial.note("silences the open watches")
    await trial.apply_samples()
    return _converged(await trial.converges())


async def expired_watch(trial: Trial) -> str:
    leader = await trial.start_leader()
    leader.proxy.silence_watches()
    await trial.apply_samples()
    leader.proxy.expire_watches()
    trial.note("ends the watches, and expires their history")
    return _converged(await trial.converges())


async def server_errors(trial: Trial) -> str:
    leader = await trial.start_leader()
    tries: collections.Counter[tuple[str, str]] = collections.Counter()
    refusals = [(429, "TooManyRequests"), (500, "InternalError"), (503, "ServiceUnavailable")]

    async def on_request(request: web.Request, forward: Forward) -> web.StreamResponse:
        exchange, lock = leader.proxy.exchange_of(request), trial.lock
        key = (request.method, request.path)
        tries[key] += 1
        order = random.Random(f"{trial.setup.inputs.seed} {key}").sample(refusals, len(refusals))
        if tries[key] > len(order) or (lock and lock.is_touched_by(exchange)):
            return await forward()
        code, reason = order[tries[key] - 1]
        exchange.fault = str(code)
        return leader.proxy.refusal(code, reason, headers={"Retry-After": "1"} if code == 429 else None)

    leader.proxy.on_request = on_request
    trial.note("refuses each request three times")
    await trial.apply_samples()
    return _converged(await trial.converges())


async def server_restart(trial: Trial) -> str:
    await trial.start_leader()
    trial.note("restarts the API server")
    await asyncio.to_thread(trial.setup.plane.restart_apiserver)
    trial.note("the API server is ready")
    await trial.apply_samples()
    return _converged(await trial.converges())


async def child_deleted(trial: Trial) -> str:
    slowest = 0.0
    children = await _children(trial, only_leaves=True)
    for child in children:
        await trial.setup.objects.remove([child])
        trial.note(f"deletes {child.kind.plural} {child.key}")
        slowest = max(slowest, await trial.converges())
    return f"Each of {len(children)} came back within {slowest:.1f} s."


async def child_edited(trial: Trial) -> str:
    times = []
    for child in await _children(trial):
        live = await trial.setup.objects.read(child)
        if live and (edit := _edit_for(trial, child, live)):
            await trial.setup.objects.api.patch(*child, {edit[0]: {edit[1]: edit[2]}})
            trial.note(f"edits {edit[0]}.{edit[1]} of {child.kind.plural} {child.key}")
            times.append(await trial.converges())
    if not times:
        raise NotApplicable("No child has data, replicas or a selector to edit.")
    return f"Each of {len(times)} was repaired within {max(times):.1f} s."


async def idle(trial: Trial) -> str:
    leader = await trial.start_leader()
    await trial.apply_samples()
    await trial.converges()
    for is_restart in (False, True):
        since = clock.now()
        if is_restart:
            trial.terminate(leader)
            await trial.until(lambda: leader.process.poll() is not None, "It did not exit", 30)
            await trial.remove_lock()
            await trial.start_leader()
        await asyncio.sleep(2 * trial.setup.quiet)
        if writes := trial.work_of(since=since):
            when = "After a restart" if is_restart else "With nothing to do"
            raise Failed(f"{when}, it sent {len(writes)} write(s), first {writes[0]}.")
    await trial.converges()
    return "It sent no write."


def _converged(seconds: float) -> str:
    return f"It converged in {seconds:.1f} s."


async def _children(trial: Trial, *, only_leaves: bool = False) -> list[Address]:
    """A seeded few. Deleting one that owns or holds others would need a garbage collector."""
    await trial.start_leader()
    await trial.apply_samples()
    await trial.converges()
    owners = {
        owner["uid"] for each in await trial.state() for owner in each["metadata"].get("ownerReferences", ())
    }
    children = []
    for child in sorted(trial.children(), key=lambda each: (each.kind.plural, each.key)):
        live = await trial.setup.objects.read(child)
        if live and live["kind"] != "Namespace" and not (only_leaves and live["metadata"]["uid"] in owners):
            children.append(child)
    if not children:
        raise NotApplicable("It creates no object.")
    return random.Random(trial.setup.inputs.seed).sample(children, min(len(children), _MOST_CHILDREN))


def _edit_for(trial: Trial, child: Address, live: Json) -> tuple[str, str, object] | None:
    """A part, a field and a new value: one that the operator itself gave, and gives alike in each run."""
    given = live
    with contextlib.suppress(msgspec.DecodeError):  # Go clients send protobuf
        made = (each for each in trial.work_of() if each.status == 201)
        given = parse(next(each for each in made if Address.written_by(each) == child).body)
    spec, expected = given.get("spec") or {}, trial.setup.expected
    edits: list[tuple[str, str, object]] = []
    if live["kind"] in ("ConfigMap", "Secret") and not live.get("immutable"):
        text = base64.b64encode(_EDIT.encode()).decode() if live["kind"] == "Secret" else _EDIT
        edits += [("data", key, text) for key in sorted(live.get("data") or ())]
    if isinstance(spec.get("replicas"), int) and (given is not live or spec["replicas"] != 1):  # no default
        edits.append(("spec", "replicas", spec["replicas"] + 1))
    if live["kind"] == "Service":
        edits += [("spec", "selector", {key: _EDIT}) for key in spec.get("selector") or ()]
    return next(
        (each for each in edits if not expected.is_free(expected.name_of(live), f"{each[0]}\0{each[1]}")),
        None,
    )
