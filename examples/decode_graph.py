"""Decodes with a tensor-parallel transformer whose whole step is one CUDA or XPU graph, and checks
the tokens against one process that has the whole model. The CPU runs the step without a graph.

ferry run -n 2 python examples/decode_graph.py
"""

import argparse
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import best_device
from torch import Tensor

HEADS = 24  # so that 1, 2, 3, 4, 6 or 8 ranks can share them
HEAD_WIDTH = 16
WIDTH = HEADS * HEAD_WIDTH
VOCABULARY = 1536
LAYERS = 2
BATCH = 4
# Sums in another order round differently. In float64 that is too little to change a token.
DTYPE = torch.float64


class Decoder:
    """One of `size` shards of a transformer with seeded weights. Each has some of the attention
    heads, of the hidden units and of the vocabulary. All state is in tensors that stay in place,
    so a step can be replayed."""

    def __init__(self, rank: int, size: int, length: int, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(0)

        def weights(rows: int, columns: int, split: int | None = None) -> Tensor:
            whole = torch.randn(rows, columns, generator=generator, dtype=DTYPE)
            part = whole if split is None else whole.chunk(size, split)[rank] / rows**0.5
            return part.contiguous().to(device)

        self.size = size
        self.embedding = weights(VOCABULARY, WIDTH)
        self.head = weights(WIDTH, VOCABULARY, split=1)
        self.layers = [
            {
                "qkv": weights(WIDTH, 3 * WIDTH, split=1),
                "merge": weights(WIDTH, WIDTH, split=0),
                "up": weights(WIDTH, 4 * WIDTH, split=1),
                "down": weights(4 * WIDTH, WIDTH, split=0),
                "cache": self.head.new_zeros(2, BATCH, HEADS // size, length, HEAD_WIDTH),
            }
            for _ in range(LAYERS)
        ]
        self.positions = weights(length, WIDTH)
        self.places = torch.arange(length, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.tokens = torch.zeros(length + 1, BATCH, dtype=torch.long, device=device)
        self.tokens[0] = torch.arange(BATCH)

    def sum_over_ranks(self, part: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(part)
        return part

    def join_over_ranks(self, part: Tensor) -> Tensor:
        if self.size == 1:
            return part
        whole = part.new_empty(self.size * BATCH, part.size(1))
        dist.all_gather_into_tensor(whole, part)
        return torch.cat(whole.chunk(self.size), 1)

    def attend(self, x: Tensor, layer: dict[str, Tensor]) -> Tensor:
        qkv = (x @ layer["qkv"]).view(BATCH, -1, 3, 1, HEAD_WIDTH).movedim(2, 0)
        keys, values = layer["cache"].index_copy_(3, self.position, qkv[1:])
        scores = qkv[0] @ keys.mT / HEAD_WIDTH**0.5
        scores = scores.masked_fill(self.places > self.position, -torch.inf)
        return (scores.softmax(-1) @ values).flatten(1) @ layer["merge"]

    def step(self) -> None:
        """Appends the likeliest token to each sequence."""
        x = F.embedding(self.tokens.index_select(0, self.position)[0], self.embedding)
        x = x + F.embedding(self.position, self.positions)
        for layer in self.layers:
            x = x + self.sum_over_ranks(self.attend(F.layer_norm(x, [WIDTH]), layer))
            hidden = F.gelu(F.layer_norm(x, [WIDTH]) @ layer["up"])
            x = x + self.sum_over_ranks(hidden @ layer["down"])
        logits = self.join_over_ranks(F.layer_norm(x, [WIDTH]) @ self.head)
        self.position += 1
        self.tokens.index_copy_(0, self.position, logits.argmax(1)[None])

    def decode(self, step: Callable[[], None]) -> Tensor:
        self.position.zero_()
        self.tokens[1:] = 0
        for _ in self.places.tolist():
            step()
        return self.tokens[1:].T.cpu()


def capture(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    step()  # libraries such as cuBLAS cannot start up during a capture
    graph = torch.xpu.XPUGraph() if device.type == "xpu" else torch.cuda.CUDAGraph()
    with getattr(torch, device.type).graph(graph):
        step()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description="Decode in one graph through Ferry.")
    parser.add_argument("--tokens", type=int, default=48, help="for each sequence")
    parser.add_argument("--eager", action="store_true", help="do without the graph")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    device = best_device()
    dist.init_process_group("ferry")
    rank, size = dist.get_rank(), dist.get_world_size()
    if HEADS % size:
        sys.exit(f"{size} ranks cannot share {HEADS} attention heads")

    shard = Decoder(rank, size, arguments.tokens, device)
    # torch has XPU graphs from 2.11 on.
    uses_graph = hasattr(getattr(torch, device.type), "graph") and not arguments.eager
    step = capture(shard.step, device) if uses_graph else shard.step
    dist.barrier()
    start = time.perf_counter()
    tokens = shard.decode(step)
    milliseconds = (time.perf_counter() - start) / arguments.tokens * 1000
    dist.destroy_process_group()

    whole = Decoder(0, 1, arguments.tokens, device)
    if not torch.equal(tokens, whole.decode(whole.step)):
        sys.exit(f"rank {rank}'s tokens are NOT those of one process")
    if rank == 0:
        how = "in one graph" if uses_graph else "without a graph"
        print(f"{size} ranks on {device.type} take {milliseconds:.2f} ms a step {how}")
        print("the first sequence starts with", *tokens[0, :12].tolist())
        print(f"all {tokens.numel()} tokens are those of one process")


if __name__ == "__main__":
    main()
