"""Outcomes as text, JSON, JUnit XML and a web page."""

import html
from collections.abc import Callable, Sequence
from xml.etree import ElementTree

import msgspec

from standfast.support.logs import one_line
from standfast.testing.drills.inputs import Outcome, TimelineEntry

Repeat = Callable[[str], str]
"""The command that runs one drill again."""

_MOST_MOMENTS = 40
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
summary { cursor: pointer; padding: .4rem 0; } details { border-top: 1px solid #8884; }
summary b { display: inline-block; width: 8.5rem; } code { overflow-wrap: anywhere; }
.passed { color: #1a8a45; } .failed { color: #d43b30; } .not, .routine { color: #888; }
td { padding: 0 1rem 0 0; font: 13px/1.5 ui-monospace, monospace; vertical-align: top; }
svg { width: 100%; } svg text { fill: currentColor; font-size: 12px; } svg line { stroke: #8886; }
circle { fill: #3977d4; } circle.routine { fill: #8888; }
"""


def as_text(outcomes: Sequence[Outcome], repeat: Repeat) -> str:
    rows = [
        ("DRILL", "VERDICT", "DETAIL"),
        *((each.drill, each.verdict, one_line(each.detail)) for each in outcomes),
    ]
    lines = [f"{drill:16}{verdict:16}{detail}" for drill, verdict, detail in rows]
    for each in outcomes:
        if each.verdict == "failed":
            lines += [
                "",
                f"{each.drill} broke its promise: {each.promise}.",
                *_story(each),
                f"Repeat it: {repeat(each.drill)}",
            ]
    return "\n".join(lines)


def as_json(outcomes: Sequence[Outcome], repeat: Repeat) -> bytes:
    drills = [
        vars(each)
        | {"repeat": repeat(each.drill), "timeline": [moment._asdict() for moment in each.timeline]}
        for each in outcomes
    ]
    return msgspec.json.format(msgspec.json.encode({"drills": drills})) + b"\n"


def as_junit(outcomes: Sequence[Outcome], repeat: Repeat) -> bytes:
    verdicts = [each.verdict for each in outcomes]
    suite = ElementTree.Element("testsuite", name="standfast check", tests=str(len(outcomes)))
    suite.set("failures", str(verdicts.count("failed")))
    suite.set("skipped", str(verdicts.count("not applicable")))
    for each in outcomes:
        case = ElementTree.SubElement(
            suite, "testcase", classname="drills", name=each.drill, time=f"{each.seconds:.3f}"
        )
        if each.verdict == "passed":
            ElementTree.SubElement(case, "system-out").text = one_line(each.detail)
        elif each.verdict == "failed":
            failure = ElementTree.SubElement(case, "failure", message=one_line(each.detail))
            failure.text = "\n".join([*_story(each), one_line(repeat(each.drill))])
        else:
            ElementTree.SubElement(case, "skipped", message=one_line(each.detail))
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))


def as_html(outcomes: Sequence[Outcome], repeat: Repeat) -> bytes:
    sections = [
        f"<details{' open' if each.verdict == 'failed' else ''}><summary><b>{each.drill}</b>"
        f'<b class="{each.verdict}">{each.verdict}</b>{html.escape(each.detail)}</summary>'
        f"<p>The promise: {each.promise}.<br><code>{html.escape(repeat(each.drill))}</code></p>"
        f"{_lanes(each.timeline)}<table>{''.join(map(_row, each.timeline))}</table></details>"
        for each in outcomes
    ]
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>standfast check</title>'
    head += f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    page = f"{head}<h1>standfast check</h1>{''.join(sections)}</html>"
    return page.encode(errors="replace")


def _story(outcome: Outcome) -> list[str]:
    """A long one keeps its start, where the fault is, and its end."""
    lines = [
        f"  {each.seconds:7.3f} s  {each.who:10} {one_line(each.what)}"
        for each in outcome.timeline
        if each.is_notable
    ]
    if (left_out := len(lines) - _MOST_MOMENTS) > 1:
        lines[_MOST_MOMENTS * 2 // 3 : -_MOST_MOMENTS // 3] = [
            f"  ... {left_out} more, which --html and --json have"
        ]
    return lines


def _row(moment: TimelineEntry) -> str:
    cells = f"<td>{moment.seconds:.3f}</td><td>{moment.who}</td><td>{html.escape(moment.what)}</td>"
    return f"<tr>{cells}</tr>" if moment.is_notable else f'<tr class="routine">{cells}</tr>'


def _lanes(timeline: Sequence[TimelineEntry]) -> str:
    if not timeline:
        return ""
    heights = {who: 20 + 24 * index for index, who in enumerate(sorted({each.who for each in timeline}))}
    end, bottom = max(timeline[-1].seconds, 0.001), 20 + 24 * len(heights)
    shapes = [
        f'<text y="{y + 4}">{who}</text><line x1="80" x2="990" y1="{y}" y2="{y}"/>'
        for who, y in heights.items()
    ]
    shapes += [
        f'<circle cx="{80 + 910 * each.seconds / end:.1f}" cy="{heights[each.who]}" '
        + ('r="4">' if each.is_notable else 'r="2" class="routine">')
        + f"<title>{each.seconds:.3f} s: {html.escape(each.what)}</title></circle>"
        for each in timeline
    ]
    axis = (
        f'<text x="80" y="{bottom}">0 s</text><text x="990" y="{bottom}" text-anchor="end">{end:.1f} s</text>'
    )
    picture = f'<svg viewBox="0 0 1000 {bottom + 8}" role="img" aria-label="Requests over time">'
    return f"{picture}{''.join(shapes)}{axis}</svg>"
