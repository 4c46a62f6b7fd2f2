"""Draw the ratios that `compare.py --json RESULTS` wrote: python benchmarks/chart.py RESULTS PNG"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter


def main(results: str, picture: str) -> None:
    # A target under 1 is a limit on overhead, not a race.
    rows = [row for row in json.loads(Path(results).read_text()) if (row["target"] or 0) >= 1]
    figure = Figure(figsize=(10, 1 + 0.22 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for met, color, label in (True, "#0072b2", "target met"), (False, "#e69f00", "target missed"):
        bars = {i: r["ratio"] for i, r in enumerate(rows) if (r["ratio"] >= r["target"]) == met}
        if bars:
            ax.barh(
                list(bars), [ratio - 1 for ratio in bars.values()], 0.7, 1, color=color, label=label
            )
    ax.plot([row["target"] for row in rows], range(len(rows)), "k|", markersize=11, label="target")
    ax.set_yticks(range(len(rows)), [row["job"] for row in rows], fontsize=8)
    ax.set(xscale="log", xlabel="speed, relative to the fastest peer", ylim=(len(rows), -1))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}x"))
    ax.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
