"""What the operator does undisturbed, and the drills in which it must get that done all the same."""

import asyncio
import base64
import collections
import contextlib
import functools
import itertools
import math
import random
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from standfast.kinds.base.wire import Json, parse
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.testing.drills.end_state import Run
from standfast.testing.drills.inputs import Failed, Inputs, NotApplicable
from standfast.testing.drills.objects import Address, has_run, is_kept, is_work
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial, Trials
from standfast.testing.proxy import Forward, resumes

_MOST_CHILDREN = 5
_EDIT = "edited-by-hand"


async def run_undisturbed(trial: Trial) -> Run:
    """It also notes the lock, the number of writes and the pauses between them."""
    setup, leader = trial.setup, await trial.start_leader()
    began = clock.now()
    await trial.apply_samples()
    given = {each["metadata"]["uid"]: each for each in trial.applied}
    await trial.until(
        # Until its answer is there, the taking of the lock looks like work too.
        lambda: any(each.answer or each.status >= 400 for each in trial.work_of(since=began)),
        "The operator wrote nothing for the samples",
    )
    run = await trial.settles()
    since = trial.changed_at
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
    setup.takes_any_age = any(each.takes_any_age for each in leader.proxy.exchanges)
    ends = {each["metadata"]["uid"]: each for each in run.end}
    served = {each["metadata"]["uid"] for each in run.history}
    served |= {owner["uid"] for each in run.end for owner in each["metadata"].get("ownerReferences", ())}
    places = {place: ends[uid] for place, uid in enumerate(given) if uid in ends}
    setup.subjects = {
        place: each for place, each in places.items() if each["metadata"]["uid"] in served
    } or places
    setup.does_anything = any(
        each.verb == "delete"
        or _content(each.answer) != _content(given.get(each.answer["metadata"].get("uid"), {}))
        for each in trial.work_of(since=began)
        if each.answer and "metadata" in each.answer
    )
    await trial.check_assertion()
    return run._replace(end=trial.judged_part(run.end))


def _content(obj: Json) -> Json:
    """All but what any framework writes for itself."""
    status = (
        {name: each for name, each in (obj.get("status") or {}).items() if name != "kopf"}
        if isinstance(obj.get("status"), dict)
        else {}
    )
    return obj | {"metadata": obj.get("metadata", {}).get("labels"), "status": status}


def some_of(writes: int, inputs: Inputs) -> list[int]:
    """The writes to kill it after."""
    return sorted(random.Random(inputs.seed).sample(range(1, writes + 1), min(writes, inputs.most_kills)))


async def sigkill(trials: Trials) -> str:
    writes = trials.setup.writes
    counts = some_of(writes, trials.setup.inputs)
    for count in counts:
        try:
            async with trials.new() as trial:
                await kill_at_write(trial, await trial.start_leader(), count, trial.apply_samples)
                await trial.converges()
        except Failed as failure:
            raise failure.during(f"Killed after write {count} of {writes}") from None
    return f"Killed after each of {len(counts)} write(s), out of {writes}."


async def kill_at_write(
    trial: Trial, leader: Replica | None, count: int, act: Callable[[], Awaitable[object]]
) -> None:
    """Kills the leader, or a new one, at that write from now on. Returns once its successor leads."""
    stored: list[float] = []  # when each write was

    async def on_request(replica: Replica, request: web.Request, forward: Forward) -> web.StreamResponse:
        exchange, response = replica.proxy.exchange_of(request), await forward()
        if exchange.answer is not None and is_work(exchange, trial.lock):
            stored.append(clock.now())
        if len(stored) == count and replica.is_wanted:
            replica.kill()
            trial.note(f"kills the leader after write {count}, before it hears the answer")
        return response

    if leader:
        leader.proxy.on_request = functools.partial(on_request, leader)
    victim = leader or await trial.start_leader(on_request=on_request)
    # With webhooks, the samples after the first may find nobody to call.
    is_done = False
    with contextlib.suppress(*([UsageError] if trial.setup.webhooks else [])):
        await act()
        is_done = True
    began, patience = clock.now(), 3 * trial.setup.quiet + 2  # it may need fewer writes this time
    await trial.until(
        lambda: not victim.is_wanted or clock.now() > max([began, *stored]) + patience, "", math.inf
    )
    victim.kill()
    await trial.remove_lock()  # it is known to be dead, so nobody need wait for its lock to expire
    await trial.start_leader()
    if not is_done:
        await act()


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
    children = await _children(trial, to_delete=True)
    trial.rotation = "any"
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
    leader = await trial.start_converged()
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


async def _children(trial: Trial, *, to_delete: bool = False) -> list[Address]:
    """A seeded few. Deleting one that owns or holds others needs a collector, and a kept one loses data."""
    await trial.start_converged()
    owners = {
        owner["uid"] for each in await trial.state() for owner in each["metadata"].get("ownerReferences", ())
    }
    children = []
    for child in sorted(trial.children(), key=lambda each: (each.kind.plural, each.key)):
        live = await trial.setup.objects.read(child)
        if not live or live["kind"] == "Namespace":
            continue
        if not (to_delete and (live["metadata"]["uid"] in owners or is_kept(live) or has_run(live))):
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
