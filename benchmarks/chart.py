"""Draws the headline tables of this run. matplotlib runs in a sandbox, which has it."""

import statistics
from pathlib import Path

from benchmarks.measure import REPORTED
from codeact import Sandbox

TITLES = "First result", "Later step, 50 ms apart", "Host tool call"
DRAW = """
import matplotlib.pyplot as plt
heights = [len(rows) for rows in tables.values()]
figure, panels = plt.subplots(len(tables), figsize=(8, 1.5 + sum(heights) * 0.3), sharex=True,
                              height_ratios=heights, layout="constrained", squeeze=False)
for axes, (title, rows) in zip(panels.flat, tables.items()):
    names = sorted(rows, key=rows.get, reverse=True)
    for row, name in enumerate(names):
        ms = rows[name]
        axes.plot(ms, row, "o", ms=8, color="#1456b8" if "codeact" in name else "#8a93a3")
        axes.annotate(f"{ms:,.0f}" if ms > 50 else f"{ms:.2g}" if ms < 1 else f"{ms:.1f}",
                      (ms, row), (8, -3), textcoords="offset points")
    axes.set(xscale="log", xlim=(0.02, 9000), ylim=(-0.7, len(names) - 0.3))
    axes.set_yticks(range(len(names)), names)
    axes.set_title(title, loc="left", weight="bold")
    axes.grid(axis="y", color="#e6e8ec")
    axes.spines[["top", "right"]].set_visible(False)
axes.xaxis.set_major_formatter("{x:g}")
axes.set_xlabel("Median in milliseconds, on a log scale. Left is faster.")
plt.show()
"""


def draw(path: Path) -> None:
    tables = {
        title: {name: statistics.median(taken) * 1e3 for name, taken in REPORTED[title].items()}
        for title in TITLES
        if title in REPORTED
    }
    with Sandbox("container") as box:
        result = box.run(DRAW, {"tables": tables})
    assert result.error is None, result.error
    path.write_bytes(result.artifacts[0].data)
