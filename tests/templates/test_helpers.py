"""`include` and `import`."""

import os

import pytest

from standfast.controllers.templates import helpers
from standfast.controllers.templates.engine import Engine
from standfast.controllers.templates.folder import read_folder
from standfast.controllers.templates.job import Job
from standfast.support.errors import UsageError
from tests.templates.folders import config_map, rendered, thing, write_folder
from tests.templates.test_values import AWKWARD

PAIR = {"helpers/h": "a: {{ values.x }}\nb:\n  - 1\n"}
PORT = "{% macro port(name, more) %}\n  name: {{ name }}\n  more: {{ more }}\n{% endmacro %}"


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("\n  k: 0\n  {% include 'helpers/h' %}\n  z: 9", PAIR, {"k": 0, "a": "x", "b": [1], "z": 9}),
        ("\n  - {% include 'helpers/h' %}\n    z: 9", PAIR, [{"a": "x", "b": [1], "z": 9}]),
        (
            "\n  k:\n    {% include 'helpers/outer' %}",
            PAIR | {"helpers/outer": "{# a note #}\nin:\n  {% include 'helpers/h' %}\nz: 9"},
            {"k": {"in": {"a": "x", "b": [1]}, "z": 9}},
        ),
        (
            "\n  {% for n in [1, 2] %}\n  {% include 'helpers/h' %}\n  {% endfor %}",
            {"helpers/h": "{% if n %}\n- {{ n }}\n{% endif %}\n"},
            [1, 2],
        ),
        ("a-{% include 'helpers/h' %}-z", {"helpers/h": "{{ values.x }}\n"}, "a-x-z"),
        (
            "|\n  {% include 'files/a.conf' %}\n  end",
            {"files/a.conf": "a {\n\n  b\n}\n"},
            "a {\n\n  b\n}\nend\n",
        ),
        ("{% filter upper %}{% include 'helpers/h' %}{% endfilter %}", PAIR, "A: X\nB:\n  - 1"),
        ("\n  {% include 'helpers/h' %}", {"helpers/h": "# {{ values.gone }}\na: 1"}, {"a": 1}),
        (
            "\n  {% include 'helpers/h' %}",
            {"helpers/h": "a: 1\r\nb: 2\r\n".encode("utf-16")},
            {"a": 1, "b": 2},
        ),
        (
            "{% import 'helpers/h' as h %}{{ [h.labels, h.name('a')] }}",
            {
                "helpers/h": "dropped {{ values.gone }} {% set labels = {'of': config.name} %}"
                "{% macro name(n) %}{{ n }}: {{ values.x }}{% endmacro %}"
            },
            [{"of": "one"}, "a: x"],
        ),
        (
            "{% from 'helpers/h' import port %}{{ port('a', values.gone | optional) | fromyaml }}",
            {"helpers/h": PORT},
            {"name": "a"},
        ),
        (
            "{% macro m() %}\nk:\n  {% include 'helpers/h' %}\nn: '{{ 1 }}'\n{% endmacro %}"
            "{{ m() | fromyaml }}",
            PAIR,
            {"k": {"a": "x", "b": [1]}, "n": "1"},
        ),
    ],
)
def test_a_helper_gives_structure_or_text(spec, text, files, expected):
    assert spec(text, files, x="x") == expected


def test_values_in_a_helper_stay_data(spec):
    template = """{% from 'helpers/port' import port %}
  {% for x in values.texts %}
  - {% include 'helpers/h' %}
    port: {{ port(x, {"in": [x]}) | fromyaml }}
  {% endfor %}"""
    texts = [*AWKWARD, "a\nevil: true", "{{ 1 }}", "*alias"]
    made = spec(template, {"helpers/h": "a: {{ x }}\nb: -{{ x }}-", "helpers/port": PORT}, texts=texts)
    assert made == [{"a": x, "b": f"-{x}-", "port": {"name": x, "more": {"in": [x]}}} for x in texts]


@pytest.mark.parametrize(
    "use",
    [
        "{{ m() | trim | fromyaml }}",
        "{{ m() | trim | lower | fromyaml }}",
        "{% set text | trim %}a: {{ values.x }}{% endset %}{{ text | fromyaml }}",
    ],
)
def test_a_filter_between_a_macro_and_fromyaml_makes_no_structure_of_a_value(spec, use):
    said = spec("{% macro m() %}a: {{ values.x }}{% endmacro %}" + use, x="1\nevil: true")
    assert "line 3: values would be read as YAML" in said


def test_nor_does_joining(spec):
    with pytest.raises(UsageError, match="line 3: what `~` joins would be read as YAML"):
        spec("{{ ('a: ' ~ values.x) | fromyaml }}")


def test_an_included_number_in_quotes_is_text_where_the_kind_takes_text(tmp_path):
    files = {"base/a.yaml": config_map("a", "{% include 'helpers/h' %}"), "helpers/h": 'a: "{{ 1 }}"'}
    assert rendered(write_folder(tmp_path, files), {}).manifests[0]["data"] == {"a": "1"}


def test_an_import_carries_nothing_from_one_config_to_the_next(tmp_path):
    files = {"base/a.yaml": thing("{% from 'h' import x %}{{ x }}"), "h": "{% set x = values.x %}"}
    engine = Engine(read_folder(write_folder(tmp_path, files)))
    assert [engine.render(Job("a", "b", "", {"x": x}, False)).manifests[0]["spec"] for x in "12"] == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    ("use", "helper", "said"),
    [
        (
            "{% include 'h' %}",
            "a: 1\nb: {{ values.gone }}",
            "MissingValue: h, line 2: values.gone is missing",
        ),
        ("{% include 'h' %}", "a: 1\nb: {{ 1 / 0 }}", "h, line 2: ZeroDivisionError"),
        ("{% include 'h' %}", "a: 1\nb: c: d\n", "h, line 2: this is not valid YAML"),
        ("{% include 'h' %}\n  b: c: d", "a: 1\n\n\n\nc: 1\n", "base/a.yaml, line 5: this is not valid YAML"),
        ("a: 0\n  {% include 'h' %}", "\na: 1", "h, line 2: 'a' is already set on line 4 of base/a.yaml"),
        (
            "{% import 'h' as h %}{{ h.m() }}",
            "{% macro m() %}\n{{ values.gone }}{% endmacro %}",
            "h, line 2: val",
        ),
        (
            "{% import 'h' as h %}{{ h.m() | fromyaml }}",
            "{% macro m() %}\n\na: b: c{% endmacro %}",
            "h, line 3",
        ),
        (
            "{% import 'h' as h %}{{ h.m() }}",
            "{% macro m() %}{{ [1] }}{% endmacro %}",
            "cannot be part of a text",
        ),
        (
            "{% import 'h' as h %}{{ h.m() }}",
            "{% macro m() %}\n{{ m() }}{% endmacro %}",
            "h, line 2: rendering is",
        ),
        ("{% import 'h' as h %}{{ h.typo() }}", "a", "base/a.yaml, line 4: h has no typo"),
        ("{% import 'h' as h %}{{ h.typo }}", "a", "base/a.yaml, line 4: h has no typo"),
        ("{% from 'h' import typo %}{{ typo }}", "a", "does not export the requested name 'typo'"),
        (
            "{% include 'h' %}",
            "\n{% for _ in range(9) %}{{ 'a' * 2**20 }}{% endfor %}",
            "h, line 2: the output pass",
        ),
    ],
)
def test_a_problem_names_the_helper_and_its_line(spec, use, helper, said):
    assert said in spec(f"\n  {use}", {"h": helper})


@pytest.mark.parametrize(
    ("tag", "said"),
    [
        ("include '../outside'", "base/a.yaml, line 3: '../outside' is no plain path"),
        ("import 'helpers/../../outside' as h", "is no plain path"),
        ("include 'OUTSIDE'", "is no plain path"),
        ("include 'a\\0'", "is no plain path"),
        ("include 'link'", "link leads out of the folder"),
        ("from 'linked/outside' import a", "linked/outside leads out of the folder"),
        ("include 'loop'", "there is no file loop"),
        ("include 'pipe'", "there is no file pipe"),
        ("include 'helpers'", "there is no file helpers"),
        (f"include '{'a' * 300}'", "there is no file aaa"),
        ("include 'empty'", "empty is empty. Restore it"),
        ("include values.name", "line 3: a file's name cannot be computed"),
        ("import 'helpers/' ~ values.name as h", "a file's name cannot be computed"),
        ("include ['helpers/a']", "a file's name cannot be computed"),
        ("include 'fine' ignore missing", "`ignore missing` and `without context` are not supported"),
        ("include 'base/a.yaml'", "base/a.yaml uses base/a.yaml. Break that cycle"),
        ("include 'helpers/a'", "helpers/[ab] uses helpers/[ab] uses helpers/[ab]. Break"),
        ("include 'broken'", "broken, line 2: there is no filter called nope"),
        ("include 'large'", "pass the limit of 4 MiB"),
    ],
)
def test_a_bad_reference_is_refused_at_the_start_even_in_a_branch_not_taken(tmp_path, tag, said):
    (outside := tmp_path / "outside").write_text("a")
    tag = tag.replace("OUTSIDE", str(outside))
    files = {
        "base/a.yaml": thing(f"{{% if false %}}{{% {tag} %}}{{% endif %}}"),
        "helpers/a": "{% import 'helpers/b' as b %}",
        "helpers/b": "{% include 'helpers/a' %}",
        "broken": "\n{{ 1 | nope }}",
        "fine": "a",
        "empty": "",
        "large": "a" * (4 << 20) if "large" in tag else "",
    }
    root = write_folder(tmp_path / "folder", files)
    for name, target in {"link": outside, "linked": "..", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    with pytest.raises(UsageError, match=said):
        Engine(read_folder(root))


def test_the_number_of_helpers_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(helpers, "MOST_FILES", 2)
    files = {"base/a.yaml": "{% include 'a' %}{% include 'b' %}{% include 'c' %}"} | dict.fromkeys("abc", "#")
    with pytest.raises(UsageError, match="limit of 2 helpers"):
        read_folder(write_folder(tmp_path, files))


def test_a_mounted_config_map_works(tmp_path):
    mount = tmp_path / "mount"
    write_folder(mount / "..2026_01_01", {"base/a.yaml": thing("\n  {% include 'helpers/h' %}")} | PAIR)
    (mount / "..data").symlink_to("..2026_01_01")
    for name in ("operator.yaml", "base", "helpers"):
        (mount / name).symlink_to(f"..data/{name}")
    (tmp_path / "link").symlink_to(mount)
    assert rendered(tmp_path / "link", {"x": 1}).manifests[0]["spec"] == {"a": 1, "b": [1]}
