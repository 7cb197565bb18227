"""Seconds for a training step of GPT-2 in bf16, under DDP and FSDP2 and with no communication."""

import argparse
import copy
import gc
from collections.abc import Callable
from functools import partial

import common
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import GPT2Config, GPT2LMHeadModel


def gpt2(width: int, layers: int, device: torch.device) -> nn.Module:
    # A fused GELU and no dropout: the shorter the step, the less there is to hide behind.
    config = GPT2Config(n_embd=width, n_layer=layers, n_head=width // 64, use_cache=False)
    config.activation_function = "gelu_pytorch_tanh"
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0.0
    torch.manual_seed(0)
    with device:
        return GPT2LMHeadModel(config).bfloat16()


def under_ddp(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
    wrapped = DistributedDataParallel(model, process_group=group)
    if dist.get_backend(group) == "fake":  # whose futures lack the tensor that DDP expects
        wrapped.register_comm_hook(None, noop_hook)
    return wrapped


def under_fsdp2(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
    mesh = DeviceMesh.from_group(group, next(model.parameters()).device.type)
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def stepper(model: nn.Module, tokens: torch.Tensor) -> Callable[[], float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return partial(common.timed, step, tokens.device)


def check_ranks_agree(model: nn.Module, tokens: torch.Tensor) -> None:
    """They train on different tokens, so only communication keeps their models the same."""
    common_tokens = torch.arange(16, device=tokens.device)[None]
    with torch.no_grad():
        loss = model(common_tokens, labels=common_tokens).loss.item()
    if common.highest(loss) != loss:
        raise SystemExit("the ranks' models differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--contenders", nargs="+", default=["ferry", "ferry-host", "fake"])
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--tokens", type=int, nargs=2, default=[8, 1024], metavar=("ROWS", "EACH"))
    arguments = parser.parse_args()

    device = common.start(arguments.device)
    plain = gpt2(arguments.width, arguments.layers, device)
    torch.manual_seed(dist.get_rank())
    tokens = torch.randint(plain.config.vocab_size, arguments.tokens, device=device)
    alone = stepper(copy.deepcopy(plain), tokens)
    rows = []
    for contender in arguments.contenders:
        group = common.group_for(contender)
        for wrapper, wrap in (("DDP", under_ddp), ("FSDP2", under_fsdp2)):
            model = wrap(copy.deepcopy(plain), group)
            samplers = {"alone": alone, "together": stepper(model, tokens)}
            # DDP makes its buckets anew in its second step.
            medians = common.take_turns(samplers, samples=5, seconds_each=1, warm_ups=2)
            if contender != "fake":
                check_ranks_agree(model, tokens)
            rows.append({"wrapper": wrapper, "contender": contender} | medians)
            # The wrappers hold cycles, and ranks that share a card have no room for old models.
            del model, samplers
            gc.collect()
            if device.type != "cpu":
                torch.get_device_module(device).empty_cache()
    common.finish(rows)


if __name__ == "__main__":
    main()
