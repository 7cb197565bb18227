"""vllm_groups.py BACKEND: vLLM's distributed layer at TP=2 and PP=2. Its communicator for Intel
cards needs only torch.distributed, so that one works on the CPU tensors here."""

import sys

import stages
import torch
import torch.distributed as dist
from stages import PLACE, RANK, activations, expect, summed
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state, utils
from vllm.platforms import current_platform

backend = sys.argv[1]
communicator = "vllm.distributed.device_communicators.xpu_communicator.XpuCommunicator"
current_platform.get_device_communicator_cls = lambda: communicator
current_platform.check_and_update_config = lambda _: None  # it wants what a model needs to run
if backend == "xccl":
    dist.init_process_group(backend)  # vLLM would take gloo, as this torch has no Intel cards

with set_current_vllm_config(VllmConfig()):
    parallel_state.init_distributed_environment(4, RANK, backend=backend)
    parallel_state.initialize_model_parallel(2, 2)
tensor, pipeline = parallel_state.get_tp_group(), parallel_state.get_pp_group()
assert dist.get_backend(tensor.device_group) == backend

stages.check_tensor_parallel(tensor)
expect(tensor.reduce_scatter(activations(RANK), dim=0), summed().chunk(2)[PLACE])
stages.check_pipeline(pipeline.isend_tensor_dict, pipeline.recv_tensor_dict)
if backend == "xccl":  # gloo refuses the shapes of these calls
    both = torch.cat([*map(activations, stages.PAIR)], dim=-1)
    expect(tensor.gather(activations(RANK)), both if PLACE == 0 else None)
    stages.check_uneven(
        lambda mine, sizes: tensor.all_gatherv(mine, 0, sizes),
        lambda whole, sizes: tensor.reduce_scatterv(whole, 0, sizes),
    )

# Data parallel engines agree through a group that torch does not know of.
engines = utils.stateless_init_torch_distributed_process_group("127.0.0.1", 29600, RANK, 4, "gloo")
dist.all_reduce(total := activations(RANK), group=engines)
expect(total, sum(map(activations, range(4))))
utils.stateless_destroy_torch_distributed_process_group(engines)

parallel_state.destroy_model_parallel()
parallel_state.destroy_distributed_environment()
