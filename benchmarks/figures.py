"""The figures of a run, as lines for the terminal, as the tables of docs/performance.md, and as its chart."""

import re
from collections import defaultdict
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
# The chart's bars: a case, and its label.
HEADLINES = {
    "detection training": "Detection training",
    "detection, batch partners": "with partners from the batch",
    "detection, cached": "with decoded images cached",
    "rect validation": "Detection validation",
    "classification training": "Classification training",
    "classification, cached": "with decoded images cached",
    "classification validation": "Classification validation",
    "re-ID training": "Re-ID training",
    "ready images, 2 workers": "Your data set of image tensors",
    "Python work, 2 workers": "Your data set, busy in Python",
}


class Figures:
    def __init__(self):
        self._modules = defaultdict(lambda: defaultdict(dict))

    def add(self, module, case, contender, value, unit):
        self._modules[module][case, unit][contender] = value

    def lines(self):
        return [f"{case:<44}{unit:<11}{text}" for module in self._modules for case, unit, text in self._rows(module)]

    def publish(self):
        """Rewrites the table of each module that ran. The chart is drawn from the page, so the two always agree."""
        page = (path := DOCS / "performance.md").read_text()
        for module in self._modules:
            rows = "".join(f"| {' | '.join(row)} |\n" for row in self._rows(module))
            table = f"| Case | Unit | Figures |\n|---|---|---|\n{rows}"
            page = re.sub(rf"(?s)(<!-- {module} -->\n).*?(<!-- end -->)", rf"\1{table}\2", page)
        path.write_text(page)
        (DOCS / "images" / "ratios.svg").write_text(_chart(page))

    def _rows(self, module):
        for (case, unit), values in self._modules[module].items():
            yield case, unit, "; ".join(_cell(contender, values, unit) for contender in values)


def _cell(contender, values, unit):
    value = values[contender]
    text = f"{contender} {value:,.{0 if value >= 100 else 2}f}"
    if "fastdl" not in values or contender.startswith("fastdl") or not unit.endswith("/s"):
        return text
    ratio = values["fastdl"] / value
    return f"{text} ({ratio:.0%})" if contender == "floor" else f"{text} ({ratio:.{2 if ratio < 2 else 1}f}x)"


def _chart(page):
    bars = []
    for case, label in HEADLINES.items():
        row = re.search(rf"(?m)^\| {re.escape(case)} \| \w+/s \| (.*)", page)
        if peers := row and re.findall(r"; ([^;]+) [\d,.]+ \(([\d.]+)x\)", row[1]):
            bars.append((label, *min((float(ratio), peer) for peer, ratio in peers)))
    left, height = 230, 26 * len(bars) + 44
    unit = 340 / max((ratio for _, ratio, _ in bars), default=1)
    shapes = [
        f'<rect width="740" height="{height}" fill="white"/>',
        '<text x="12" y="20" font-weight="bold">Samples a second, against the fastest other loader measured</text>',
    ]
    for number, (label, ratio, peer) in enumerate(bars):
        y, width = 34 + 26 * number, round(unit * ratio)
        shapes += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="19" fill="#2f6fbd"/>',
            f'<rect x="{left}" y="{y}" width="{round(min(unit, width))}" height="19" fill="#a9b4c0"/>',
            f'<text x="{left + width + 6}" y="{y + 14}">{ratio:.1f}&#215; {escape(peer)}</text>',
        ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif"'
    return "\n".join([f'{opening} font-size="13">', *shapes, "</svg>\n"])
