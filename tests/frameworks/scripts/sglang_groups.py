"""sglang_groups.py BACKEND: SGLang's distributed layer at TP=2 and PP=2."""

import sys

import stages
import torch.distributed as dist
from sglang.srt.distributed import parallel_state
from sglang.srt.utils.process_group import broadcast_pyobj, point_to_point_pyobj
from stages import PAIR, PLACE, RANK, STAGE, activations, expect

backend = sys.argv[1]
parallel_state.init_distributed_environment(4, RANK, backend=backend)
tensor, pipeline = (
    parallel_state.init_model_parallel_group(
        members, RANK, backend, use_pynccl=False, use_custom_allreduce=False, group_name=name
    )
    for name, members in [("tp", [[0, 1], [2, 3]]), ("pp", [[0, 2], [1, 3]])]
)

stages.check_tensor_parallel(tensor)
stages.check_uneven(
    lambda mine, sizes: tensor.all_gatherv(mine, sizes)[0],
    lambda whole, sizes: tensor.reduce_scatterv(whole, sizes=sizes),
)
stages.check_pipeline(
    lambda batch: [each.work for each in pipeline.send_tensor_dict(batch, async_send=True)],
    pipeline.recv_tensor_dict,
)
other = (RANK + 2) % 4
got = pipeline.send_recv_tensor_dict({"hidden": activations(RANK)})
expect(got, {"hidden": activations(other)})

# The scheduler passes requests to the ranks of a stage, and on to the next stage.
requests = broadcast_pyobj([f"from {RANK}"], RANK, tensor.cpu_group, PAIR[0])
assert requests == [f"from {PAIR[0]}"]
passed = point_to_point_pyobj(requests, RANK, pipeline.cpu_group, PLACE, PLACE + 2, tag=3)
assert STAGE == 0 or passed == ["from 0"]
dist.monitored_barrier(tensor.cpu_group, wait_all_ranks=True)

tensor.destroy()
pipeline.destroy()
parallel_state.destroy_distributed_environment()
