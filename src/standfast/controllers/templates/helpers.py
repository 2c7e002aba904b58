"""Reading the files that templates include and import, and no others."""

import graphlib
import os
from collections.abc import Iterable
from pathlib import Path

from standfast.controllers.templates.compiler import references
from standfast.controllers.templates.job import MOST_FILES, MOST_TEMPLATE_CHARACTERS, Source
from standfast.support.errors import UsageError
from standfast.support.text_files import fault_at, read_text


def read_helpers(root: Path, templates: Iterable[Source]) -> list[Source]:
    known = {source.path: source for source in templates}
    room = MOST_TEMPLATE_CHARACTERS - sum(len(source.text) for source in known.values())
    unread, helpers = list(known.values()), list[Source]()
    uses: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    while unread:
        if room < 0:
            raise UsageError(
                f"The templates in {root} pass the limit of {MOST_TEMPLATE_CHARACTERS >> 20} MiB."
            )
        if len(helpers) > MOST_FILES:
            raise UsageError(f"The templates in {root} pass the limit of {MOST_FILES} helpers.")
        source = unread.pop()
        for name, line in references(source):
            uses.add(name, source.path)
            if name in known:
                continue
            if fault := _fault(root, name):
                raise fault_at(source.path, line, fault)
            known[name] = helper = Source(name, read_text(root / name))
            helpers.append(helper)
            unread.append(helper)
            if (room := room - len(helper.text)) < 0:
                break
    try:
        uses.prepare()
    except graphlib.CycleError as error:
        raise UsageError(f"{' uses '.join(error.args[1])}. Break that cycle.") from None
    return helpers


def _fault(root: Path, name: str) -> str | None:
    if {"", ".", ".."} & set(name.split("/")) or "\\" in name or not name.isprintable():
        return f"{name!r} is no plain path inside the folder. Write one such as helpers/labels.yaml"
    # The files of a mounted ConfigMap are links too, but lead to a hidden folder beside them.
    if not Path(os.path.realpath(root / name)).is_relative_to(os.path.realpath(root)):
        return f"{name} leads out of the folder by a link. Put the file itself there"
    if not os.path.isfile(root / name):  # noqa: PTH113 (Path.is_file raises where a name is too long)
        return f"there is no file {name}. Give its path from the folder that holds operator.yaml"
    if not (root / name).stat().st_size:  # as a failed save leaves it, and its outputs would be pruned
        return f"{name} is empty. Restore it, or stop using it"
    return None
