"""Draws the benchmarks' ratios."""

from pathlib import Path

from matplotlib import pyplot
from paired import Result

TICKS = [0.7, 1, 1.5, 2, 3, 5, 10]


def draw(results: dict[str, list[Result]], output: Path) -> None:
    """Each list is one series of bars, under its label."""
    series = {label: {row.name: row.ratio for row in rows} for label, rows in results.items()}
    names = list(next(iter(series.values())))
    figure, axes = pyplot.subplots(figsize=(11, 4), layout="constrained")
    width = 0.8 / len(series)
    for position, (label, ratios) in enumerate(series.items()):
        low, middle, high = zip(*(ratios[name] for name in names), strict=True)
        places = [i + (position + 0.5) * width - 0.4 for i in range(len(names))]
        axes.bar(places, [ratio - 1 for ratio in middle], width, bottom=1, label=label)
        axes.vlines(places, low, high, color="black", linewidth=0.8)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yscale("log")
    axes.set_yticks(TICKS, [f"{tick}x" for tick in TICKS])
    axes.minorticks_off()
    axes.set_ylabel("peer's time / opsmith's")
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center", ncols=len(series))
    figure.savefig(output, dpi=100)
