"""Writes results into the docs, between `<!-- NAME -->` and the next `<!-- end -->`."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from paired import UNTUNED, Result

# Each row of these is one measurement. Other tables have a row for each group.
BY_NAME = {"models", "decoder"}
# The README's rows: the text, the table, and its row.
HEADLINES = [
    ("ResNet-18, by Winograd's algorithm", "models", "resnet18"),
    ("ResNet-50", "models", "resnet50"),
    ("BERT-base", "models", "bert"),
    ("ResNet-18 in 8 bits", "models", "resnet18_qdq"),
    ("MiniLM, one library for 1 to 512 tokens", "ranges", "minilm:peer"),
    ("SmolLM2 in 4 bits, decoding", "decoder", "u4 decode 64"),
    ("3x3 convolutions, by Winograd's algorithm", "operators", "conv3x3"),
    ("Nine other convolutions, two of them by Winograd's", "operators", "conv"),
    ("Matrix products", "operators", "matmul"),
    ("Softmax and layer norm", "operators", "rows"),
    ("Attention", "fusion", "attention"),
]

# One list of results for each count of threads.
Runs = Sequence[Sequence[Result]]


def rows_of(table: str, runs: Runs) -> dict[str, list[list[Result]]]:
    rows: dict[str, list[list[Result]]] = {}
    for at, results in enumerate(runs):
        for result in results:
            name = result.name if table in BY_NAME else result.group
            rows.setdefault(name, [[] for _ in runs])[at].append(result)
    return rows


def peers_in(row: Runs) -> str:
    return ", ".join(sorted({result.peer for results in row for result in results}))


def tuned(results: Sequence[Result]) -> str:
    return f"{statistics.geometric_mean(result.ratio[1] for result in results):.2f}"


def untuned(results: Sequence[Result]) -> str:
    if any(UNTUNED not in result.microseconds for result in results):
        return "–"
    ratios = (
        result.ratio[1] * result.microseconds["opsmith"] / result.microseconds[UNTUNED]
        for result in results
    )
    return f"{statistics.geometric_mean(ratios):.2f}"


def least(results: Sequence[Result]) -> str:
    return f"{min(result.ratio[1] for result in results):.2f}"


def milliseconds(results: Sequence[Result]) -> str:
    return f"{results[0].microseconds['opsmith'] / 1000:.1f}"


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first two columns are text, and the others numbers."""
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, *rows)]
    lines.insert(1, "|---|---|" + "--:|" * (len(heads) - 2))
    return "\n".join(lines)


def table_of(table: str, runs: Runs) -> str:
    columns = {"Untuned": untuned, "Tuned": tuned}
    if not any(UNTUNED in result.microseconds for result in runs[0]):
        columns = {"Speed-up": tuned}
    columns |= {"opsmith, ms": milliseconds} if table in BY_NAME else {"Least": least}
    rows = (
        [
            f"`{name}`" + f", {len(row[0])} shapes" * (len(row[0]) > 1),
            peers_in(row),
            *(" / ".join(map(cell, row)) for cell in columns.values()),
        ]
        for name, row in rows_of(table, runs).items()
    )
    return markdown(["One thread / two", "Against", *columns], rows)


def headlines(measured: dict[str, list[list[Result]]]) -> str:
    rows = []
    for text, table, name in HEADLINES:
        if table in measured:
            results = rows_of(table, measured[table])[name][0]
            rows.append([text, peers_in([results]), untuned(results), tuned(results)])
    return markdown(["Work", "Against", "Untuned", "Tuned"], rows)


def replace(page: Path, name: str, text: str) -> None:
    pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    edited, count = pattern.subn(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text())
    if count != 1:
        raise SystemExit(f"{page} has no place for the table {name}")
    page.write_text(edited)


def write(performance: Path, readme: Path, measured: dict[str, list[list[Result]]]) -> None:
    for table, runs in measured.items():
        replace(performance, table, table_of(table, runs))
    replace(readme, "speed", headlines(measured))
