"""Writes results as JSON, as Markdown tables and as a chart.

As a command, merges the results.json files of several runs. A later file's section replaces an
earlier one's.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]

RATE_PANELS = {
    "gpu_torch": (4, "GPU, through PyTorch, 4 ranks"),
    "cpu_torch": (2, "CPU, through PyTorch, 2 ranks"),
    "cpu_c": (2, "CPU, in C, 2 ranks"),
}
LINES = {
    "Ferry": ("#0072b2", "o-"),
    "Ferry, host order": ("#56b4e9", "o--"),
    "gloo": ("#d55e00", "s-"),
    "Open MPI": ("#009e73", "^-"),
    "Intel MPI": ("#cc79a7", "v-"),
}


def size_name(size: int) -> str:
    for unit, name in ((2**20, "MiB"), (2**10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def cell(column: str, value: Any) -> str:
    if column == "Size":
        return size_name(value)
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[cell(c, row[c]) if c in row else "" for c in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def sizes_across(rows: Rows, labels: list[str], value: Callable[[dict[str, Any]], Any]) -> Rows:
    """Joins the rows that have the same labels into one, with a column for each size."""
    joined: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in rows:
        own = {label: row[label] for label in labels}
        joined.setdefault(tuple(own.values()), own)[size_name(row["Size"])] = value(row)
    return [joined[key] for key in sorted(joined)]


def all_reduces(rows: Rows) -> Rows:
    return [row for row in rows if row["Call"] == "all_reduce"]


def nccl_tables(rows: Rows) -> str:
    ratios = sizes_across(rows, ["Call", "Ranks", "Mode"], lambda row: row["Ratio"])
    each = [row | {"Library": name} for row in all_reduces(rows) for name in ("Ferry", "NCCL")]
    times = sizes_across(each, ["Ranks", "Mode", "Library"], lambda row: row[row["Library"]])
    return (
        f"NCCL's time over Ferry's:\n\n{table(ratios)}\n"
        f"A small kernel and an all-reduce, µs:\n\n{table(times)}"
    )


def markdown(name: str, section: dict[str, Any]) -> str:
    return f"## {section['title']}\n\n" + (nccl_tables if name == "nccl" else table)(
        section["rows"]
    )


def draw_ratios(axes: Any, rows: Rows) -> None:
    lines = sizes_across(all_reduces(rows), ["Ranks", "Mode"], lambda row: row["Ratio"])
    for line in lines:
        ranks, mode = line.pop("Ranks"), line.pop("Mode")
        colour = LINES["Ferry" if ranks == 2 else "Ferry, host order"][0]
        style = "o-" if mode == "graph" else "s--"
        label = f"{ranks} ranks, {mode}"
        axes.plot(list(line), list(line.values()), style, color=colour, markersize=4, label=label)
    axes.axhline(1, color="grey", linewidth=1, label="NCCL", zorder=0)
    axes.tick_params("x", labelrotation=30)
    axes.set_title("GPU, beside NCCL through host memory", fontsize=10)
    axes.set_ylabel("All-reduce, NCCL's time over Ferry's", fontsize=9)


def draw_rates(axes: Any, rows: Rows, ranks: int, title: str) -> None:
    rows = [row for row in rows if row["Ranks"] == ranks]
    for contender, (colour, style) in LINES.items():
        if rows and contender in rows[0]:
            rates = [row["Size"] / row[contender] / 1e3 for row in rows]
            axes.plot(rates, style, color=colour, label=contender)
    axes.set_xticks(range(len(rows)), [size_name(row["Size"]) for row in rows])
    axes.set_title(title, fontsize=10)
    axes.set_ylabel("All-reduce, GB/s of one rank's tensor", fontsize=9)


def draw(sections: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Four panels in a row would be too small to read on a page.
    down, across = (2, 2) if len(sections) == 4 else (1, len(sections))
    figure = Figure(figsize=(4.2 * across, 3.2 * down), layout="constrained")
    panels = figure.subplots(down, across, squeeze=False).flat
    for axes, (name, section) in zip(panels, sections.items(), strict=True):
        if name == "nccl":
            draw_ratios(axes, section["rows"])
        else:
            draw_rates(axes, section["rows"], *RATE_PANELS[name])
        axes.tick_params(labelsize=8)
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, ncols=2 if name == "nccl" else 1)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferry"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(results: dict[str, Any], folder: Path) -> None:
    sections = results["sections"]
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    machine = "".join(f"- {key}: {value}\n" for key, value in results["machine"].items())
    tables = [markdown(name, section) for name, section in sections.items()]
    (folder / "results.md").write_text("\n".join([machine, *tables]))
    if drawn := {name: sections[name] for name in ("nccl", *RATE_PANELS) if name in sections}:
        draw(drawn, folder / "chart.svg")


def merge(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Where the runs' machines differ, all are named."""
    facts: dict[str, list[str]] = {}
    sections: dict[str, Any] = {}
    for run in runs:
        sections |= run["sections"]
        for key, value in run["machine"].items():
            facts.setdefault(key, []).extend(value.split("; "))
    machine = {key: "; ".join(dict.fromkeys(values)) for key, values in facts.items()}
    return {"machine": machine, "sections": sections}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("files", nargs="+", type=Path, metavar="results.json")
    option("--out", type=Path, default=Path("build/bench"), help="the folder for the results")
    arguments = parser.parse_args()
    results = merge([json.loads(file.read_text()) for file in arguments.files])
    arguments.out.mkdir(parents=True, exist_ok=True)
    write(results, arguments.out)


if __name__ == "__main__":
    main()
