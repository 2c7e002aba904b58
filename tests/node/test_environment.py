import os

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standfast.kinds.core_v1 import ConfigMap, Pod, Secret
from standfast.node.pods.environment import MissingSource, amount, data_of, environment, expand, host_capacity
from standfast.support.redaction import MASK, redact

STORED = {
    ("ConfigMap", "settings"): {"A": b"map", "B": b"$(A)"},
    ("Secret", "login"): {"A": b"a-password-for-a-pod"},
    ("Secret", "binary"): {"nul": b"a\0b", "latin": b"\xe9"},
}


async def variables(**container):
    async def read(kind, name):
        return STORED.get((kind, name))

    manifest = {
        "metadata": {"name": "web", "namespace": "shop", "labels": {"app": "till"}},
        "spec": {"nodeName": "one", "containers": [{"name": "app", **container}]},
        "status": {"podIP": "127.0.0.1", "hostIPs": [{"ip": "127.0.0.1"}, {"ip": "::1"}]},
    }
    pod = msgspec.convert(manifest, Pod)
    return await environment(pod, pod.spec.containers[0], read)


async def value(resources=None, **source):
    return (await variables(env=[{"name": "V", "valueFrom": source}], resources=resources)).get("V")


async def test_later_variables_win_and_see_only_earlier_ones():
    found = await variables(
        envFrom=[{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}, "prefix": "S_"}],
        env=[{"name": "A", "value": "$(A) $(B) $(C) $$(A)"}, {"name": "C"}],
    )
    assert found == {"A": "map $(A) $(C) $(A)", "B": "$(A)", "S_A": "a-password-for-a-pod", "C": ""}
    assert redact(found["S_A"]) == MASK


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("metadata.namespace", "shop"),
        ("metadata.labels['app']", "till"),
        ("metadata.annotations['app']", ""),
        ("spec.nodeName", "one"),
        ("status.podIP", "127.0.0.1"),
        ("status.hostIPs", "127.0.0.1,::1"),
    ],
)
async def test_fields_come_from_the_pod(path, expected):
    assert await value(fieldRef={"fieldPath": path}) == expected


@pytest.mark.parametrize(
    ("resources", "resource", "divisor", "expected"),
    [
        ({"limits": {"cpu": "1100m"}}, "limits.cpu", None, 2),
        ({"limits": {"cpu": 0.2}}, "requests.cpu", "1m", 200),
        ({"requests": {"memory": "1e9"}}, "requests.memory", "1Mi", 954),
        (None, "requests.memory", "0", 0),
        (None, "limits.cpu", "0", os.cpu_count()),
        (None, "limits.memory", None, amount(host_capacity()["memory"])),
    ],
)
async def test_resources_round_up_and_limits_default_to_the_host(resources, resource, divisor, expected):
    assert await value(resources, resourceFieldRef={"resource": resource, "divisor": divisor}) == str(
        expected
    )


@pytest.mark.parametrize("name", ["login", "absent"])
async def test_a_missing_key_is_named_unless_it_is_optional(name):
    with pytest.raises(MissingSource, match=f"Secret shop/{name} .*'user'"):
        await value(secretKeyRef={"name": name, "key": "user"})
    assert await value(secretKeyRef={"name": name, "key": "user", "optional": True}) is None


async def test_any_bytes_but_nul_reach_the_process():
    assert os.fsencode(await value(secretKeyRef={"name": "binary", "key": "latin"})) == b"\xe9"
    with pytest.raises(MissingSource, match="'nul' of Secret shop/binary holds a NUL"):
        await value(secretKeyRef={"name": "binary", "key": "nul"})


async def test_references_that_keep_doubling_are_refused():
    with pytest.raises(MissingSource, match="limit"):
        await variables(env=[{"name": "A", "value": "$(A)$(A)"}] * 22)


def test_string_data_wins_and_binary_data_gives_no_variables():
    assert data_of(Secret(data={"a": b"1", "b": b"2"}, string_data={"a": "3"})) == {"a": b"3", "b": b"2"}
    assert data_of(ConfigMap(data={"a": "1"}, binary_data={"b": b"2"})) == {"a": b"1"}


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["$", "(", ")", "A", "\n", "$(A)", "$("])).map("".join))
def test_expansion_agrees_with_a_scan_from_the_left(text):
    known = {"A": "$(A)$$"}
    expected, rest = "", text
    while rest:
        if rest.startswith("$$"):
            expected, rest = expected + "$", rest[2:]
        elif rest.startswith("$(") and ")" in rest:
            name, rest = rest[2:].split(")", 1)
            expected += known.get(name, f"$({name})")
        else:
            expected, rest = expected + rest[0], rest[1:]
    assert expand(text, known) == expected
    assert expand(text.replace("$", "$$"), known) == text
