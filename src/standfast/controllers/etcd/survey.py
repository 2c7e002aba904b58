"""Finding out what a cluster is like just now."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from standfast import Stalled, Waiting
from standfast.controllers.etcd.gateway import EtcdError, Gateway, ListedMember, StatusResponse
from standfast.controllers.etcd.kind import URL_PATTERN
from standfast.controllers.etcd.plan import Cluster, Desired, Member, desired_for

_MOST_PROBES = 64


@dataclass(frozen=True)
class _Probe:
    url: str
    report: StatusResponse | None = None
    problem: str = ""

    @property
    def cluster_id(self) -> str:
        return f"{self.report.header.cluster_id:x}" if self.report else ""


async def survey(
    etcd: Gateway, desired: Sequence[Desired], known_urls: Iterable[str], pinned: str | None
) -> tuple[str, Cluster]:
    """The cluster's ID and state. `known_urls` keep it within reach when every desired member is new."""
    desired_urls = [each.client_url for each in desired]
    probes = await _probe_all(etcd, [*desired_urls, *known_urls])
    cluster_id = _only_cluster([probes[url] for url in desired_urls], pinned)
    leader, listed = await _list_members(etcd, list(probes.values()), cluster_id)
    answering = {probe.report.header.member_id for probe in probes.values() if probe.report}
    advertised = [url for each in listed if each.id not in answering for url in each.client_urls]
    probes |= await _probe_all(etcd, [url for url in advertised if url not in probes])
    members = [
        _member(each, desired, probes, cluster_id) for each in sorted(listed, key=lambda each: each.id)
    ]
    return cluster_id, Cluster(tuple(members), leader)


async def _probe_all(etcd: Gateway, urls: Sequence[str]) -> dict[str, _Probe]:
    usable = [url for url in dict.fromkeys(urls) if re.fullmatch(URL_PATTERN, url)][:_MOST_PROBES]
    async with asyncio.TaskGroup() as tasks:
        probing = {url: tasks.create_task(_probe(etcd, url)) for url in usable}
    return {url: task.result() for url, task in probing.items()}


async def _probe(etcd: Gateway, url: str) -> _Probe:
    report = None
    try:
        report = await etcd.status(url)
        if not report.leader:
            return _Probe(url, report, "it has no leader")
        await etcd.read(url, needs_quorum=not report.is_learner)
    except EtcdError as error:
        return _Probe(url, report, str(error))
    return _Probe(url, report)


def _only_cluster(probes: Sequence[_Probe], pinned: str | None) -> str:
    answers = [probe for probe in probes if probe.report]
    expected = pinned or next((probe.cluster_id for probe in answers), "")
    for probe in answers:
        if probe.cluster_id != expected:
            raise Stalled(
                "WrongCluster",
                f"{probe.url} answers for the cluster {probe.cluster_id}, not {expected}, so nothing is "
                "changed. Correct that URL, or stop that member and empty its data directory. To manage "
                "another cluster, delete this object and create it again.",
            )
    return expected


async def _list_members(
    etcd: Gateway, probes: Sequence[_Probe], cluster_id: str
) -> tuple[int, list[ListedMember]]:
    """From a healthy voter if there is one: it has just shown that it holds every committed change."""
    problems = [probe.problem for probe in probes if probe.problem]
    for probe in sorted(probes, key=lambda probe: bool(probe.problem)):
        if probe.report and not probe.report.is_learner and probe.cluster_id == cluster_id:
            try:
                listing = await etcd.members(probe.url)
            except EtcdError as error:
                problems.append(str(error))
                if not probe.problem:
                    break  # the next may be one that lags
            else:
                if listing.header == probe.report.header:
                    return probe.report.leader, listing.members
    raise Waiting(
        "Unreachable",
        f"No voter answers: {'; '.join(problems) or 'only learners do'}. Is etcd running?",
        after=2,
    )


def _member(
    listed: ListedMember, desired: Sequence[Desired], probes: dict[str, _Probe], cluster_id: str
) -> Member:
    own = [
        probe
        for probe in probes.values()
        if probe.report and (probe.cluster_id, probe.report.header.member_id) == (cluster_id, listed.id)
    ]
    own.sort(key=lambda probe: bool(probe.problem))
    member = Member(listed.id, listed.name, listed.peer_urls, listed.is_learner)
    if own:
        problem = own[0].problem
    elif not listed.client_urls:
        problem = "it has not started"
    else:
        wish = desired_for(member, desired)
        tried = probes.get(wish.client_url if wish else listed.client_urls[0])
        problem = (tried and tried.problem) or "it does not answer at its client URL"
    answers_at = tuple(probe.url for probe in own)
    return Member(listed.id, listed.name, listed.peer_urls, listed.is_learner, answers_at, problem)
