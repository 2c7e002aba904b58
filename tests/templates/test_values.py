"""Values stay data, and none that is missing gets through."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from standfast import StandfastError
from standfast.controllers.templates.engine import Engine
from standfast.controllers.templates.folder import read_folder
from standfast.controllers.templates.job import Job
from standfast.support.yaml_files import parse_documents
from standfast.support.yaml_output import dump_documents
from tests.templates.folders import config_map, rendered, thing, write_folder

AWKWARD = [
    '"',
    "'",
    "a\nb: c",
    ": ",
    "\n---\nkind: Secret",
    "{{ 7*7 }}",
    "no",
    "y",
    "0600",
    "1e3",
    "<<",
    "~",
    "# x",
    "\\",
    "é\u2028",
]
TEXTS = st.one_of(st.sampled_from(AWKWARD), st.text()).filter(str.strip)
EVERY_PLACE = thing("""
  plain: {{ values.v }}
  double: "{{ values.v }}"
  single: '{{ values.v }}'
  flow: [{{ values.v }}, {a: {{ values.v }}}]
  within: <{{ values.v }}>
  block: |
    {{ values.v }}
  keyed: { {{ values.v }}: 1 }""")


@pytest.fixture(scope="module")
def every_place(tmp_path_factory):
    return Engine(read_folder(write_folder(tmp_path_factory.mktemp("folder"), {"base/a.yaml": EVERY_PLACE})))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.one_of(TEXTS, st.integers(-(2**63), 2**63 - 1), st.booleans()))
@pytest.mark.slow  # a long search
def test_no_value_changes_the_structure_or_its_own_type(every_place, value):
    (manifest,) = every_place.render(Job("one", "here", "", {"v": value}, False)).manifests
    text = str(value).lower() if isinstance(value, bool) else str(value)
    alone = {"plain": value, "double": value, "single": value, "flow": [value, {"a": value}]}
    assert repr(manifest["spec"]) == repr(
        alone | {"within": f"<{text}>", "block": f"{text}\n", "keyed": {text: 1}}
    )
    printed = dump_documents([manifest])
    assert (
        repr(parse_documents(printed, source="")[0].data()) == repr(yaml.safe_load(printed)) == repr(manifest)
    )


def test_a_quoted_number_is_text_only_where_nothing_else_is_taken(tmp_path):
    deployment = """
apiVersion: apps/v1
kind: Deployment
metadata: {labels: {size: "{{ values.n }}"}}
spec: {replicas: "{{ values.n }}", paused: "{{ values.no }}"}"""
    files = {
        "base/a.yaml": config_map("a", '{n: "{{ values.n }}", b: "{{ values.no }}"}'),
        "base/b.yaml": deployment,
    }
    settings_map, deployment = rendered(write_folder(tmp_path, files), {"n": 0, "no": False}).manifests
    assert settings_map["data"] == {"n": "0", "b": "false"}
    assert repr((deployment["metadata"]["labels"], deployment["spec"])) == repr(
        ({"size": "0"}, {"replicas": 0, "paused": False})
    )


USES = [
    "{{ values.a.b }}",
    '"x-{{ values.a.b }}"',
    "{{ values['a']['b'] | int }}",
    "{{ values.a.b | b64encode }}",
    "{{ values.a.b | length }}",
    "{{ values.a.b + 1 }}",
    "{{ 'x' ~ values.a.b }}",
    "{{ values.a.b.upper() }}",
    "{{ '%s' % values.a.b }}",
    "{{ '{}'.format(values.a.b) }}",
    "{{ '%.1f' % values.a.b }}",
    "{{ '{:d}'.format(values.a.b) }}",
    "{{ values.a.b[1:] }}",
    "{{ values.a.get('b') | trim }}",
    "{{ (values.a | optional).b }}",
    "{% for a in [values.a] | optional %}{{ a.b }}{% endfor %}",
    "{{ values.a.b or 'x' }}",
    "{{ [values.a] | map(attribute='b') | join }}",
    "{% if values.a.b %}1{% endif %}",
    "{% if values.a.b == 'x' %}1{% endif %}",
    "{% if 'x' in values.a.b %}1{% endif %}",
    "{% if values.a.b is string %}1{% endif %}",
    "[{% for x in values.a.b %}1{% endfor %}]",
    "[{% for k, v in values.a.b.items() %}1{% endfor %}]",
    "{% set x %}{{ values.a.b }}{% endset %}{{ x | data_url }}",
    "{% macro m(x) %}{{ x }}{% endmacro %}{{ m(values.a.b) }}",
]


@pytest.mark.parametrize("use", USES)
def test_a_value_that_is_missing_null_or_empty_stops_the_render(tmp_path, use):
    folder = write_folder(tmp_path, {"base/a.yaml": thing(use)})
    for a, state in [
        ({}, "missing"),
        ({"b": None}, "null"),
        *(({"b": each}, "empty") for each in ("", " ", [], {})),
    ]:
        result = rendered(folder, {"a": a | {"other": 1}})
        assert (result.manifests, result.reason) == ([], "MissingValue")
        assert result.message.startswith(f"base/a.yaml, line 3: values.a.b is {state}.")
        assert "\n" not in result.message


def test_all_problems_come_together_with_a_hint(tmp_path):
    first = (
        "{% for x in [1, 2] %}\n---\n"
        + thing("\n  a: {{ values.images.etcdKey }}\n  b: {{ values.port }}")
        + "{% endfor %}"
    )
    files = {
        "base/a.yaml": first,
        "base/b.yaml": thing("{{ value.x }} {{ values.images }}\n# {{ values.old }}"),
    }
    lines = rendered(
        write_folder(tmp_path, files), {"images": {"etcd": ""}, "db": {"port": 1}}
    ).message.split("\n")
    assert [line.partition(" Set it")[0] for line in lines[:2]] == [
        "base/a.yaml, line 6: values.images.etcdKey is missing. The nearest key is values.images.etcd.",
        "base/a.yaml, line 7: values.port is missing. The nearest key is values.db.port.",
    ]
    assert lines[2].startswith("base/b.yaml, line 3: value is not defined.")
    assert lines[3].startswith("base/b.yaml, line 3: values.images.etcd is empty.")
    assert not any("values.old" in line for line in lines)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{a: {{ values.x.y | optional }}, b: [1, {{ values.x | optional | upper }}]}", {"b": [1]}),
        ("a{{ values.x | optional }}b", "ab"),
        (
            "[{{ values.x.y | default(3) }}, {{ values.empty | d('') }}, {{ values.zero | d(3) }}]",
            [3, "", 0],
        ),
        ("{% if values.x is defined or values.empty | optional %}1{% else %}2{% endif %}", 2),
        ("[{% for k, v in (values.x | optional).items() %}1{% endfor %}]", []),
        ("{{ values.tree | optional }}", {"none": None, "text": ""}),
        ("{{ [values.tree] | optional | tojson }}", '[{"none": null, "text": ""}]'),
        ("[{{ values.get('empty', 3) }}, {{ 'x' | int(4) }}, {{ '5' | int }}]", [3, 4, 5]),
        ("{{ [true, 1] | join(',') }} {{ false | replace('f', 'F') }}", "true,1 False"),
        ("{{ [{'a': 1}, {'a': 2}] | join('-', attribute='a') }}", "1-2"),
        ("|\n  a:\n    {{ [1, 2] | toyaml | trim }}\n    x{{ 'b\\nc' }}", "a:\n  - 1\n  - 2\n  xb\nc\n"),
        ("{{ values.volume }}", {"emptyDir": {}}),
        ("{{ values.items }}", [1]),
        ("{{ 'on=' ~ true }}", "on=true"),
        ("{a: {{ 1 if values.zero }}}", {}),
        ("{% filter upper %}a: {{ values.zero }}{% endfilter %}", "A: 0"),
        ("{{ 'a b/é~\\n' | data_url }}", "data:,a%20b%2F%C3%A9~%0A"),
        (
            "|\n  {% for x in [1, 2] %}\n  {{ x }}\n  {% endfor %}\n  {% if true %}a{% endif %}\n  b",
            "1\n2\na\nb\n",
        ),
        ("{{ config.name }}.{{ config.namespace }}@{{ config.version }}", "one.here@2"),
    ],
)
def test_what_templates_can_say(tmp_path, spec, expected):
    values = {
        "empty": "",
        "zero": 0,
        "tree": {"text": "", "none": None},
        "volume": {"emptyDir": {}},
        "items": [1],
    }
    result = rendered(write_folder(tmp_path, {"base/a.yaml": thing(spec)}), values)
    assert (result.problems, result.manifests[0]["spec"]) == ([], expected)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (thing("{{ ''.__class__.__mro__ }}"), "line 3: "),
        (thing("{{ values.list.append(1) }}"), "line 3: .*unsafe"),
        (thing("a{{ values.list }}"), "line 3: a map or list cannot be part of a text"),
        (thing("{{ values.list | upper }}"), "line 3: a map or list cannot be part of a text"),
        (thing("{{ 'three' | int }}"), "line 3: .* is no number"),
        (thing("{{ .Values.list }}"), "line 3: .* write values.x for Helm's"),
        (thing("{{ 1 | toYaml }}"), "line 3: .* The nearest is toyaml"),
        (thing("{{ 1 / 0 }}"), "line 3: ZeroDivisionError"),
        ("{% for x in range(9) %}\n# a\n{% endfor %}\n" + thing("a: b"), "line 6: this is not valid YAML"),
        (thing("{ {{ 'a' }}: 1, a: 2 }"), "line 3: a value repeats a key"),
        (thing(1) + "---\n" + thing(2), "line 5: the Thing one is also made by base/a.yaml, line 1"),
        ("just text", "line 1: this is no manifest"),
        (thing("{{ values.list | toyaml | indent(2) }}"), "line 3: Leave out `| indent`"),
        (thing("{% if false %}{{ 1 | nope }}{% endif %}"), "line 3: there is no filter called nope"),
        ("{% include '/etc/passwd' %}", "line 1: '/etc/passwd' is no plain path inside the folder"),
        ("{% extends 'base/a.yaml' %}", "line 1: extends, .* not supported"),
        (thing("{{ values.list"), "line 3: unexpected end"),
    ],
)
def test_a_fault_in_a_template_names_file_and_line(tmp_path, template, said):
    with pytest.raises(StandfastError, match=f"^base/a.yaml, {said}"):
        raise StandfastError(
            rendered(write_folder(tmp_path, {"base/a.yaml": template}), {"list": [1]}).message
        )


def test_a_key_with_a_hyphen_is_hinted_as_it_must_be_written(tmp_path):
    folder = write_folder(tmp_path, {"base/a.yaml": thing("{{ values.log-level }}")})
    assert 'The nearest key is values["log-level"].' in rendered(folder, {"log-level": 1}).message


def test_the_schema_checks_first_and_quotes_no_value(tmp_path):
    schema = '{"required": ["a"], "properties": {"n": {"type": "integer"}}}'
    folder = write_folder(tmp_path, {"base/a.yaml": thing("{{ values.b }}"), "values.schema.json": schema})
    assert rendered(folder, {"n": "hush"}).message.split("\n") == [
        "values breaks the schema: 'a' is a required property.",
        'values.n breaks the schema\'s type: "integer".',
    ]
