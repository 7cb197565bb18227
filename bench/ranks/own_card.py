"""Seconds for an FSDP2 step of GPT-2 medium on a rank that has the card's cores to itself.

Rank 0 trains. Rank 1 makes the same collectives on zeros, and runs no kernel. So the two share the
link, but do not take turns on the card as two training ranks would."""

import argparse
import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import common
import torch
import torch.distributed as dist
from torch import nn
from training import under_fsdp2
from transformers import GPT2Config, GPT2LMHeadModel


class Call(NamedTuple):
    inputs: int
    outputs: int


class Recorder:
    """Takes the place of FSDP2's collectives, and only lists them."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def allocate(self, size: Sequence[int], **options: Any) -> torch.Tensor:
        return torch.zeros(size, **options)

    def __call__(self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, **_: Any) -> None:
        self.calls.append(Call(input_tensor.numel(), output_tensor.numel()))


def trainer(model: nn.Module) -> Callable[[torch.Tensor], None]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(tokens: torch.Tensor) -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def calls_of_a_step(plain: nn.Module, group: dist.ProcessGroup, device: torch.device) -> list[Call]:
    model, recorder = under_fsdp2(copy.deepcopy(plain), group), Recorder()
    for part in (*model.transformer.h, model):
        part.set_custom_all_gather(recorder)
        part.set_custom_reduce_scatter(recorder)
    trainer(model)(torch.zeros(1, 8, dtype=torch.long, device=device))
    return recorder.calls


def replay(calls: list[Call], group: dist.ProcessGroup, zeros: torch.Tensor, *_: object) -> None:
    """Gathers in place, as FSDP2 does."""
    for inputs, outputs in calls:
        if inputs < outputs:
            whole = zeros[:outputs]
            dist.all_gather_into_tensor(whole, whole.chunk(2)[group.rank()], group)
        else:
            dist.reduce_scatter_tensor(zeros[-outputs:], zeros[:inputs], dist.ReduceOp.AVG, group)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 24])
    arguments = parser.parse_args()

    device = common.start(arguments.device)
    groups = {name: common.group_for(name) for name in ("fake", "ferry", "ferry-host")}
    config = GPT2Config(n_embd=arguments.width, n_layer=arguments.layers, n_head=16)
    trains, box = dist.get_rank() == 0, [[Call(0, 0)]]
    if trains:
        with device:
            plain = GPT2LMHeadModel(config).bfloat16()
        box = [calls_of_a_step(plain, groups["fake"], device)]
    dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
    zeros = torch.zeros(2 * max(map(max, box[0])), dtype=torch.bfloat16, device=device)

    steps: dict[str, Callable[[torch.Tensor], None]] = {}
    for name, group in {"alone": None, **groups}.items():
        if trains:
            model = copy.deepcopy(plain)
            steps[name] = trainer(under_fsdp2(model, group) if group else model)
        else:
            steps[name] = partial(replay, box[0] if name.startswith("ferry") else [], group, zeros)
    steps["calls"] = partial(replay, box[0], groups["ferry"], zeros)

    rows = []
    for batch in arguments.batches:
        tokens = torch.randint(config.vocab_size, (batch, arguments.context), device=device)
        samplers = {n: partial(common.timed, partial(s, tokens), device) for n, s in steps.items()}
        rows.append({"batch": batch} | common.take_turns(samplers, 9, seconds_each=2, warm_ups=2))
    common.finish(rows)


if __name__ == "__main__":
    main()
