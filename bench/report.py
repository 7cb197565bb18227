"""Writes results as JSON, as Markdown tables and as a chart."""

import json
from pathlib import Path
from typing import Any

# NCCL is left out, as its figures on a shared card say nothing of NCCL on real cards.
PANELS = {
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


def table(section: dict[str, Any]) -> str:
    columns = list(dict.fromkeys(column for row in section["rows"] for column in row))
    cells = [[cell(c, row[c]) if c in row else "" for c in columns] for row in section["rows"]]
    lines = [columns, ["---"] * len(columns), *cells]
    return f"## {section['title']}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw(sections: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(sections), 3.2), layout="constrained")
    panels = figure.subplots(ncols=len(sections), squeeze=False)[0]
    for axes, (name, section) in zip(panels, sections.items(), strict=True):
        ranks, title = PANELS[name]
        rows = [row for row in section["rows"] if row["Ranks"] == ranks]
        for contender, (colour, style) in LINES.items():
            if rows and contender in rows[0]:
                rates = [row["Size"] / row[contender] / 1e3 for row in rows]
                axes.plot(rates, style, color=colour, label=contender)
        axes.set_xticks(range(len(rows)), [size_name(row["Size"]) for row in rows], fontsize=8)
        axes.set_title(title, fontsize=10)
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    panels[0].set_ylabel("All-reduce, GB/s of one rank's tensor")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferry"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(results: dict[str, Any], folder: Path) -> None:
    sections = results["sections"]
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    machine = "".join(f"- {key}: {value}\n" for key, value in results["machine"].items())
    (folder / "results.md").write_text("\n".join([machine, *map(table, sections.values())]))
    if drawn := {name: sections[name] for name in PANELS if name in sections}:
        draw(drawn, folder / "chart.svg")
