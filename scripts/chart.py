"""Draws docs/images/speed.svg from the bold ratios in two tables of docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, LEFT, TOP, ROW, BAR, UNIT = 760, 350, 58, 38, 13, 44
MODELS = {"SmolLM2-360M": "#f0a04b", "SmolLM2-1.7B": "#c2410c"}
PANELS = {
    "### At 8 bits": "Times as good as llama-server: 8 bits, Zen 3",
    "### GGUF files": "On the same Q4_K_M file, Zen 5",
}
"""The heading above each table, and its title in the chart."""


def ratios(heading):
    section = (DOCS / "performance.md").read_text().partition(heading)[2]
    for line in re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]:
        if values := re.findall(r"\*\*([\d.]+)\N{MULTIPLICATION SIGN}\*\*", line):
            yield line.split("|")[1].split(",")[0].strip(), list(map(float, values))


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y}" {extra}>{escape(words)}</text>'


def panel(title, rows):
    yield text(16, 26, title, 'font-weight="600"')
    for at, (model, colour) in enumerate(MODELS.items()):
        x = WIDTH - 140 * (len(MODELS) - at)
        yield f'<rect x="{x}" y="15" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield text(x + 18, 26, model)
    yield f'<path d="M{LEFT + UNIT} {TOP - 10}v{ROW * len(rows) + 8}" stroke="#bbb"/>'
    for row, (name, values) in enumerate(rows):
        yield text(LEFT - 10, TOP + ROW * row + 18, name, 'text-anchor="end"')
        for at, (value, colour) in enumerate(zip(values, MODELS.values(), strict=True)):
            y, length = TOP + ROW * row + (BAR + 1) * at, value * UNIT
            yield f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'
            yield text(LEFT + max(length, UNIT) + 5, y + 11, f"{value:.1f}", 'font-size="12"')


if __name__ == "__main__":
    shapes, height = [], 0
    for heading, title in PANELS.items():
        rows = list(ratios(heading))
        shapes += [f'<g transform="translate(0 {height})">', *panel(title, rows), "</g>"]
        height += TOP + ROW * len(rows) + 8
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#222">'
    )
    background = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'
    (DOCS / "images/speed.svg").write_text("\n".join([head, background, *shapes, "</svg>\n"]))
