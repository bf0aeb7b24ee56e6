"""Draws docs/speed.svg from the table of training steps in docs/performance.md."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Both colours can be read on white and on black, since an image cannot know its page's theme.
TEXT_COLOR, BAR_COLOR = "#76808c", "#3b82f6"
WIDTH, LEFT_MARGIN, TOP_MARGIN, ROW_HEIGHT, LONGEST_BAR = 640, 96, 32, 22, 340


class Workload(NamedTuple):
    ratio: float
    name: str
    peer: str


def read_workloads(page: str) -> list[Workload]:
    """The rows that begin with a name, our time, the peer's time and name, and the ratio."""
    rows = re.findall(r"^\| (\w+) \| [\d,.]+ \| [\d,.]+ \(([^,)]+).*?\| ([\d.]+)x \|", page, re.M)
    return [Workload(float(ratio), name, peer) for name, peer, ratio in rows]


def draw_chart(workloads: list[Workload]) -> str:
    unit = LONGEST_BAR / max(workloads).ratio
    bottom = TOP_MARGIN + ROW_HEIGHT * len(workloads)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + ROW_HEIGHT}"'
        f' viewBox="0 0 {WIDTH} {bottom + ROW_HEIGHT}" font-family="sans-serif" font-size="13"'
        f' fill="{TEXT_COLOR}">',
        f'<text x="{LEFT_MARGIN}" y="16" font-weight="bold">'
        "Speed of a training step, over the fastest peer's</text>",
    ]
    for row, (ratio, name, peer) in enumerate(sorted(workloads, reverse=True)):
        top, length = TOP_MARGIN + ROW_HEIGHT * row, ratio * unit
        parts += [
            f'<text x="{LEFT_MARGIN - 8}" y="{top + 12}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT_MARGIN}" y="{top}" width="{length:.1f}" height="15"'
            f' fill="{BAR_COLOR}"/>',
            f'<text x="{LEFT_MARGIN + length + 6:.1f}" y="{top + 12}">'
            f'<tspan font-weight="bold">{ratio:.1f}x</tspan> {peer}</text>',
        ]
    parts += [
        f'<path d="M{LEFT_MARGIN + unit:.1f} {TOP_MARGIN - 6}V{bottom}"'
        f' stroke="{TEXT_COLOR}" stroke-dasharray="3 2"/>',
        f'<text x="{LEFT_MARGIN + unit:.1f}" y="{bottom + 15}" text-anchor="middle">1x</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(
        draw_chart(read_workloads((DOCS / "performance.md").read_text()))
    )
