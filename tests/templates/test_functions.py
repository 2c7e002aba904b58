"""`generated_secret`, `checksum`, `fail`, `regex_replace`, `fromyaml` and `combine`, with no server."""

import re
import signal

import pytest

from standfast.controllers.templates.engine import Engine, OutOfTime
from standfast.controllers.templates.folder import read_folder
from standfast.controllers.templates.job import Job
from tests.templates.folders import annotated, config_map, rendered, secret, thing, write_folder

SEED = b"0123456789abcdef" * 4
VALUES = {
    "a": {"k": 1, "in": {"x": 1}},
    "b": {"k": 2, "in": {"y": 2}},
    "none": {},
    "odd": r"\1\n",
    "v": "v1.2",
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (r"values.v | regex_replace('v(\\d+)\\.(\\d+)', '\\2-\\1')", "2-1"),
        ("'aaa' | regex_replace('a', '', count=2)", "a"),
        ("values.v | regex_replace('(v)', values.odd)", r"\1\n1.2"),
        (r"values.v | regex_replace('(v)', '\\g<1>' ~ values.odd)", r"v\1\n1.2"),
        ("[values.gone | optional | regex_replace('a', 'b')]", []),
        (r"'a: [1, no]\nb: x' | fromyaml", {"a": [1, False], "b": "x"}),
        ("('a:' | fromyaml).a | default(3)", 3),
        ("'# nothing' | fromyaml | default(3)", 3),
        ("values.a | combine(values.b)", {"k": 2, "in": {"y": 2}}),
        ("values.a | combine(values.b, {'in': {}}, recursive=true)", {"k": 2, "in": {"x": 1, "y": 2}}),
        ("values.a | combine({'in': values.none}, recursive=true)", VALUES["a"]),
        ("values.gone | optional | combine(values.none, {'a': 1}, {'a': values.gone | optional})", {"a": 1}),
        ("[checksum | default(1), fail is defined]", [1, False]),
    ],
)
def test_filters(spec, expression, expected):
    assert spec(f"{{{{ {expression} }}}}", **VALUES) == expected


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("fail('Too many: ' ~ values.a.k)", "^InvalidValues: base/a.yaml, line 3: Too many: 1$"),
        ("fail(values.gone)", "values.gone is missing"),
        ("values.a | combine(values.gone)", "values.gone is missing"),
        ("(values.a | combine(values.b)).gone", "the key gone is missing"),
        ("values.a | combine([1])", "takes only maps"),
        ("values.v | regex_replace('(', '')", r"line 3: .*missing \)"),
        ("values.v | regex_replace('v', values.gone)", "values.gone is missing"),
        ("'a:' | fromyaml", "fromyaml.a is null"),
        (r"'a\n---\nb' | fromyaml", "more than one document"),
        ("'!!python/object/apply:os.getpid []' | fromyaml", "line 3: .*tags are not supported"),
        ("('[' * 9999) | fromyaml", "nesting passes the limit"),
        ("'&a [*a]' | fromyaml", "no complete anchor"),
        ("values.bomb | fromyaml", "limit of 500,000 values"),
        ("generated_secret('a', 4)", "a length from 8 to 256"),
        ("generated_secret(values.gone)", "values.gone is missing"),
        ("generated_secret('a', namespace='other')", "outside the namespace here"),
        ("checksum('ConfigMap', 'typo')", "line 3: checksum finds no ConfigMap called typo"),
        ("checksum('Thing')", "line 3: this checksum depends on itself"),
    ],
)
def test_faults(spec, expression, said):
    bomb = "- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    assert re.search(said, spec(f"{{{{ {expression} }}}}", bomb=bomb, **VALUES))


def test_a_templates_own_macro_hides_a_function(spec):
    assert spec("{% macro checksum() %}mine{% endmacro %}{{ checksum() }}") == "mine"


def test_the_timer_stops_a_search_that_would_never_end(spec):
    def out_of_time(*_):
        raise OutOfTime

    before = signal.signal(signal.SIGPROF, out_of_time)
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.5)
        said = spec("{{ values.text | regex_replace('(a+)+$', '') }}", text="a" * 60 + "!")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert said.startswith("LimitExceeded: base/a.yaml, line 3: rendering passed the limit")


@pytest.fixture
def seeded(tmp_path):
    def seeded(files, seed=SEED, **values):
        result = rendered(write_folder(tmp_path, files), values, seed=seed)
        return result.message or next(each["spec"] for each in result.manifests if each["kind"] == "Thing")

    return seeded


def test_what_a_seed_and_an_output_give_never_changes(seeded):
    files = {
        "base/a.yaml": thing(
            "{{ [generated_secret('db'), checksum('Secret', 's'), checksum('ConfigMap', 'c')] }}"
        ),
        "base/b.yaml": secret("s", "a: b") + "---\n" + config_map("c", "a: b"),
    }
    assert seeded(files) == [
        "6vrQn4ijiAKnSABrZAGL0KL1fKw842Fj",
        "9b6a0aea6479247ccb2784d996c4bab97cd75297b211af263ad76817afd187f7",
        "0a6563f5168989457cfe4585a4682a39c8a7192ac4c1a986e9bfc6ee582a20cd",
    ]


def test_a_generated_secret_depends_on_its_name_and_the_seed(seeded):
    calls = "{% for name in 'aab' %}{{ generated_secret(name) }} {% endfor %}{{ generated_secret('c', 256) }}"
    files = {"base/a.yaml": thing(calls)}
    a, again, b, long = seeded(files).split()
    assert a == again != b
    assert re.fullmatch("[A-Za-z0-9]{32} [A-Za-z0-9]{256}", f"{a} {long}")
    assert a not in seeded(files, seed=SEED[::-1])


def test_a_generated_secret_needs_the_right_to_secrets_and_a_namespace(tmp_path):
    files = {"base/a.yaml": thing("{{ generated_secret('a') }}")}
    assert "Add v1/Secret to `owns`" in rendered(write_folder(tmp_path, files, owns=["v1/Pod"]), {}).message
    engine = Engine(read_folder(write_folder(tmp_path, files)))
    assert "needs namespace=" in engine.render(Job("one", "", "", {}, False)).message


def test_beside_secrets_fail_says_only_what_the_template_does(seeded):
    assert seeded({"base/a.yaml": "{{ fail('Set a host.') }}"}) == "base/a.yaml, line 1: Set a host."
    said = seeded({"base/a.yaml": "{{ fail(values.password | reverse) }}"}, password="hunter")
    assert "withheld" in said
    assert "retnuh" not in said


@pytest.mark.parametrize("where", ["base/0.yaml", "base/a.yaml", "base/z.yaml"])
def test_a_checksum_follows_content_alone_wherever_the_output_is_made(seeded, where):
    files = {"base/a.yaml": thing("{{ checksum('ConfigMap') }}")}
    other = config_map("one, labels: {a: {{ values.label }} }", "a: {{ values.x }}")
    files[where] = f"{files.get(where, '')}---\n{other}"
    first = seeded(files, label="a", x="a")
    assert first == seeded(files, label="b", x="a") != seeded(files, label="a", x="b")


def test_checksums_chain_and_can_be_part_of_names(tmp_path):
    files = {
        "base/a.yaml": thing("{{ [checksum('ConfigMap', 'b'), checksum('ConfigMap', 'gone') | optional] }}"),
        "base/b.yaml": config_map(
            "b", "of: {{ checksum('ConfigMap', 'c-' ~ checksum('ConfigMap', 'd')[:6]) }}"
        ),
        "base/c.yaml": config_map("\"c-{{ checksum('ConfigMap', 'd')[:6] }}\"", "x: {{ values.x }}"),
        "base/d.yaml": config_map("d", "a: b"),
    }
    one, two = (rendered(write_folder(tmp_path, files), {"x": x}).manifests for x in "12")
    assert len(one[0]["spec"]) == 1
    assert one[0]["spec"] != two[0]["spec"]
    assert one[2]["metadata"] == two[2]["metadata"]


def test_a_cycle_of_checksums_names_each_call(seeded):
    files = {
        f"base/{a}.yaml": config_map(a, f"x: {{{{ checksum('ConfigMap', '{b}') }}}}") for a, b in ("ab", "ba")
    }
    assert re.findall(r"(?m)^(.*): this checksum", seeded(files)) == [
        "base/a.yaml, line 5",
        "base/b.yaml, line 5",
    ]


def test_a_secrets_checksum_cannot_be_worked_out_without_the_seed(seeded):
    files = {
        "base/a.yaml": thing("{{ checksum('Secret', 's') }}"),
        "base/b.yaml": secret("s", "a: {{ values.a }}"),
    }
    assert len({seeded(files, seed, a=a) for seed in (SEED, SEED[::-1]) for a in ("weak", "other")}) == 4


@pytest.mark.parametrize("option", [{"order": "first"}, {"order": 1.5}, {"keep": "'yes'"}, {"recreate": 1}])
def test_a_misspelled_option_is_refused(seeded, option):
    said = seeded({"base/a.yaml": annotated(config_map("a", "a: b"), **option)})
    assert said.startswith(f"base/a.yaml, line 1: the annotation standfast.dev/{next(iter(option))} must be")
