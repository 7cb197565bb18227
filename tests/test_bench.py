"""The comparison with NCCL, and the merging of results."""

import json
import re
import sys
from itertools import product
from pathlib import Path
from typing import Any

import pytest
from programs import BUILD, ROOT, run

pytestmark = pytest.mark.side_by_side

BESIDE_NCCL = BUILD / "bench_beside_nccl"
OPS, MODES = ("all_reduce", "all_gather", "reduce_scatter"), ("eager", "graph")


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [2, 3])
def test_chains_give_the_right_results(ranks: int) -> None:
    printed = run(BESIDE_NCCL, "--ranks", ranks, "--sizes", "8K,2M", "--samples", 1).stdout
    lines = [line.split() for line in printed.splitlines() if not line.startswith("#")]
    cases = [[op, mode, str(size)] for mode, op, size in product(MODES, OPS, (2**13, 2**21))]
    assert [line[:3] for line in lines] == cases
    assert all(float(line[3]) > 0 for line in lines)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--ranks 9", "9: not a number from 1 to 8"),
        ("--sizes 8K,,2M", "not a number from 32"),
        ("--sizes 8KB", "8KB: not a number"),
        ("--samples -1", "-1: not a number"),
        ("--ops all_reduce,scan", "scan: no such op"),
        ("graph", "usage"),
    ],
)
def test_bad_arguments_of_the_chain_are_named(arguments: str, words: str) -> None:
    done = run(BESIDE_NCCL, *arguments.split(), status=None)
    assert done.returncode and words in done.stderr and not done.stdout


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nccl --device cuda", "nccl needs --nccl PATH"),
        ("--device cuda --nccl absent.so", "the path of a file"),
        (f"--nccl {sys.executable}", "--nccl needs --device cuda"),
    ],
    ids=["no path", "no file", "no GPU"],
)
def test_the_section_needs_a_library_and_a_card(arguments: str, words: str) -> None:
    done = run(sys.executable, ROOT / "bench/compare.py", *arguments.split(), status=2)
    assert words in done.stderr


def results_file(path: Path, processor: str, name: str, rows: list[dict[str, Any]]) -> Path:
    sections = {name: {"title": name, "rows": rows}}
    path.write_text(json.dumps({"machine": {"Processor": processor}, "sections": sections}))
    return path


def nccl_rows(ratio: float) -> list[dict[str, Any]]:
    return [
        {"Call": op, "Ranks": ranks, "Mode": mode, "Size": size}
        | {"Ferry": 10.0, "NCCL": 10 * ratio, "Ratio": ratio}
        for ranks, mode, op, size in product((2, 4), MODES, OPS, (2**13, 2**21))
    ]


@pytest.mark.cpu
def test_runs_merge_into_one_report_that_leads_with_nccl(tmp_path: Path) -> None:
    cpu_rows = [{"Ranks": 2, "Size": 8, "Ferry": 1.0}]
    files = [
        results_file(tmp_path / "a.json", "small", "cpu_c", cpu_rows),
        results_file(tmp_path / "b.json", "large", "nccl", nccl_rows(1.25)),
        results_file(tmp_path / "c.json", "large", "nccl", nccl_rows(1.5)),
    ]
    out = tmp_path / "merged"
    run(sys.executable, ROOT / "bench/report.py", *files, "--out", out)
    assert list(json.loads((out / "results.json").read_text())["sections"]) == ["cpu_c", "nccl"]
    assert {
        "- Processor: small; large",
        "| Call | Ranks | Mode | 8 KiB | 2 MiB |",
        "| all_gather | 4 | graph | 1.50 | 1.50 |",
        "| 2 | eager | NCCL | 15.0 | 15.0 |",
    } <= set((out / "results.md").read_text().splitlines())
    assert re.findall(r">([CG]PU), ", (out / "chart.svg").read_text()) == ["GPU", "CPU"]
