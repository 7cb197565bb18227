"""ray_driver.py [ADDRESS]: has two actors sum a tensor, and prints what they got, with their
variables. The driver itself does not import torch."""

import json
import os
import sys

import ray


@ray.remote(num_cpus=1)
class Rank:
    def work(self, rank):
        variables = dict(os.environ)
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
        dist.all_reduce(values := torch.arange(3) + 10 * rank)
        dist.destroy_process_group()
        return values.tolist(), variables


ray.init(*sys.argv[1:], runtime_env={"env_vars": {"FROM_THE_SCRIPT": "kept"}})
ranks = [Rank.remote() for _ in range(2)]
answers = ray.get([actor.work.remote(rank) for rank, actor in enumerate(ranks)])
assert "torch" not in sys.modules
print("answers:", json.dumps(answers))
