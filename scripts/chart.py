"""Draws docs/images/speed.svg from the first table of docs/performance.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, LEFT, TOP, ROW, BAR, LONGEST_BAR = 760, 350, 58, 38, 13, 350
MODELS = {"SmolLM2-360M": "#f0a04b", "SmolLM2-1.7B": "#c2410c"}


def ratios():
    table = re.search(r"(?m)(^\|.*\n)+", (DOCS / "performance.md").read_text())[0]
    for line in table.splitlines()[2:]:
        values = re.findall(r"\*\*([\d.]+)\N{MULTIPLICATION SIGN}\*\*", line)
        yield line.split("|")[1].split(",")[0].strip(), list(map(float, values))


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y}" {extra}>{escape(words)}</text>'


def shapes(rows):
    unit = LONGEST_BAR / max(value for _, values in rows for value in values)
    yield text(16, 26, "Times as good as llama-server at 8 bits", 'font-weight="600"')
    for at, (model, colour) in enumerate(MODELS.items()):
        yield f'<rect x="{LEFT + 140 * at}" y="15" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield text(LEFT + 140 * at + 18, 26, model)
    yield f'<path d="M{LEFT + unit:.0f} {TOP - 10}v{ROW * len(rows) + 8}" stroke="#bbb"/>'
    for row, (name, values) in enumerate(rows):
        yield text(LEFT - 10, TOP + ROW * row + 18, name, 'text-anchor="end"')
        for at, (value, colour) in enumerate(zip(values, MODELS.values(), strict=True)):
            y, length = TOP + ROW * row + (BAR + 1) * at, value * unit
            yield f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'
            yield text(LEFT + max(length, unit) + 5, y + 11, f"{value:.1f}", 'font-size="12"')


if __name__ == "__main__":
    rows = list(ratios())
    height = TOP + ROW * len(rows) + 8
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#222">'
    )
    background = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'
    (DOCS / "images/speed.svg").write_text("\n".join([head, background, *shapes(rows), "</svg>\n"]))
