"""Runs Ferry beside its peers, and writes results.md, results.json and chart.svg.

Peers that are not installed are left out. The chart needs matplotlib, and training transformers.
"""

import argparse
import platform
import shutil
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jobs
import report
from sections import CORES, SECTIONS, Plan


def describe_machine(plan: Plan) -> dict[str, str]:
    processor = Path("/proc/cpuinfo").read_text().partition("model name\t: ")[2].partition("\n")[0]
    machine = {"Processor": f"{len(CORES)} cores of {processor or platform.machine()}"}
    if plan.device == "cuda" and shutil.which("nvidia-smi"):
        cards = jobs.run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
        machine["GPU"] = ", ".join(cards.splitlines())
    machine |= {"Linux": platform.release(), "torch": version("torch")}
    for peer in filter(None, (jobs.open_mpi(), jobs.intel_mpi(plan.intel_mpi))):
        machine[peer.name] = jobs.run(peer.launcher[0], "--version").partition("\n")[0]
    return machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all that apply)")
    option("--device", choices=["cpu", "cuda"], default="cpu", help="cuda adds the GPU's sections")
    option("--out", type=Path, default=Path("build/bench"), help="the folder for the results")
    option("--most-bytes", type=int, default=2**28, help="cuts larger sizes down to this")
    option("--rounds", type=int, default=3, help="how often the C programs take turns")
    option("--intel-mpi", type=Path, default=Path(sys.prefix), help="Intel MPI's prefix")
    option("--nccl", type=Path, metavar="PATH", help="a libnccl.so.2, which adds the section nccl")
    arguments = parser.parse_args()
    possible = [n for n, s in SECTIONS.items() if arguments.device != "cpu" or not s.needs_gpu]
    for name in set(arguments.sections) - set(possible):
        parser.error(f"{name} needs --device cuda" if name in SECTIONS else f"no section {name}")
    if arguments.nccl and not (arguments.device == "cuda" and arguments.nccl.is_file()):
        parser.error("--nccl needs --device cuda, and the path of a file")
    if "nccl" in arguments.sections and not arguments.nccl:
        parser.error("nccl needs --nccl PATH")
    if arguments.most_bytes < 4 or arguments.most_bytes % 4 or arguments.rounds < 1:
        parser.error("--most-bytes must be a positive multiple of 4, and --rounds positive")
    if not find_spec("matplotlib"):
        parser.error("the chart needs matplotlib")
    arguments.sections = arguments.sections or possible
    return arguments


def main() -> int:
    arguments = parse_arguments()
    plan = Plan(
        arguments.device,
        arguments.most_bytes,
        arguments.rounds,
        arguments.intel_mpi.absolute(),
        arguments.nccl and arguments.nccl.absolute(),
    )
    arguments.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"machine": describe_machine(plan), "sections": {}}
    status = 0
    for name in arguments.sections:
        began = time.monotonic()
        measured: dict[str, Any] = {"title": SECTIONS[name].title, "rows": []}
        try:
            measured["rows"].extend(SECTIONS[name].measure(plan))
        except jobs.JobError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
        if measured["rows"]:
            results["sections"][name] = measured
            print(report.markdown(name, measured), flush=True)
            # After each section, so that a run that is cut short keeps what it has.
            report.write(results, arguments.out)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
