"""Where Jinja's syntax meets that of YAML and of the files inside it."""

import pytest

from standfast import StandfastError
from tests.templates.folders import config_map, rendered, write_folder


@pytest.mark.parametrize("line", ["echo ${#items[@]} ${#}", "[ ${#1} -gt ${##} ]", "echo ${x#a} ${x%b} $#"])
def test_a_shell_script_stays_whole(spec, line):
    script = f"|\n  {line}\n  kept\n  {{# a comment with ${{#x}} #}}end\n"
    assert spec(script) == f"{line}\nkept\nend\n"
    assert spec(f"|\n  {{% raw %}}{line}{{% endraw %}}\n") == f"{line}\n"
    assert spec(f"{{{{ '{line}' }}}}") == line


@pytest.mark.parametrize(
    "text",
    [
        "# Title {#anchor}\n  cut\n  {# comment #}",
        "{#if user}\n  cut\n  {# comment #}",
        "sed '/a/{#skip\n  d}' {# comment #}",
        "echo {#a}\n  echo ${x##}",
        "{# never closed",
        "printf '{%s}'",
        "{{ $labels.job }}",
        "{{ if eq .Kind 1 }}",
    ],
)
def test_other_text_that_looks_like_jinja_is_an_error_that_names_the_fix(spec, text):
    with pytest.raises(StandfastError, match=r"base/a\.yaml, line 4: .*\{% raw %\}"):
        spec(f"|\n  {text}\n")


def test_comments_stay_comments(spec):
    assert spec("a{#tight#}b{# x: {{ y }} {# z\n w: {a} #}c{#- d -#} e") == "abce"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n  <<: {{ values.a }}\n  k: own", {"k": "own", "a": 1}),
        ("\n  k: own\n  <<: '{{ values.a }}'", {"k": "own", "a": 1}),
        ("{<<: [{{ values.a }}, {k: text, t: 1}, {{ values.b }}]}", {"k": "a", "a": 1, "t": 1, "b": 1}),
        ("{<<: {{ [values.b, values.a] }} }", {"k": "b", "a": 1, "b": 1}),
        ("{<<: {{ values.empty }}, k: own}", {"k": "own"}),
        ("{<<: [{{ values.absent | optional }}, {{ {} }}], k: own}", {"k": "own"}),
        ("[&x {<<: {{ values.a }} }, {<<: *x, k: own}]", [{"k": "a", "a": 1}, {"k": "own", "a": 1}]),
        ("{<<: {{ values.odd }} }", {"<<": {"x": "{{ 1 }}"}}),
    ],
)
def test_a_value_is_merged(spec, text, expected):
    values = {"a": {"k": "a", "a": 1}, "b": {"k": "b", "b": 1}, "empty": {}, "odd": {"<<": {"x": "{{ 1 }}"}}}
    assert spec(text, **values) == expected


def test_what_cannot_be_merged_is_reported(spec):
    assert (
        spec("{<<: {{ values.a }} }", a="x")
        == "InvalidValues: base/a.yaml, line 3: << can merge only mappings."
    )
    assert spec("{<<: text}").startswith("InvalidTemplate: base/a.yaml, line 3: << can merge")
    assert spec("{<<: {{ values.a }} }").startswith("MissingValue: base/a.yaml, line 3: values.a is missing")


def test_beside_a_merge_a_quoted_number_is_still_text(tmp_path):
    files = {"base/a.yaml": config_map("a", '{<<: {{ values.more }}, n: "{{ values.n }}"}')}
    [made] = rendered(write_folder(tmp_path, files), {"more": {"a": "b"}, "n": 1}).manifests
    assert made["data"] == {"a": "b", "n": "1"}
