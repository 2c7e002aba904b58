"""The manual's pages, and the code and links in them."""

import re
from pathlib import Path

from tests.harness.fleet import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def page(name):
    return next(each for each in PAGES if each.stem == name)


def blocks(path, *languages):
    found = _BLOCK.findall(path.read_text())
    return [re.sub(f"(?m)^{indent}", "", text) for indent, language, text in found if language in languages]


def languages(path):
    return {language for _, language, _ in _BLOCK.findall(path.read_text())}


def prose(path):
    return _BLOCK.sub("", path.read_text())


def python_files(path):
    """A block that starts with `# name.py` is that file. The page's other blocks are one script."""
    files = {}
    for text in blocks(path, "python"):
        named = re.match(r"# (\w+\.py)\n", text)
        name = named[1] if named else f"page_{path.stem.replace('-', '_')}.py"
        files[name] = files.get(name, "") + text
    return files


def write_python(path, folder: Path):
    for name, text in python_files(path).items():
        (folder / name).write_text(text)
    return [folder / name for name in python_files(path)]


def shell_lines(path):
    prompted = [line[2:] for text in blocks(path, "console") for line in re.findall(r"(?m)^\$ .*", text)]
    return prompted + "".join(blocks(path, "sh")).replace("\\\n", " ").splitlines()


def yaml_texts(path):
    """YAML blocks, and what shell blocks give to `kubectl apply`."""
    here_documents = re.findall(r"kubectl apply .*?<<END\n(.*?)END\n", "".join(blocks(path, "sh")), re.DOTALL)
    return blocks(path, "yaml") + here_documents


def links(path):
    return re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(path))


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(path))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
