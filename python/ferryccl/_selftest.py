"""The step of `ferry selftest` that replays graphs of PyTorch's. It answers with one line."""

import importlib.util
import os
import runpy
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

Step = Callable[[], None]

LAYERS = 8
WIDTH = 2560
# The last batch's calls pass 64 KiB.
BATCHES = (1, 3, 64)
MASK = 2**24 - 1
LEAST_ROUNDS = 3
SECONDS = 1.0


def obstacle(kind: str) -> str | None:
    """Says what this Python lacks. A torch for other cards is not imported, as that is slow."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return "has no torch"
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    name = f"torch {version['__version__']}"
    if not version.get(kind):
        return f"has {name}, which is not built for {kind}"
    import torch

    cards = getattr(torch, kind)
    if not hasattr(cards, "graph"):
        return f"has {name}, which has no {kind} graphs"
    return None if cards.is_available() else f"has {name}, which sees no card"


def capture_on(kind: str, step: Step) -> Step:
    import torch

    cards = getattr(torch, kind)
    graph = getattr(cards, f"{kind.upper()}Graph")()
    with cards.graph(graph):
        step()
    replay: Step = graph.replay
    return replay


def replay_job(device: "torch.device", capture: Callable[[Step], Step]) -> int:
    """Returns the number of replays. The values are integers, so all sums are exact."""
    import torch
    import torch.distributed as dist

    rank, size = dist.get_rank(), dist.get_world_size()

    def layers_on(hidden: torch.Tensor, own: torch.Tensor) -> Step:
        def step() -> None:
            for _ in range(LAYERS):
                hidden.add_(own)
                dist.all_reduce(hidden)
                hidden.bitwise_and_(MASK)

        return step

    graphs = []
    for tokens in BATCHES:
        hidden, own = torch.zeros(2, tokens * WIDTH, dtype=torch.int32, device=device)
        step = layers_on(hidden, own)
        step()  # torch loads its kernels at their first use
        graphs.append((hidden, own, capture(step)))

    replays, start, spent = 0, time.monotonic(), torch.zeros(1)
    while replays < LEAST_ROUNDS * len(graphs) or spent.item() < SECONDS:
        for hidden, own, replay in graphs:
            generator = torch.Generator().manual_seed(replays)
            inputs = torch.randint(MASK, (size, len(own)), generator=generator, dtype=torch.int32)
            own.copy_(inputs[rank])
            hidden.zero_()
            replay()
            expected, total = torch.zeros(len(own), dtype=torch.int64), inputs.sum(0)
            for _ in range(LAYERS):
                expected = (size * expected + total) & MASK
            if wrong := int((hidden.cpu() != expected).sum()):
                raise ValueError(f"{wrong} of {len(own)} elements are wrong in replay {replays}")
            replays += 1
        spent.fill_(time.monotonic() - start)
        dist.all_reduce(spent, dist.ReduceOp.MAX)
    return replays


def run_rank(kind: str) -> str:
    import torch
    import torch.distributed as dist

    import ferryccl

    ferryccl.register()
    cards = getattr(torch, kind)
    device = torch.device(kind, int(os.environ["LOCAL_RANK"]) % cards.device_count())
    cards.set_device(device)
    dist.init_process_group("ferry", timeout=timedelta(seconds=120))
    replays = replay_job(device, lambda step: capture_on(kind, step))
    dist.destroy_process_group()
    return f"{replays} replays under torch {torch.__version__}, all right"


def main() -> None:
    action, kind = sys.argv[1:]
    if action == "probe":
        print(obstacle(kind) or "ready")
        return
    try:
        print(run_rank(kind))
    except Exception as error:
        print(*f"{type(error).__name__}: {error}".split(), flush=True)
        raise
