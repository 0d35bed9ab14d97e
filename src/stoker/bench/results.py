"""Figures, and the table that compares them."""

from dataclasses import dataclass, field
from statistics import median

from rich import box
from rich.table import Column, Table
from rich.text import Text

from stoker.core.requests import Json


@dataclass(slots=True)
class Figure:
    server: str
    samples: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def median(self) -> float | None:
        return median(self.samples) if self.samples and not self.failure else None


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    title: str
    unit: str
    higher_is_better: bool
    figures: list[Figure]

    def lead_over(self, other: Figure) -> float | None:
        """How many times better the first server did. Below 1 it lost. None if infinite."""
        ours, theirs = self.figures[0].median, other.median
        if ours is None or theirs is None or other is self.figures[0]:
            return None
        if ours == theirs:
            return 1.0
        dividend, divisor = (ours, theirs) if self.higher_is_better else (theirs, ours)
        return dividend / divisor if divisor else None


def as_table(rows: list[Row]) -> Table:
    server = Column("Server", overflow="fold")
    table = Table("Workload", server, "Median", "Range", "First is", box=box.SIMPLE_HEAD)
    for row in rows:
        for figure in row.figures:
            title = row.title if figure is row.figures[0] else ""
            table.add_row(*map(Text, (title, figure.server, *_cells(row, figure))))
        table.add_section()
    return table


def as_json(rows: list[Row]) -> Json:
    return {
        row.name: {
            "title": row.title,
            "unit": row.unit,
            "servers": {
                figure.server: {
                    "median": figure.median,
                    "samples": figure.samples,
                    "lead_of_first": row.lead_over(figure),
                    "failure": figure.failure,
                }
                for figure in row.figures
            },
        }
        for row in rows
    }


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:#.3g}"


def _cells(row: Row, figure: Figure) -> tuple[str, str, str]:
    if figure.median is None:
        return figure.failure or "unknown", "", ""
    lead, samples = row.lead_over(figure), figure.samples
    return (
        f"{rounded(figure.median)} {row.unit}",
        f"{rounded(min(samples))} to {rounded(max(samples))}" if len(samples) > 1 else "",
        "" if lead is None else f"{lead:.2f}x as good",
    )
