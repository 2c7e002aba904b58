import contextlib
import json
import time

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from standfast.support import text_files, yaml_syntax
from standfast.support.errors import UsageError
from standfast.support.yaml_files import parse_documents, read_document, read_documents

CLEAN = "name: café 🚀\nports:\n- 80\n- 443\nscript: |\n  a\\\n  \tb\n"
VALUE = {"name": "café 🚀", "ports": [80, 443], "script": "a\\\n\tb\n"}


@pytest.fixture(autouse=True, params=["libyaml", "pure Python"])
def parser(request, monkeypatch):
    if request.param == "pure Python":
        monkeypatch.delattr(yaml, "CBaseLoader", raising=False)
    yaml_syntax._loader.cache_clear()
    yield
    yaml_syntax._loader.cache_clear()


def parse(text):
    return parse_documents(text, source="f.yaml")[0]


SAVED = {
    "clean": CLEAN.encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "empty documents": f"---\n# nothing\n---\n\ufeff{CLEAN}...\n---\n".encode(),
    "JSON": json.dumps(VALUE).encode(),
    "JSON with tabs": json.dumps(VALUE, indent="\t").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "f").write_bytes(SAVED[form])
    assert read_document(tmp_path / "f").data() == VALUE


def test_values_get_the_types_that_kubectl_gives_them():
    text = "[yes, Off, ~, 0644, 0o17, 0x1F, 1_000, 089, 1e3, .5, 1.2.3, 12:30, 2024-01-02, =, '7', !!str 7]"
    assert parse(text).data() == [
        *(True, False, None, 420, 15, 31, 1000, 89, 1000.0, 0.5),
        *("1.2.3", "12:30", "2024-01-02", "=", "7", "7"),
    ]


def test_keys_are_text():
    assert parse("80: a\non: b\n1.10: c").data() == {"80": "a", "on": "b", "1.10": "c"}


def test_aliases_are_copies_and_merges_yield_to_own_keys():
    value = parse("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 3, <<: [*a, *b]}\nd: *a").data()
    assert value["c"] == {"x": 1, "z": 3, "w": 2}
    assert value["d"] == value["a"] and value["d"] is not value["a"]


class Team(msgspec.Struct):
    name: str | None = None
    size: int = 0
    members: tuple[str, ...] = ()
    labels: dict[str, str] = {}


def test_text_stays_as_written_where_the_type_wants_text():
    team = parse("name: 007\nsize: 010\nmembers: [no, 1.10]\nlabels: {a: 1e3}").convert(Team)
    assert team == Team("007", 8, ("no", "1.10"), {"a": "1e3"})


def test_null_counts_as_absent():
    assert parse("size:\nmembers: null").convert(Team) == Team()


def test_a_misfit_names_its_line_and_field():
    with pytest.raises(UsageError, match=r"f.yaml, line 4: Expected `str`, got `object` - at `members\[1\]`"):
        parse("name: a\nmembers:\n- b\n- c: d").convert(Team)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: hunter2", "line 2: .* tab"),
        ("a: 1\nb: hunter2: x", "line 2: this is not valid YAML"),
        ('a: 1\nb: "hunter2', "line [23]: .* quoted scalar, line 2"),
        ("a: 1\nb: *hunter2", "line 2: .* alias"),
        ("a: 1\nb: !hunter2", "line 2: tags"),
        ("a: 1\nb: !hunter2!x y", "line 2: this is not valid YAML"),
        ("a: !!python/object/apply:os.getpid []", "line 1: tags"),
        ("a: !!int hunter2", "line 1: .* !!int"),
        ("a: !!seq hunter2", "line 1: tags"),
        ("a: !!str [hunter2]", "line 1: tags"),
        ("a: &a [*a]", "line 1: .* alias"),
        ("a: 1\nb: 2\na: hunter2", "line 3: 'a' is already set on line 1"),
        ("a: 1\nb: {{ hunter2 }}", "line 2: a key must be text"),
        ("<<: !!map hunter2", "line 1: << can merge only mappings"),
        ("<<: hunter2", "line 1: << can merge only mappings"),
        ("a: 1\nb: \x1b[0mhunter2", "line 2: .* U\\+001B"),
        ("```yaml\na: 1\n```", "line 1: .* code fence"),
        ("a: 1\nb:\xa0hunter2\nc: 3", "line 2: .* no-break space"),
        ("a:\n\xa0\xa0b: hunter2", "line 2: .* no-break space"),
        ("a:\n- b:\xa0hunter2", "line 2: .* no-break space"),
    ],
)
def test_a_fault_names_the_line_and_never_quotes_it(text, message):
    with pytest.raises(UsageError, match=f"^f.yaml, {message}") as caught:
        parse(text).data()
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "latin").write_bytes("a: 1\nb: café\n".encode("latin-1"))
    (tmp_path / "two").write_text("a: 1\n---\nb: 2\n")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(text_files.MOST_BYTES + 1)
    for name, message in {
        "latin": "line 2: this is not UTF-8",
        "two": "line 3: a second document",
        "huge": "limit of 16 MiB",
        "absent": "No such file",
        "": "Is a directory",
    }.items():
        with pytest.raises(UsageError, match=message):
            read_document(tmp_path / name)
    assert [document.line for document in read_documents(tmp_path / "two")] == [1, 3]


def chain(link, length):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {link(f'*a{n}')}\n" for n in range(length))


EXCESSES = {
    "brackets": ("[" * 100_000, "100 levels"),
    "nested JSON": ("[" * 101 + "]" * 101, "100 levels"),
    "nested aliases": (chain(lambda alias: f"[{alias}]", 200), "100 levels"),
    "multiplied aliases": (chain(lambda alias: f"[{', '.join([alias] * 9)}]", 12), "500,000 values"),
    "multiplied merges": (chain(lambda alias: f"{{<<: [{alias}, {alias}]}}", 40), "500,000 values"),
    "multiplied text": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "500,000 values"),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_limits_are_enforced_quickly(excess):
    text, limit = EXCESSES[excess]
    started = time.process_time()
    with pytest.raises(UsageError, match=f"limit of {limit}"):
        parse(text)
    assert time.process_time() - started < 2


def test_nesting_up_to_the_limit_is_read():
    text = "[" * 100 + "]" * 100
    assert parse(text).data() == json.loads(text)


def test_any_text_gives_documents_or_a_usage_error():
    pieces = [
        *"[]{}:,-?|>'\"\\#%\n\t 0x.e_\x85\ud800",
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "---\n",
        "!!int ",
        "! ",
    ]

    @settings(max_examples=200, deadline=None, derandomize=True)
    @given(st.lists(st.sampled_from([*pieces, "name: ", "\\ud83d", "\\UFFFFFFFF"]), max_size=12).map("".join))
    def check(text):
        with contextlib.suppress(UsageError):
            for document in parse_documents(text, source="f"):
                msgspec.json.encode(document.data())
                document.convert(Team)

    check()
