"""Each section measures one table. Times are medians."""

import itertools
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import jobs
import network

KIB, MIB = 2**10, 2**20
SIZES = [4 * KIB, MIB, 16 * MIB, 256 * MIB]
C_SIZES = [8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB]
NCCL_SIZES = [8 * KIB, 32 * KIB, 128 * KIB, 512 * KIB, 2 * MIB, 16 * MIB, 64 * MIB, 256 * MIB]
GPU_RANKS = (2, 4)
NAMES = {
    "ferry": "Ferry",
    "ferry-host": "Ferry, host order",
    "ferry-plain": "Ferry, not encrypted",
    "gloo": "gloo",
    "fake": "Idle back end",
}
CORES = sorted(os.sched_getaffinity(0))

Row = dict[str, str | int | float]


@dataclass
class Plan:
    device: str
    most_bytes: int
    rounds: int
    intel_mpi: Path
    nccl: Path | None

    def sizes(self, wanted: list[int]) -> list[int]:
        return sorted({min(size, self.most_bytes) for size in wanted})

    def devices(self) -> list[str]:
        return list(dict.fromkeys(["cpu", self.device]))


@dataclass
class Section:
    title: str
    needs_gpu: bool
    measure: Callable[[Plan], Iterator[Row]]


SECTIONS: dict[str, Section] = {}


def section(title: str, needs_gpu: bool = False) -> Callable[[Callable[..., Iterator[Row]]], None]:
    def register(measure: Callable[[Plan], Iterator[Row]]) -> None:
        SECTIONS[measure.__name__] = Section(title, needs_gpu, measure)

    return register


def cpu_ranks() -> list[int]:
    return [ranks for ranks in (2, 4, 8) if ranks <= max(len(CORES), 2)]


@section("GPU, bf16, % of what the link allows", needs_gpu=True)
def link(plan: Plan) -> Iterator[Row]:
    sizes = plan.sizes([16 * MIB, 64 * MIB, 256 * MIB])
    for op in ("all_reduce", "all_gather", "reduce_scatter"):
        rows: list[Row] = [{"Call": op, "Size": size} for size in sizes]
        rates = []
        # Ranks that share the card use kernels only if they are threads.
        for way, ranks in itertools.product(("stream", "host", "kernel"), GPU_RANKS):
            options = ["--device", plan.device, "--dtype", "bf16", "--samples", "7"]
            options += ["--threads"] if way == "kernel" else []
            order = "host" if way == "host" else "stream"
            done = jobs.ferry_bench(op, ranks, sizes, *options, FERRY_ORDER=order)
            rates.append(done["link_gbps"])
            for row, result in zip(rows, done["results"], strict=True):
                row[f"{ranks} ranks, {way}"] = 100 * result["link_share"]
        yield from (row | {"Link, GB/s": statistics.median(rates)} for row in rows)


def compared(
    labels: Row, sizes: list[int], rows: list[dict[str, float]], peer: str
) -> Iterator[Row]:
    for size, times in zip(sizes, rows, strict=True):
        named = {NAMES[contender]: time for contender, time in times.items()}
        yield {**labels, "Size": size, **named, "Ratio": times[peer] / times["ferry"]}


def through_pytorch(
    device: str, ranks: int, sizes: list[int], *contenders: str, cores: list[int] | None = None
) -> Iterator[Row]:
    """The last of the contenders is the peer."""
    arguments = ("--device", device, "--contenders", *contenders, "--bytes", *sizes)
    rows = jobs.on_ranks(ranks, "all_reduce.py", *arguments, cores=cores)
    yield from compared({"Ranks": ranks}, sizes, rows, contenders[-1])


@section("GPU all-reduce through PyTorch, µs", needs_gpu=True)
def gpu_torch(plan: Plan) -> Iterator[Row]:
    for ranks in GPU_RANKS:
        yield from through_pytorch(
            plan.device, ranks, plan.sizes(SIZES), "ferry", "ferry-host", "gloo"
        )


@section("Beside NCCL, bf16, with ranks as threads", needs_gpu=True)
def nccl(plan: Plan) -> Iterator[Row]:
    """Left out without a libnccl."""
    if not plan.nccl:
        return
    with tempfile.TemporaryDirectory() as folder:
        program = jobs.ferry().build(Path(folder), "beside_nccl.c", "-pthread", "-ldl")
        for ranks in GPU_RANKS:
            yield from jobs.beside_nccl(program, plan.nccl, ranks, plan.sizes(NCCL_SIZES))


@section("GPT-2 medium's training step, over that with no communication", needs_gpu=True)
def training(plan: Plan) -> Iterator[Row]:
    for ranks in GPU_RANKS:
        results = jobs.on_ranks(ranks, "training.py", "--device", plan.device)
        for wrapper in ("DDP", "FSDP2"):
            own = [result for result in results if result["wrapper"] == wrapper]
            ratios = {NAMES[r["contender"]]: r["together"] / r["alone"] for r in own}
            alone = 1e3 * statistics.median(result["alone"] for result in own)
            yield {"Ranks": ranks, "Wrapper": wrapper, "Alone, ms": alone, **ratios}


@section("GPT-2 medium's FSDP2 step on a rank with the card to itself, ms", needs_gpu=True)
def own_card(plan: Plan) -> Iterator[Row]:
    names = {"alone": "No FSDP2", "calls": "Its calls alone"} | NAMES
    for times in jobs.on_ranks(2, "own_card.py", "--device", plan.device):
        batch = times.pop("batch")
        yield {"Batch": batch} | {names[name]: 1e3 * time for name, time in times.items()}


@section("CPU all-reduce in C, µs")
def cpu_c(plan: Plan) -> Iterator[Row]:
    peers = [peer for peer in (jobs.open_mpi(), jobs.intel_mpi(plan.intel_mpi)) if peer]
    libraries, sizes = [jobs.ferry(), *peers], plan.sizes(C_SIZES)
    with tempfile.TemporaryDirectory() as folder:
        programs = {library.name: library.build(Path(folder)) for library in libraries}
        for ranks in cpu_ranks():
            runs = defaultdict(list)
            # More ranks take much longer.
            for _ in range(plan.rounds if ranks == 2 else 1):
                for library in libraries:
                    for setting in range(len(library.settings)):
                        times = library.time(programs[library.name], setting, ranks, sizes)
                        runs[library.name, setting].append(times)
            for place, size in enumerate(sizes):
                best: dict[str, float] = {}
                for (name, _), rounds in runs.items():
                    median = statistics.median(each[place] for each in rounds)
                    best[name] = min(best.get(name, median), median)
                ratio = {"Ratio": min(best[p.name] for p in peers) / best["Ferry"]} if peers else {}
                yield {"Ranks": ranks, "Size": size, **best, **ratio}


@section("CPU all-reduce through PyTorch, µs")
def cpu_torch(plan: Plan) -> Iterator[Row]:
    for ranks in cpu_ranks():
        yield from through_pytorch("cpu", ranks, plan.sizes(SIZES), "ferry", "gloo")


@section("CPU all-reduce through PyTorch, 8 ranks on 2 cores, µs")
def crowded(plan: Plan) -> Iterator[Row]:
    sizes = plan.sizes([4 * KIB, MIB, 16 * MIB])
    yield from through_pytorch("cpu", 8, sizes, "ferry", "gloo", cores=CORES[:2])


@section("CPU all-reduce through PyTorch on 2 hosts, which are network namespaces, µs")
def hosts(plan: Plan) -> Iterator[Row]:
    """Left out without root. On the slower cable the wire is the limit, and else the cores."""
    for gigabits, layout in (
        itertools.product((0, 2.5), ("01", "0011")) if network.is_possible() else ()
    ):
        sizes = plan.sizes(
            [MIB, 16 * MIB, 256 * MIB] if not gigabits else [MIB, 4 * MIB, 16 * MIB, 64 * MIB]
        )
        with closing(network.Network(2)) as cabled:
            if gigabits:
                cabled.limit_rate(gigabits)
            contenders = ("--contenders", "ferry", "ferry-plain", "gloo")
            rows = jobs.on_hosts(cabled, layout, "all_reduce.py", *contenders, "--bytes", *sizes)
        cable = f"{gigabits} Gbit/s" if gigabits else "unlimited"
        ranks = "+".join(str(layout.count(host)) for host in "01")
        yield from compared({"Cable": cable, "Ranks": ranks}, sizes, rows, "gloo")


@section("Overheads on 2 ranks")
def overheads(plan: Plan) -> Iterator[Row]:
    rows: dict[str, Row] = defaultdict(dict)
    for device in reversed(plan.devices()):
        for what, figure in jobs.on_ranks(2, "overheads.py", "--device", device).items():
            rows[what] |= {"What": what, device: figure}
    yield from rows.values()


@section("Host memory on 4 ranks, MiB a rank")
def memory(plan: Plan) -> Iterator[Row]:
    for when, figures in jobs.on_ranks(4, "memory.py", "--device", plan.device).items():
        yield {"When": when, **figures}


@section("Time of a host-ordered all-reduce on 4 ranks with FERRY_VERIFY=1, over that without")
def verify(plan: Plan) -> Iterator[Row]:
    rows: list[Row] = [{"Size": size} for size in plan.sizes([4 * KIB, MIB, 256 * MIB])]
    sizes = [int(row["Size"]) for row in rows]
    for device in plan.devices():
        options = ("--device", device, "--samples", "5")
        plain, verified = (
            jobs.ferry_bench("all_reduce", 4, sizes, *options, FERRY_ORDER="host", FERRY_VERIFY=on)
            for on in "01"
        )
        for row, before, after in zip(rows, plain["results"], verified["results"], strict=True):
            row[device] = after["median_us"] / before["median_us"]
    yield from rows
