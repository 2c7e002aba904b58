"""No plan, from any state, takes a healthy quorum away. And from a sound state, every plan ends."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standfast.controllers.etcd.plan import (
    AddLearner,
    Blocked,
    Cluster,
    Desired,
    Member,
    MoveLeadership,
    Promote,
    Remove,
    next_step,
)

IDS = st.integers(1, 8)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=1500)


def member(number, is_learner=False, is_healthy=True):
    return Member(number, str(number), (f"peer{number}",), is_learner, (), "" if is_healthy else "down")


def desire(numbers):
    return [Desired(str(number), f"peer{number}", f"client{number}") for number in sorted(numbers)]


@st.composite
def clusters(draw):
    mostly = st.sampled_from([True, True, True, False])
    members = [
        member(number, not draw(mostly), draw(mostly)) for number in sorted(draw(st.sets(IDS, min_size=1)))
    ]
    return Cluster(
        tuple(members), draw(st.sampled_from([0, *(each.id for each in members if not each.is_learner)]))
    )


def after(cluster, change):
    """A new learner is down: the worst case."""
    members = {each.id: each for each in cluster.members}
    match change:
        case AddLearner(desired):
            members[int(desired.name)] = member(int(desired.name), is_learner=True, is_healthy=False)
        case Promote(learner):
            members[learner.id] = replace(learner, is_learner=False)
        case Remove(leaving):
            del members[leaving.id]
        case MoveLeadership(_, heir):
            return replace(cluster, leader=heir.id)
    return replace(cluster, members=tuple(members.values()))


def has_quorum(cluster):
    health = [each.is_healthy for each in cluster.members if not each.is_learner]
    return health.count(True) > health.count(False)


@seeded
@given(clusters(), st.sets(IDS, min_size=1), st.sets(IDS, max_size=2))
@pytest.mark.slow  # a long search
def test_no_step_takes_a_quorum_away(cluster, wanted, spared):
    for _ in range(40):
        step = next_step(desire(wanted), cluster, spared)
        if step is None or isinstance(step, Blocked):
            return
        assert has_quorum(cluster)
        match step:
            case Remove(leaving):
                assert leaving.id not in {*wanted, *spared, cluster.leader}
                others = [
                    each for each in cluster.members if each.id not in {*wanted, *spared, cluster.leader}
                ]
                assert leaving.is_learner or not leaving.is_healthy or all(each.is_healthy for each in others)
            case Promote(learner):
                assert learner.is_healthy
            case AddLearner():
                assert all(each.is_healthy and not each.is_learner for each in cluster.members)
            case MoveLeadership(_, heir):
                assert (heir.is_healthy, heir.is_learner, heir.id in wanted) == (True, False, True)
        cluster = after(cluster, step)
        assert has_quorum(cluster)
    raise AssertionError("the plan does not end")


@seeded
@given(clusters(), st.sets(IDS, min_size=1))
@pytest.mark.slow  # a long search
def test_every_plan_ends_as_desired_once_the_desired_members_run(cluster, wanted):
    for _ in range(40):
        started = [
            replace(each, problem="") if each.id in {*wanted, cluster.leader} else each
            for each in cluster.members
        ]
        cluster = replace(cluster, members=tuple(started))
        step = next_step(desire(wanted), cluster)
        if not has_quorum(cluster):
            assert step.reason == "NoQuorum"
            return
        if step is None:
            break
        assert not isinstance(step, Blocked)
        cluster = after(cluster, step)
    assert {each.id: each.is_learner for each in cluster.members} == dict.fromkeys(wanted, False)


def test_a_healthy_member_goes_only_after_its_replacement_votes():
    cluster, steps = Cluster((member(1), member(2), member(3)), leader=1), []
    while step := next_step(desire({2, 3, 4}), cluster):
        steps.append(type(step))
        cluster = after(cluster, step)
        cluster = replace(cluster, members=tuple(replace(each, problem="") for each in cluster.members))
    assert steps == [AddLearner, Promote, MoveLeadership, Remove]


def test_a_healthy_member_stays_while_its_replacement_cannot_join():
    cluster = Cluster((member(1), member(2), member(3), member(5, is_learner=True)), leader=2)
    assert next_step(desire({2, 3, 4}), cluster, spared={5}).reason == "PodAbsent"


def test_the_leader_is_the_last_of_the_surplus_to_go():
    cluster = Cluster((member(1), member(2), member(3)), leader=1)
    assert next_step(desire({3}), cluster) == Remove(member(2))


def test_a_member_whose_pod_is_being_deleted_is_neither_added_nor_promoted():
    first, second = desire({1, 2})
    desired = [first, replace(second, may_join=False)]
    assert next_step(desired, Cluster((member(1),), leader=1)) is None
    with_learner = Cluster((member(1), member(2, is_learner=True)), leader=1)
    assert "its Pod is being deleted" in next_step(desired, with_learner).message


def test_leadership_moves_only_to_a_healthy_member():
    cluster = Cluster((member(1), member(2, is_healthy=False), member(3), member(4)), leader=1)
    assert next_step(desire({2, 3, 4}), cluster) == MoveLeadership(member(1), member(3))
