"""Outcomes as text, JSON, JUnit XML and a web page."""

import html
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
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
summary b { display: inline-block; min-width: 9.5rem; }
code { overflow-wrap: anywhere; font-size: 13px; }
.passed { color: #1a8a45; } .failed { color: #d43b30; } .not, .routine { color: #888; }
.warned { color: #b87a00; } pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px; }
.summary th { text-align: left; white-space: nowrap; vertical-align: top; padding: .15rem 1rem .15rem 0; }
.summary td { font: inherit; padding: .15rem 0; }
td { padding: 0 1rem 0 0; font: 13px/1.5 ui-monospace, monospace; vertical-align: top; }
td:last-child { overflow-wrap: anywhere; } details td:not(:last-child) { white-space: nowrap; }
.lanes { overflow-x: auto; } svg { width: 100%; min-width: 45rem; } p[id] { scroll-margin-top: 3.5rem; }
svg text { fill: currentColor; font-size: 12px; } svg line { stroke: #8886; }
circle { fill: #3977d4; } circle.routine { fill: #8888; }
@media (max-width: 45rem) {
  .summary tr { display: flex; flex-wrap: wrap; margin-bottom: .5rem; } .summary td { width: 100%; }
  details td { padding-right: .5rem; }
}
"""


@dataclass(frozen=True)
class Report:
    outcomes: Sequence[Outcome]
    repeat: Repeat
    expected: Collection[str] = ()  # drills that are known to fail

    def is_red(self, outcome: Outcome) -> bool:
        return outcome.verdict == "failed" and outcome.drill not in self.expected

    def verdict_of(self, outcome: Outcome) -> str:
        known = {"failed": "failed, as expected", "passed": "passed unexpectedly"}
        return (
            known.get(outcome.verdict, outcome.verdict) if outcome.drill in self.expected else outcome.verdict
        )

    @property
    def total(self) -> str:
        counts = Counter(map(self.verdict_of, self.outcomes))
        surprises = [
            each.drill for each in self.outcomes if each.verdict == "passed" and each.drill in self.expected
        ]
        advice = f" Take {', '.join(surprises)} out of --expect-failure." if surprises else ""
        return "; ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) + f".{advice}"


def as_text(outcomes: Sequence[Outcome], repeat: Repeat, expected: Collection[str] = ()) -> str:
    report = Report(outcomes, repeat, expected)
    rows = [
        ("DRILL", "VERDICT", "DETAIL"),
        *((each.drill, report.verdict_of(each), one_line(each.detail)) for each in outcomes),
    ]
    width = max(16, *(len(verdict) + 2 for _, verdict, _ in rows))
    lines = [f"{drill:16}{verdict:{width}}{detail}" for drill, verdict, detail in rows] + ["", report.total]
    for each in outcomes:
        if report.is_red(each) or each.verdict == "warned":
            broke = "broke" if each.verdict == "failed" else "may have broken"
            lines += ["", f"{each.drill} {broke} its promise: {each.promise}.", *_evidence(each)]
            lines += [f"Repeat it: {repeat(each.drill)}"]
    return "\n".join(lines)


def as_json(outcomes: Sequence[Outcome], repeat: Repeat, expected: Collection[str] = ()) -> bytes:
    drills = [
        vars(each)
        | {"expectedToFail": each.drill in expected, "repeat": repeat(each.drill)}
        | {"timeline": [moment._asdict() for moment in each.timeline]}
        for each in outcomes
    ]
    return msgspec.json.format(msgspec.json.encode({"drills": drills})) + b"\n"


def as_junit(outcomes: Sequence[Outcome], repeat: Repeat, expected: Collection[str] = ()) -> bytes:
    report = Report(outcomes, repeat, expected)
    suite = ElementTree.Element("testsuite", name="standfast check", tests=str(len(outcomes)))
    for each in outcomes:
        case = ElementTree.SubElement(
            suite, "testcase", classname="drills", name=each.drill, time=f"{each.seconds:.3f}"
        )
        verdict, detail = report.verdict_of(each), one_line(each.detail)
        said = detail if verdict in ("passed", "not applicable") else f"{verdict}: {detail}"
        if report.is_red(each):
            failure = ElementTree.SubElement(case, "failure", message=detail)
            failure.text = "\n".join([*_evidence(each), one_line(repeat(each.drill))])
        elif each.verdict in ("passed", "warned"):
            ElementTree.SubElement(case, "system-out").text = said
        else:
            ElementTree.SubElement(case, "skipped", message=said)
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))


def as_html(outcomes: Sequence[Outcome], repeat: Repeat, expected: Collection[str] = ()) -> bytes:
    report = Report(outcomes, repeat, expected)
    worst_first = sorted(outcomes, key=lambda each: (not report.is_red(each), each.verdict != "warned"))
    rows = "".join(
        f'<tr><th>{_link_to(each)}</th><th class="{each.verdict}">'
        f"{report.verdict_of(each)}</th><td>{html.escape(each.detail)}</td></tr>"
        for each in worst_first
    )
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>standfast check</title>'
    head += f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    summary = f'<h1>standfast check</h1><p>{report.total}</p><table class="summary">{rows}</table>'
    sections = "".join(_section(report, each) for each in worst_first if each.timeline)
    return f"{head}{summary}<h2>What happened</h2>{sections}</html>".encode(errors="replace")


def _link_to(outcome: Outcome) -> str:
    return f'<a href="#{outcome.drill}">{outcome.drill}</a>' if outcome.timeline else outcome.drill


def _section(report: Report, outcome: Outcome) -> str:
    timeline = [each for each in outcome.timeline if not each.what.startswith("get /")]  # discovery
    blocks = {"The difference in state": "\n".join(outcome.differences), "The end of its log": outcome.log}
    shown = "".join(
        f"<h3>{title}</h3><pre>{html.escape(text)}</pre>" for title, text in blocks.items() if text
    )
    is_open = report.is_red(outcome) or outcome.verdict == "warned"
    return (
        f"<details{' open' if is_open else ''}><summary><b>{outcome.drill}</b>"
        f'<b class="{outcome.verdict}">{report.verdict_of(outcome)}</b></summary>'
        # A browser opens the section only for a link to something inside it.
        f'<p id="{outcome.drill}">The promise: {outcome.promise}.</p>'
        f"<p>Repeat it: <code>{html.escape(report.repeat(outcome.drill))}</code></p>"
        f"{shown}{_lanes(timeline)}<table>{''.join(map(_row, timeline))}</table></details>"
    )


def _evidence(outcome: Outcome) -> list[str]:
    lines = _story(outcome)
    for title, texts in (
        ("The difference in state:", outcome.differences[:_MOST_MOMENTS]),
        ("The end of its log:", outcome.log.splitlines()),
    ):
        lines += [title, *(f"  {one_line(each)}" for each in texts)] if texts else []
    return lines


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
    return f'<div class="lanes">{picture}{"".join(shapes)}{axis}</svg></div>'
