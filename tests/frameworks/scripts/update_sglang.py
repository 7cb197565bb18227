"""update_sglang.py trainer|server: two jobs of 2 ranks. The trainer's rank 0 sends weights to the
server's ranks, in the kind of group that SGLang's init_weights_update_group makes."""

import sys

import regression
import torch
import torch.distributed as dist
from sglang.srt.utils.process_group import init_custom_process_group

dist.init_process_group("gloo")
is_server, rank = sys.argv[1] == "server", dist.get_rank()
weights = [weight.detach() for weight in regression.make_model().parameters()]

# A server outlives the group, and may be given another.
for update in range(2):
    if is_server or rank == 0:
        address, name = f"tcp://127.0.0.1:{29600 + update}", f"update {update}"
        group = init_custom_process_group(
            "gloo", address, world_size=3, rank=rank + is_server, group_name=name
        )
        sent = [weight + update for weight in weights]
        held = [torch.full_like(each, torch.nan) if is_server else each.clone() for each in sent]
        for work in [dist.broadcast(each, 0, group, async_op=True) for each in held]:
            work.wait()
        torch.testing.assert_close(held, sent, rtol=0, atol=0)
        dist.barrier(group)
        dist.destroy_process_group(group)
    dist.all_reduce(total := torch.tensor([rank + 1]))
    assert total.item() == 3
dist.destroy_process_group()
