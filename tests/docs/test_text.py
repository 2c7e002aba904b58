"""The manual's links, command lines and reference match the product."""

import re
import shlex
import tomllib

import pytest

from standfast.cli.main import build_parser
from tests.docs import manual
from tests.harness.fleet import ROOT
from tests.test_surface import PUBLIC

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)


@each_page
def test_links_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in manual.anchors(target))

    assert [link for link in manual.links(page) if not resolves(link)] == []


@each_page
def test_no_block_escapes_the_tests_by_its_label(page):
    assert manual.languages(page) <= {"python", "sh", "console", "yaml", "text", "json"}


def test_the_readme_links_every_page():
    readme, *pages = manual.PAGES
    assert {f"docs/{page.name}" for page in pages} - set(manual.links(readme)) == set()


def command_lines():
    for page in manual.PAGES:
        for line in manual.shell_lines(page):
            if re.match(r"\s*(standfast|\./dev(?! test| lint| simulate)) ", line):
                yield pytest.param(line, id=f"{page.stem}: {line[:40]}")


@pytest.mark.parametrize("line", list(command_lines()))
def test_a_command_line_is_accepted(line):
    words = shlex.split(line, comments=True)
    end = next((at for at, word in enumerate(words) if word in ("|", ">", "&", "&&")), None)
    assert callable(build_parser().parse_args(words[1:end]).command)


def listed_under(heading):
    """The names in the first column of a section of the reference."""
    section = manual.prose(manual.page("reference")).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"(?m)^(?:\|([^|]+)\||Also (.+) as above)", section)
    return set(re.findall(r"`(.+?)`", " ".join(map("".join, cells))))


@pytest.mark.parametrize("module", PUBLIC)
def test_the_reference_has_each_public_name(module):
    assert listed_under(f"`{module}`") == set(PUBLIC[module].split())


def test_the_reference_has_each_command():
    [commands] = build_parser()._subparsers._group_actions
    assert listed_under("Commands") == {f"standfast {name}" for name in commands.choices}


def test_the_reference_has_each_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert listed_under("Extras") == set(project["optional-dependencies"])


def test_the_reference_has_each_variable_of_standfasts_own():
    source = "".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
    listed = {name for name in listed_under("Environment variables") if name.startswith("STANDFAST_")}
    assert listed == set(re.findall(r"\bSTANDFAST_[A-Z_]+", source))
