"""Trains with FSDP2 in one of verl's worker groups, and writes each rank's losses."""

import json
from pathlib import Path

import ray
import regression
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from verl import DataProto
from verl.single_controller.base import Worker
from verl.single_controller.base.decorator import Dispatch, register
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils.distributed import destroy_global_process_group, initialize_global_process_group_ray
from verl.utils.torch_functional import allgather_dict_tensors


@ray.remote
class Trainer(Worker):
    def __init__(self):
        super().__init__()
        initialize_global_process_group_ray(backend="gloo")
        mesh = dist.init_device_mesh("cpu", (self.world_size,))
        self.model = fully_shard(regression.make_model(), mesh=mesh)
        self.optimizer = regression.make_optimizer(self.model)

    @register(Dispatch.DP_COMPUTE_PROTO)
    def step(self, data):
        loss = regression.loss_of(self.model, data.batch["inputs"])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        everyone = allgather_dict_tensors({"losses": loss.detach()[None]}, self.world_size, None)
        return DataProto.from_dict({"losses": everyone["losses"][None]})

    @register(Dispatch.ONE_TO_ALL)
    def finish(self):
        destroy_global_process_group()


ray.init()
pool = RayResourcePool([regression.RANKS], use_gpu=False, max_colocate_count=1)
group = RayWorkerGroup(pool, RayClassWithInitArgs(Trainer), use_gpu=False)
history = []
for step in range(regression.STEPS):
    inputs = torch.cat([regression.batch(step, rank) for rank in range(regression.RANKS)])
    first, second = group.step(DataProto.from_dict({"inputs": inputs})).batch["losses"]
    assert torch.equal(first, second)
    history.append(first)
group.finish()
Path("losses.json").write_text(json.dumps(torch.stack(history).T.tolist()))
