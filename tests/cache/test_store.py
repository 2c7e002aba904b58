"""The store under generated schedules, against a model of the server."""

import random
from typing import NamedTuple

import pytest

from standfast.cache.entry import Entry
from standfast.cache.store import Store
from standfast.client.address import Key

KEYS = [Key("a", "one"), Key("a", "two"), Key("b", "one")]
KEY = KEYS[0]


class State(NamedTuple):
    """An object after one write."""

    key: Key
    uid: str
    version: int
    selected: bool = True
    deleted: bool = False

    @property
    def entry(self):
        return Entry(b"", self.uid, self.version) if self.selected and not self.deleted else None


class Server:
    def __init__(self):
        self.version = 1
        self.history = []
        self.objects = {}

    def write(self, key, selected):
        self.version += 1
        uid = self.objects[key].uid if key in self.objects else f"uid-{self.version}"
        self.objects[key] = State(key, uid, self.version, selected)
        self.history.append(self.objects[key])
        return self.history[-1]

    def delete(self, key):
        self.version += 1
        self.history.append(self.objects.pop(key)._replace(version=self.version, deleted=True))
        return self.history[-1]

    def visible(self):
        return {key: state.entry for key, state in self.objects.items() if state.entry}


class Follower:
    """Feeds a store as an informer does, one step at a time."""

    def __init__(self, server, server_selects):
        self.server, self.server_selects = server, server_selects
        self.store = Store()
        self.heard = {}  # what the listeners were told
        self.store.listeners.append(self._listen)
        self.acknowledged = []  # writes that this store must never be behind
        self.version = 0
        self.relist()
        self.finish()

    def _listen(self, key, old, new):
        assert self.heard.pop(key, None) == old
        if new:
            self.heard[key] = new

    def relist(self):
        self.store.begin_list()
        self._list = self._listing()

    def _listing(self):
        version, objects = self.server.version, self.server.visible()
        for key, entry in objects.items():
            yield True
            self.store.listed(key, entry)
        yield True
        self.store.end_list(version)
        self.version = version

    def step(self):
        if self.store.is_listing:
            next(self._list, None)
            return True
        state = next((each for each in self.server.history if each.version > self.version), None)
        if state is None:
            return False
        self.version = state.version
        earlier = [
            each for each in self.server.history if each.key == state.key and each.version < state.version
        ]
        if not self.server_selects or state.entry or (earlier and earlier[-1].entry):
            self.store.watched(state.key, state.entry, state.version)
            if state.deleted and not self.server_selects:
                self.store.confirm_deletion(state.uid)
        return True

    def finish(self):
        while self.step():
            pass

    def bookmark(self):
        if not self.store.is_listing:
            self.store.advance(self.version)

    def answer(self, write):
        if write.deleted:
            self.store.deleted(write.key, write.uid)
        else:
            self.store.wrote(write.key, write.entry, write.version)
        self.acknowledged.append(write)

    def check(self):
        assert dict(self.store.items()) == self.heard
        for write in self.acknowledged:
            entry = self.store.get(write.key)
            if entry:
                assert entry.version >= write.version, f"{entry} is older than {write}"
            else:
                since = [each for each in self.server.history if each.key == write.key]
                assert any(not each.entry for each in since if each.version >= write.version), write


def play(seed):
    rng = random.Random(seed)
    server, server_selects = Server(), rng.random() < 0.5
    leader, standby = Follower(server, server_selects), Follower(server, server_selects)
    answers = []
    for _ in range(80):
        key, follower = rng.choice(KEYS), rng.choice([leader, standby])
        known = leader.store.get(key)
        match rng.choices(range(8), weights=[2, 1, 3, 2, 5, 16, 1, 1])[0]:
            case 0:
                server.write(key, selected=rng.random() < 0.8)
            case 1 if key in server.objects:
                server.delete(key)
            case 2:
                answers.append(server.write(key, selected=rng.random() < 0.8))
            case 3 if key in server.objects and known and known.uid == server.objects[key].uid:
                answers.append(server.delete(key))
            case 4 if answers:
                leader.answer(answers.pop(rng.randrange(len(answers))))
            case 5:
                follower.step()
            case 6:
                follower.relist()
            case 7:
                server.version += 1  # a write to another kind
                follower.bookmark()
        leader.check()
        standby.check()
    for follower in (leader, standby):
        follower.finish()
    for write in answers:
        leader.answer(write)
    assert dict(leader.store.items()) == dict(standby.store.items()) == server.visible()


@pytest.mark.slow  # a long search
def test_a_store_is_never_behind_its_own_writes_and_converges():
    for seed in range(1500):
        try:
            play(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise


def listed(version, *states):
    store = Store()
    store.begin_list()
    for state in states:
        store.listed(state.key, state.entry)
    store.end_list(version)
    return store


def test_a_late_answer_during_a_list_does_not_undo_our_delete():
    store = listed(1, State(KEY, "uid", 1))
    store.deleted(KEY, "uid")
    store.begin_list()
    store.wrote(KEY, State(KEY, "uid", 2).entry, 2)
    assert store.get(KEY) is None


def test_a_deleted_object_stays_out_while_the_watch_replays_its_label_changes():
    store = listed(1, State(KEY, "uid", 1))
    store.deleted(KEY, "uid")
    store.watched(KEY, None, 2)
    store.watched(KEY, State(KEY, "uid", 3).entry, 3)
    assert store.get(KEY) is None


def test_a_list_from_a_restored_server_overrules_later_versions():
    store = listed(50, State(KEY, "uid", 40))
    store.wrote(KEY, State(KEY, "uid", 60).entry, 60)
    store.begin_list()
    store.listed(KEY, State(KEY, "uid", 7).entry)
    store.end_list(10)
    assert store.get(KEY).version == 7
    store.watched(KEY, State(KEY, "uid", 11).entry, 11)
    assert store.get(KEY).version == 11


@pytest.mark.parametrize("event_came", [False, True])
def test_an_object_that_we_deleted_comes_back_with_a_restore_and_can_be_deleted_again(event_came):
    state = State(KEY, "uid", 40)
    store = listed(50, state)
    store.deleted(KEY, "uid")
    if event_came:
        store.watched(KEY, None, 51)
        store.confirm_deletion("uid")
    store.begin_list()
    store.listed(KEY, state.entry)
    store.end_list(45)
    assert store.get(KEY) == state.entry
    store.deleted(KEY, "uid")
    assert store.get(KEY) is None


def test_events_with_one_version_all_count():
    store = listed(5, *(State(key, key.name, 3) for key in KEYS))
    for key in KEYS:
        store.watched(key, None, 6)
        store.advance(6)  # a bookmark
    assert len(store) == 0
