"""Drills in which a sample is edited, deleted or made again."""

import asyncio
import contextlib
import functools
import math

from aiohttp import web

from standfast.client.errors import ApiError
from standfast.client.http.request import Request
from standfast.kinds.base.wire import Json
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.testing.drills.convergence import kill_at_write, some_of
from standfast.testing.drills.edits import Edit, derived
from standfast.testing.drills.end_state import Expectation, Run
from standfast.testing.drills.inputs import Doubted, Failed, NotApplicable
from standfast.testing.drills.objects import is_kept
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial, Trials
from standfast.testing.proxy import Forward

_MOST_DERIVED = 6  # that the server stores
_MOST_TRIED = 18
_ALARMS = ("Warning", "Error")  # the types of Event; the second is kopf's
_SHOWN_OLD = "an older view"
_OLD_VIEW = 2.0  # seconds for which it is all that the operator has, besides twice the quiet time


class _NotStored(Exception):
    """The server has refused an edit."""


def edits_of(trials: Trials) -> list[Edit]:
    setup, inputs = trials.setup, trials.setup.inputs
    if inputs.edits:
        return inputs.edits
    return derived(inputs.samples, setup.subjects, inputs.prerequisites, inputs.seed, _MOST_TRIED)


async def edit(trials: Trials) -> str:
    edits, made, refused = edits_of(trials), list[str](), list[str]()
    if not edits:
        raise NotApplicable("The samples have no optional field, number, enum or list. Give --edit FILE.")
    is_given, stored = bool(trials.setup.inputs.edits), 0
    for each in edits:
        if stored == _MOST_DERIVED and not is_given:
            break
        try:
            (made if await _there_and_back(trials, each) else refused).append(each.what)
            stored += 1
        except _NotStored as error:  # in a file, that may be for a typo
            refused.append(f"{each.what} ({error})" if is_given else each.what)
        except Failed as failure:
            raise (Failed if is_given else Doubted)(str(failure), failure.differences) from None
    if not made:
        raise NotApplicable(f"Each edit was openly refused: {'; '.join(refused)}.")
    return f"There and back by {'; '.join(made)}." + (
        f" Openly refused: {'; '.join(refused)}." if refused else ""
    )


async def _there_and_back(trials: Trials, edit: Edit) -> bool:
    """False if the operator refuses it."""
    try:
        fresh = [await _made_fresh(trials, edit)]
    except Failed as failure:
        raise failure.during(f"With samples made fresh after {edit.what}") from None
    # A second run tells what is random. It is spent only where the edit brings objects or fields of its own.
    usual = trials.setup.expected
    if usual.has_unknown_places(fresh[0].end):
        fresh.append(await _made_fresh(trials, edit))
    wanted = Expectation.learned_from_runs(*fresh) if fresh[1:] else usual.for_state(fresh[0].end)

    async with trials.new() as trial:
        leader = await trial.start_converged()
        trial.rotation, trial.is_collecting = "secrets", True
        for is_down in (False, True):
            when = " while it was down" if is_down else ""
            async with trial.down(leader) if is_down else contextlib.nullcontext():
                began = clock.now()
                await _store(trial, edit, f"edits the samples: {edit.what}")
            try:
                is_refused = functools.partial(_shows_refusal, trial, wanted, began)
                # By then it has taken this edit once, so a complaint is no refusal.
                await trial.converges(wanted, unless=None if is_down else is_refused)
                is_taken = not wanted.differences(await trial.state())
            except Failed as failure:
                raise failure.during(
                    f"After {edit.what}{when}, it does not end as it does when made so"
                ) from None
            try:
                await trial.apply_samples(note="undoes the edit")
                await trial.converges()
            except UsageError:  # the server has a rule against the way back
                return is_taken
            except Failed as failure:
                raise failure.during(f"After {edit.what} and undoing that") from None
            if not is_taken:
                return False
    return True


async def _made_fresh(trials: Trials, edit: Edit) -> Run:
    async with trials.new() as trial:
        await trial.start_leader()
        await _store(trial, edit, f"applies the samples, after {edit.what}")
        return await trial.settles()


async def _store(trial: Trial, edit: Edit, note: str) -> None:
    try:
        await trial.apply_samples(edit.samples, note)
    except UsageError as error:
        raise _NotStored(error.__cause__ or error) from None


def _shows_refusal(trial: Trial, wanted: Expectation, since: float, state: list[Json]) -> bool:
    """By a Warning Event or a condition that is new, or a condition that it does not get when fresh."""
    first_said: dict[tuple[object, object], float] = {}
    for each in trial.exchanges():
        if each.resource == "events" and (event := each.answer) and event.get("type") in _ALARMS:
            first_said.setdefault((event.get("reason"), event.get("message") or event.get("note")), each.at)
    return any(at > since for at in first_said.values()) or any(
        other.has_new_complaint(obj) for other in (trial.setup.expected, wanted) for obj in state
    )


async def delete(trials: Trials) -> str:
    async with trials.new() as trial:
        await trial.start_converged()
        began = clock.now()
        await delete_samples(trial)
        await _all_gone(trial, "After the samples were deleted")
        writes = sum(each.answer is not None for each in trial.work_of(since=began))
    async with trials.new() as trial:
        async with trial.down(await trial.start_converged()):
            await delete_samples(trial)
        await _all_gone(trial, "After the samples were deleted while it was down")
    counts = some_of(writes, trials.setup.inputs)
    for count in counts:
        async with trials.new() as trial:
            leader = await trial.start_converged()
            await kill_at_write(trial, leader, count, functools.partial(delete_samples, trial))
            await _all_gone(trial, f"Killed after write {count} of {writes} of the deletion")
    kills = f", and after each of {len(counts)} kill(s)" if counts else ""
    return f"Nothing was left, also when it was down{kills}."


async def delete_samples(trial: Trial) -> str:
    """Those that the operator serves. It may need the others, such as a Secret, for its clean-up.

    Returns a version of the cluster at which one waits for its finalizers, if one does.
    """
    trial.note("deletes the samples")
    trial.is_collecting = True
    await trial.state()  # to know their UIDs
    versions = [await trial.setup.objects.delete(address) for address in trial.subjects]
    return next(filter(None, versions), "")


async def _all_gone(trial: Trial, when: str, *, only_samples: bool = False) -> None:
    """And stays so for a while, since work that was under way may make something again."""
    objects, patience = trial.setup.objects, 0 if only_samples else trial.setup.quiet
    give_up, clean_since = clock.now() + trial.setup.inputs.timeout, math.inf
    while True:
        await trial.state()
        made = [] if only_samples else trial.children(since=trial.applied_at)
        # While a sample is there, its children are no news.
        left = await objects.read_all(trial.subjects) or [
            each
            for each in await objects.read_all(made)
            if "deletionTimestamp" in each["metadata"] or not is_kept(each)
        ]
        clean_since = math.inf if left else min(clean_since, clock.now())
        if clock.now() >= clean_since + patience:
            return
        if left and clock.now() >= give_up:
            raise trial.failure([_why_left(each) for each in left]).during(when)
        await asyncio.sleep(max(0.1, patience / 10))


def _why_left(obj: Json) -> str:
    metadata = obj["metadata"]
    name = f"{obj['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"
    if "deletionTimestamp" in metadata:
        return f"{name}: it still waits for the finalizer {', '.join(metadata.get('finalizers', ()))}"
    return f"{name}: it is left" + ("" if metadata.get("ownerReferences") else ", and has no owner")


async def recreate(trials: Trials) -> str:
    for is_held_back in (False, True):
        async with trials.new() as trial:
            leader = await trial.start_converged()
            if is_held_back:
                _miss_from_deletion(trial, leader)
            await _make_again(trial)
            if is_held_back:
                leader.proxy.on_event = None
                leader.proxy.expire_watches()
                trial.note("ends the watches, so that it lists again")
            try:
                await trial.converges()
            except Failed as failure:
                unseen = ", which its watch missed" if is_held_back else ""
                raise failure.during(f"After the samples were deleted and made again{unseen}") from None
    return "It served the new objects, also when its watch had missed the deletion."


async def _make_again(trial: Trial) -> str:
    """Returns a version of the cluster at which the old samples were still there, or on their way out."""
    version = await trial.setup.objects.version()
    version = await delete_samples(trial) or version
    await _all_gone(trial, "After the samples were deleted", only_samples=True)
    await trial.state()  # so the garbage collector has been quick
    trial.rotation = "any"
    await trial.apply_samples(note="makes the samples again")
    return version


def _miss_from_deletion(trial: Trial, leader: Replica) -> None:
    """It must hear enough to remove its finalizers."""
    names, missing = {(each.kind.plural, each.key.name) for each in trial.subjects}, set[tuple[str, str]]()

    async def on_event(request: web.Request, event: Json) -> Json | None:
        exchange = leader.proxy.exchange_of(request)
        which = (exchange.resource, event["object"].get("metadata", {}).get("name", ""))
        if which in names and (event["type"] == "DELETED" or which in missing):
            missing.add(which)
            exchange.fault = "events dropped"
            return None
        return event

    leader.proxy.on_event = on_event


async def stale(trials: Trials) -> str:
    if not trials.setup.takes_any_age:
        raise NotApplicable("Its lists ask for the latest, so no server may give it an older view.")
    async with trials.new() as trial:
        leader = await trial.start_converged()
        trial.rotation, trial.is_collecting, moments = "any", True, {}
        for each in edits_of(trials)[:3]:
            with contextlib.suppress(UsageError):
                await trial.apply_samples(each.samples, note=f"edits the samples: {each.what}")
                await trial.settles()
                moments[f"from after {each.what}"] = await trial.setup.objects.version()
        moments["from when their namesakes were being deleted"] = await _make_again(trial)
        await trial.settles()
        for when, version in moments.items():
            before = {each["metadata"]["uid"]: each for each in await trial.state()}
            leader = await _with_old_view(trial, leader, version, when)
            await trial.settles()  # as it catches up, it hears of deletions that are long past
            after = {
                each["metadata"]["uid"]
                for each in await trial.state()
                if "deletionTimestamp" not in each["metadata"]
            }
            if lost := [
                trial.setup.expected.name_of(each) for uid, each in before.items() if uid not in after
            ]:
                differences = [f"{each}: it was deleted" for each in lost]
                raise Failed(f"Shown the samples {when}, it deleted {', '.join(lost)}.", differences)
        if not any(each.fault == _SHOWN_OLD for each in trial.exchanges()):
            raise NotApplicable("None of its lists could be given an older view.")
    return f"It destroyed nothing in {len(moments)} older view(s)."


async def _with_old_view(trial: Trial, leader: Replica, version: str, when: str) -> Replica:
    """As an API server whose cache lags: lists that take any age get that version, and their watches wait."""
    leader.kill()
    await trial.remove_lock()
    has_caught_up, lagging = asyncio.Event(), set[str]()

    async def on_request(replica: Replica, request: web.Request, forward: Forward) -> web.StreamResponse:
        exchange = replica.proxy.exchange_of(request)
        if exchange.verb == "watch" and exchange.path in lagging:
            await has_caught_up.wait()
        if has_caught_up.is_set() or not exchange.takes_any_age or exchange.resource == "leases":
            return await forward()
        query = {name: value for name, value in request.query.items() if name != "limit"}
        query |= {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        try:
            old = await trial.setup.objects.api.transport.send(
                Request("GET", request.path, "list", 10.0, query)
            )
        except ApiError:
            return await forward()
        lagging.add(exchange.path)
        exchange.status, exchange.fault = 200, _SHOWN_OLD
        return web.Response(body=old, content_type="application/json")

    trial.note(f"restarts it with a view {when}")
    leader = await trial.start_leader(on_request=on_request)
    await asyncio.sleep(_OLD_VIEW + 2 * trial.setup.quiet)
    has_caught_up.set()
    trial.note("lets its view catch up")
    return leader
