"""Draws docs/images/performance.svg from the ratios in docs/performance.md, so that each figure is typed once."""

import argparse
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
TABLE_HEADER = "| Case | zelith | Peer | Ratio |"
TITLE = "zelith's speed over its peer's, on an NVIDIA card through the bridge. Not Intel figures."

WIDTH, LABEL_WIDTH, TOP, ROW_HEIGHT = 980, 560, 58, 20
PIXELS_PER_UNIT = 160
# Longer bars are cut here, and still labelled with their value.
LONGEST = 2.25
BLUE, INK = "#3b7dd8", "#222"
FONT = f'font-family="sans-serif" font-size="12" fill="{INK}"'


@dataclass
class Bar:
    label: str
    ratio: float


def read_bars(page: str) -> list[Bar]:
    """The rows of every table of ratios. A row with no case is another peer for the one above."""
    bars: list[Bar] = []
    case = ""
    for table in page.split(TABLE_HEADER)[1:]:
        for line in table.split("\n\n")[0].splitlines()[2:]:
            name, _, peer, ratio = (cell.strip().replace("`", "") for cell in line.split("|")[1:-1])
            case = name or case
            bars.append(Bar(f"{case} / {peer.split(',')[0]}", float(ratio)))
    return bars


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def position(ratio: float) -> float:
    return LABEL_WIDTH + min(ratio, LONGEST) * PIXELS_PER_UNIT


def draw_bar(bar: Bar, y: int) -> list[str]:
    end = position(bar.ratio)
    return [
        text(LABEL_WIDTH - 8, y + 11, bar.label, "end"),
        f'<rect x="{LABEL_WIDTH}" y="{y}" width="{end - LABEL_WIDTH:.0f}" height="14" fill="{BLUE}"/>',
        text(end + 6, y + 11, f"{bar.ratio:.2f}"),
    ]


def draw(bars: list[Bar]) -> str:
    height = TOP + ROW_HEIGHT * len(bars) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {FONT}>',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH / 2, 20, TITLE, "middle"),
        text(WIDTH / 2, 38, f"The grey line is 1, and bars are cut at {LONGEST}.", "middle"),
        f'<path d="M{position(1):.0f} {TOP - 8}V{height - 6}" stroke="#ccc"/>',
    ]
    for row, bar in enumerate(bars):
        parts += draw_bar(bar, TOP + row * ROW_HEIGHT)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the picture is out of date, and write nothing")
    check = parser.parse_args().check
    picture = DOCS / "images/performance.svg"
    drawn = draw(read_bars((DOCS / "performance.md").read_text(encoding="utf-8")))
    if not check:
        picture.write_text(drawn, encoding="utf-8")
    elif picture.read_text(encoding="utf-8") != drawn:
        sys.exit("the chart is out of date: run python3 benchmarks/chart.py")


if __name__ == "__main__":
    main()
