"""Plain tables, which `grep` and `awk` can read too."""

from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # So wide that it never cuts a name short.
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)
