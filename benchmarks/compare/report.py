"""The results as text, JSON and a chart."""

import dataclasses
import json
from html import escape

from benchmarks.compare.results import Results

_BAR_CHARACTERS = 40
_MET = {True: "met", False: "NOT MET", None: "not measured"}

# The chart does not know its background, so these have a contrast of 3.5 or more on white and near-black.
_INK, _OURS, _THEIRS = "#747c87", "#2f7de1", "#80868f"
_WIDTH, _BAR_LEFT, _BAR_WIDTH, _LINE = 590, 145, 340, 20


def as_text(results: Results) -> str:
    table = [["", *(f"{name} {version}" for name, version in results.versions.items())]]
    verdicts = [["Required of standfast", "", "found", ""]]
    charts = []
    for measure in results.measures:
        title = results.title(measure)
        table.append([title, *(results.shown(name, measure) for name in results.versions)])
        if measure.unit and (ratio := results.ratio(measure, "earlier")):
            verdicts.append([title, "against the earlier one", f"{ratio:.3f} times", ""])
        else:
            verdicts += (
                [title, each.required, each.found, _MET[each.met]] for each in results.verdicts(measure)
            )
        if measure.unit:
            bars = [
                [f"  {name}", f"{_bar(part)} {results.shown(name, measure)}".strip()]
                for name, part in results.bars(measure).items()
            ]
            charts.append(f"{title}\n{_columns(bars)}")
    failures = [f"{name} could not be installed. {why}" for name, why in results.not_installed.items()]
    for name, works in results.unfinished.items():
        failures += (f"{name} did not finish {work}. {why}" for work, why in works.items())
    parts = [results.setting, _columns(table), _columns(verdicts), *charts, "\n".join(failures)]
    return "\n\n".join(filter(None, parts))


def as_json(results: Results) -> str:
    medians = {
        name: {each.key: results.median(name, each) for each in results.measures} for name in results.versions
    }
    requirements = {each.key: [one._asdict() for one in results.verdicts(each)] for each in results.measures}
    whole = dataclasses.asdict(results) | {"medians": medians, "requirements": requirements}
    return json.dumps(whole, indent=2) + "\n"


def as_svg(results: Results) -> str:
    shapes, y = [], 0
    for measure in (each for each in results.measures if each.unit):
        y += _LINE
        shapes.append(f'<text x="8" y="{y}" font-weight="bold">{escape(results.title(measure))}</text>')
        for name, part in results.bars(measure).items():
            y += _LINE
            width, colour = round(part * _BAR_WIDTH, 1), _OURS if name == "standfast" else _THEIRS
            shapes += [
                f'<text x="8" y="{y}">{escape(f"{name} {results.versions[name]}")}</text>',
                f'<rect x="{_BAR_LEFT}" y="{y - 11}" width="{width}" height="13" rx="2" fill="{colour}"/>',
                f'<text x="{_BAR_LEFT + width + 6:g}" y="{y}">{escape(results.shown(name, measure))}</text>',
            ]
        y += _LINE // 2
    shapes.append(f'<text x="8" y="{y + _LINE}" font-size="11">Shorter is better.</text>')
    height = y + _LINE + 10
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{_INK}">'
    )
    return "\n".join([opening, f"<title>{escape(results.setting)}</title>", *shapes, "</svg>\n"])


def _bar(part: float) -> str:
    return "#" * max(1, round(part * _BAR_CHARACTERS)) if part else ""


def _columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
