"""Each parser reads back what is valid, and quickly gives a value or a UsageError for any other text."""

import base64
import contextlib
import copy
import json
import time
from fractions import Fraction
from typing import Literal

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from standfast.client.address import Key, collection_path, object_path
from standfast.client.config.tls import Pem
from standfast.client.patches import json_patch, merge_patch, replay
from standfast.client.selectors import Selector
from standfast.kinds.base.derived import kind_named
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.node.pods.environment import amount
from standfast.node.shutdown.plan import ShutdownPlan
from standfast.operator.declarations import VERBS, Permission, understand_permissions
from standfast.operator.probes import parse_address
from standfast.reconcile.children.applied import _amount as applied_amount
from standfast.support.clock import format_duration, parse_duration
from standfast.support.errors import UsageError
from standfast.support.yaml_files import parse_documents
from standfast.support.yaml_output import dump_documents
from standfast.testing.drills.inputs import read_objects
from standfast.testing.proxy import Exchange

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def one_of(*choices):
    return st.sampled_from(choices)


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def read_yaml(text):
    return [document.data() for document in parse_documents(text, source="f")]


def exactly(value):
    """To compare by, since Python takes true for 1."""
    return json.dumps(value, sort_keys=True)


# Each parser, and the pieces that its language is made of.
PARSERS = {
    "duration": (parse_duration, ["1", "1s", "11m", ".", "ms", "-", " "]),
    "selector": (Selector.parse, ["a", "a,", "a in (", ",", "(", ")", "!", "=", "/", ".", " "]),
    "address": (parse_address, ["[", "]", ":", "1", ".", "a", ":80"]),
    "shutdown table": (ShutdownPlan.parse, ["0=", "1", "1s", ",", "=", "-", " "]),
    "kind": (kind_named, ["v1/", "apps/", "a", "A", "Pod", ".", "/", "1"]),
    "permission": (lambda text: understand_permissions({text: ["get"]}), ["a", "a.", ".", "/", "-", "*"]),
    "path": (
        lambda text: Exchange.of("GET", text, {}, b"", 0),
        ["/api/v1", "/namespaces", "/watch", "/", "a"],
    ),
    "YAML": (read_yaml, ["a", "-", "1", "1_", ".", " ", "a: ", '"', "\\", "\t", "\xa0", "\ufeff"]),
    "PEM": (lambda text: Pem("ca", text=text).read("A"), ["-----BEGIN A-----", "-----END A-----", "A", " "]),
    "quantity": (amount, ["1", ".", "e", "E", "Ki", "m", "+", "-"]),
    "applied quantity": (applied_amount, ["1", ".", "e", "Ki", "m"]),
}


@pytest.mark.parametrize("name", PARSERS)
def test_any_text_gives_a_value_or_a_usage_error(name):
    parse, pieces = PARSERS[name]

    @seeded
    @given(joined(pieces, 6) | joined([*pieces, *"\n\0²٣é\udc80"], 6))
    def check(text):
        with contextlib.suppress(UsageError):
            parse(text)

    check()


@pytest.mark.parametrize("name", PARSERS)
def test_long_text_is_decided_quickly(name):
    parse, pieces = PARSERS[name]
    for piece in pieces:
        started = time.process_time()
        with contextlib.suppress(UsageError):
            parse(pieces[0] + piece * 50_000 + "?")
        with contextlib.suppress(UsageError):
            parse(piece * 50_000 + "?")
        assert time.process_time() - started < 1, piece


@seeded
@given(st.lists(st.tuples(st.integers(0, 10**6), one_of("ms", "s", "m", "h")), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    milliseconds = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
    expected = sum(tenths * milliseconds[unit] for tenths, unit in parts) / 10_000
    assert parse_duration("".join(f"{tenths / 10}{unit}" for tenths, unit in parts)) == pytest.approx(
        expected
    )


@seeded
@given(st.integers(0, 86_399))
def test_a_duration_below_a_day_reads_back_to_its_two_largest_units(seconds):
    assert parse_duration(format_duration(seconds)) == seconds - (seconds % 60 if seconds >= 3600 else 0)


LABEL_KEYS, LABEL_VALUES = one_of("a", "in", "example.com/B_1"), one_of("", "x", "notin", "1.0-rc")
TERMS = {
    "{key}": lambda found, values: found is not None,
    "!{gap}{key}": lambda found, values: found is None,
    "{key}{gap}={gap}{first}": lambda found, values: found == values[0],
    "{key}=={first}": lambda found, values: found == values[0],
    "{key}{gap}!={first}": lambda found, values: found != values[0],
    "{key} in{gap}({all})": lambda found, values: found in values,
    "{key} notin ({gap}{all})": lambda found, values: found not in values,
}


@seeded
@given(
    st.lists(
        st.tuples(one_of(*TERMS), LABEL_KEYS, st.lists(LABEL_VALUES, min_size=1, max_size=3)), max_size=3
    ),
    st.lists(st.dictionaries(LABEL_KEYS, LABEL_VALUES), min_size=3, max_size=3),
    one_of("", " "),
)
def test_a_selector_reads_back_and_matches_as_a_plain_model_does(terms, label_sets, gap):
    comma = f",{gap}"
    selector = Selector.parse(
        comma.join(form.format(key=key, gap=gap, first=of[0], all=comma.join(of)) for form, key, of in terms)
    )
    assert Selector.parse(str(selector)) == selector
    for labels in label_sets:
        assert selector.matches(labels) == all(TERMS[form](labels.get(key), of) for form, key, of in terms)


@seeded
@given(st.ip_addresses().map(str) | one_of("localhost", "a-1.example.com"), st.integers(0, 65535))
def test_an_address_reads_back(host, port):
    written = f"[{host}]" if ":" in host else host
    assert parse_address(f"{written}:{port}") == (host, port)
    with pytest.raises(UsageError, match="HOST:PORT"):
        parse_address(f"{written}:{port + 65536}")


@seeded
@given(st.dictionaries(st.integers(-(2**31), 2**31), st.integers(0, 9999), min_size=1), one_of("", " "))
def test_a_shutdown_table_reads_back_in_order(rows, gap):
    table = ",".join(f"{gap}{priority}{gap}={gap}{seconds}s" for priority, seconds in rows.items())
    assert list(ShutdownPlan.parse(table).groups) == sorted(rows.items())
    with pytest.raises(UsageError, match="each priority once"):
        ShutdownPlan.parse(f"{table},{min(rows)}=1s")


GROUPS, VERSIONS = one_of("apps", "example.com", "apps.example.com"), one_of("v1", "v2beta1")


@seeded
@given(GROUPS, VERSIONS, one_of("Deployment", "DeploymentSpec", "Resource", "None", "S3Bucket"))
def test_a_kind_reads_back(group, version, name):
    kind = kind_of(kind_named(f"{group}/{version}/{name}"))
    assert (kind.group, kind.version, kind.name) == (group, version, name)
    assert kind.is_guess == ((group, version, name) != ("apps", "v1", "Deployment"))


@seeded
@given(st.just("") | GROUPS, one_of("pods", "a-1s"), one_of("", "/scale"), st.lists(one_of(*VERBS)))
def test_a_permission_reads_back(group, plural, below, verbs):
    name = Kind(group, "v1", "Any", plural).resource + below
    assert understand_permissions({name: verbs}) == [Permission(group, plural + below, tuple(verbs), None)]


@pytest.mark.parametrize("verbs", [None, True, 1])
def test_verbs_that_are_no_list_are_refused(verbs):
    with pytest.raises(UsageError, match="Choose from: get"):
        understand_permissions({"pods": verbs})


NAMES = one_of("a", "watch", "status", "namespaces", "system:node")


@seeded
@given(
    st.just("") | GROUPS,
    VERSIONS,
    st.just("") | NAMES,
    NAMES,
    one_of("", "status", "finalize"),
    st.booleans(),
)
def test_a_path_that_the_client_builds_reads_back(group, version, namespace, name, below, watches):
    plural = "pods" if namespace else "namespaces"
    kind = Kind(group, version, "Any", plural, "Namespaced" if namespace else "Cluster")
    one = Exchange.of("PUT", object_path(kind, Key(namespace, name), below), {}, b"", 0)
    many = Exchange.of("GET", collection_path(kind, namespace), {"watch": str(watches)}, b"", 0)
    for each in (one, many):
        assert (each.group, each.version, each.namespace, each.resource) == (
            group,
            version,
            namespace,
            plural,
        )
    assert (one.verb, one.name, one.subresource, one.is_write) == ("update", name, below, True)
    assert (many.verb, many.name, many.is_write) == ("watch" if watches else "list", "", False)


def objects(keys, leaves):
    def around(inner):
        return st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3)

    return st.dictionaries(keys, st.recursive(leaves, around, max_leaves=4), max_size=3)


PATCH_KEYS, PATCH_LEAVES = one_of("a", "", "a/b", "~1"), one_of(0, 1, True, False, "", "1")
WITH_NULLS = objects(PATCH_KEYS, PATCH_LEAVES | st.none())


@seeded
@given(WITH_NULLS, WITH_NULLS)
@example({"a": 1, "b": [{"c": 0}]}, {"a": True, "b": [{"c": False}]})
def test_a_json_patch_leads_to_the_target(before, after):
    patched = copy.deepcopy(before)
    for step in json_patch(before, after):
        *parents, last = (part.replace("~1", "/").replace("~0", "~") for part in step["path"].split("/")[1:])
        holder = patched
        for parent in parents:
            holder = holder[parent]
        assert (last in holder) == (step["op"] != "add")
        if step["op"] == "remove":
            del holder[last]
        else:
            holder[last] = step["value"]
    assert exactly(patched) == exactly(after)
    assert json_patch(after, patched) == []
    assert exactly(replay(before, after, before, unchanged=True)) == exactly(after)


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    both = target | {key: merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if patch.get(key, "kept") is not None}


@seeded
@given(WITH_NULLS, objects(PATCH_KEYS, PATCH_LEAVES))  # a merge patch cannot set a null
@example({"a": 1, "b": [{"c": 0}]}, {"a": True, "b": [{"c": False}]})
def test_a_merge_patch_leads_to_the_target(before, after):
    assert exactly(merged(before, merge_patch(before, after))) == exactly(after)


def test_a_whole_number_needs_no_patch_for_its_spelling():
    assert json_patch({"a": [1]}, {"a": [1.0]}) == [] and merge_patch({"a": 1}, {"a": 1.0}) == {}


TEXTS = joined(
    [*"a1. \n\t\r\\\"'#:-/é🚀\0\x7f\x85\xa0\u2028\ufeff\uffff", "<<", "no", "1e3", "---", "\\ud83d"], 4
)
NUMBERS = st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)


@settings(seeded, max_examples=100)
@given(objects(TEXTS, TEXTS | NUMBERS | st.booleans() | st.none()))
@example({"a": "b \u2028 c\x85\x7f\uffff"})
def test_json_and_dumped_yaml_read_back(value):
    for text in (
        json.dumps(value),
        json.dumps(value, indent="\t", ensure_ascii=False),
        dump_documents([value]),
    ):
        assert exactly(read_yaml(text)) == exactly([value]), text


class Rule(msgspec.Struct, rename="camel"):
    scope: Literal["", "Cluster", "Namespaced"] | None = None
    values_from: list[Literal["ConfigMap", "Secret"]] = []
    rules: "dict[str, Rule | bool]" = {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scope: CLUSTER", "line 1: .* at `scope`. Choose from: Cluster, Namespaced.$"),
        ("valuesFrom:\n- Secret\n- secret", "line 3: .* Choose from: ConfigMap, Secret.$"),
        ("rules: {a: {scope: x}}", "line 1: .* Choose from: Cluster, Namespaced.$"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(text, message):
    with pytest.raises(UsageError, match=message):
        parse_documents(text, source="f")[0].convert(Rule)


def test_a_faulty_item_of_a_list_is_named_by_its_own_line(tmp_path):
    item = "- {apiVersion: v1, kind: Pod, metadata: {name: %s}}\n"
    (tmp_path / "f").write_text("kind: List\nitems:\n" + item % "a" + item % "7")
    with pytest.raises(UsageError, match=r"line 4: .* Check its metadata\.name"):
        read_objects([tmp_path / "f"])


def test_many_merges_are_read_quickly():
    text = "<<: [" + ",".join(f"{{k{n}: 1}}" for n in range(30_000)) + "]"
    started = time.process_time()
    assert len(read_yaml(text)[0]) == 30_000
    assert time.process_time() - started < 3


@seeded
@given(
    st.lists(st.tuples(one_of("CERTIFICATE", "EC PRIVATE KEY"), st.binary(max_size=99)), max_size=3),
    one_of("\n", "\r\n"),
    one_of("", "# a comment\n", "subject=CN = é\n", "-----BEGIN CERTIFICATE-----\n"),
)
def test_pem_blocks_of_one_type_are_picked_out(contents, line_end, between):
    blocks = [
        f"-----BEGIN {label}-----\n{base64.encodebytes(body).decode()}-----END {label}-----\n"
        for label, body in contents
    ]
    text = "".join(between + block for block in blocks).replace("\n", line_end)
    pem = Pem.from_fields("ca", "", base64.encodebytes(f"\n{text}".encode()).decode())
    for label in ("CERTIFICATE", "PRIVATE KEY"):
        if wanted := "".join(block for block in blocks if f" {label}-----" in block):
            assert pem.read(label).replace("\r", "") == wanted
        else:
            with pytest.raises(UsageError, match="holds no"):
                pem.read(label)


SCALES = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "G": 10**9, "Ki": 2**10, "Pi": 2**50}


@seeded
@given(st.integers(0, 10**9), one_of(*SCALES), st.integers(-9, 9))
def test_a_quantity_is_its_number_times_its_unit(thousandths, unit, exponent):
    number, value = f"{thousandths // 1000}.{thousandths % 1000:03}", Fraction(thousandths, 1000)
    assert amount(number + unit) == applied_amount(number + unit) == value * SCALES[unit]
    assert amount(f"{number}e{exponent}") == value * Fraction(10) ** exponent
    assert amount(f"-{number}{unit}") is None
