"""Each way of training in parallel gives the parameters that one process gets."""

import copy
import time

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from ranks import assert_same, on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import ddp_zero_hook, default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

WIDTH, ROWS, STEPS = 20, 16, 4
# As an unchanged script has it.
as_nccl = on_ranks(4, backend="nccl")


def make_model(me):
    torch.manual_seed(0)
    blocks = [
        nn.Sequential(nn.Linear(WIDTH, 36), nn.Tanh(), nn.Linear(36, WIDTH)) for _ in range(me.size)
    ]
    return nn.Sequential(*blocks).to(me.device)


def batch(me, step):
    generator = torch.Generator().manual_seed(step)
    return torch.randn(2, ROWS, WIDTH, generator=generator).to(me.device)


def train(me, model, shard=slice(None)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5, foreach=False)
    for step in range(STEPS):
        inputs, targets = batch(me, step)[:, shard]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return model


def own_rows(me):
    return slice(me.rank * ROWS // me.size, (me.rank + 1) * ROWS // me.size)


def assert_matches(parameters, alone, tolerance=1e-5):
    for actual, expected in zip(parameters, alone.parameters(), strict=True):
        whole = actual.full_tensor() if isinstance(actual, DTensor) else actual
        torch.testing.assert_close(whole.detach(), expected.detach(), atol=tolerance, rtol=0)


def assert_trains_like_one_process(me, model, shard, tolerance=1e-5):
    assert_matches(train(me, model, shard).parameters(), train(me, make_model(me)), tolerance)


@pytest.mark.parametrize(
    "options",
    [{}, {"find_unused_parameters": True}, {"static_graph": True, "gradient_as_bucket_view": True}],
    ids=str,
)
@as_nccl
def test_ddp(me, options):
    model = DistributedDataParallel(make_model(me), bucket_cap_mb=0.004, **options)
    assert_trains_like_one_process(me, model, own_rows(me))


@pytest.mark.parametrize(("hook", "tolerance"), [("allreduce", 1e-5), ("fp16_compress", 1e-3)])
@as_nccl
def test_ddp_hooks(me, hook, tolerance):
    model = DistributedDataParallel(make_model(me), bucket_cap_mb=0.004)
    model.register_comm_hook(None, getattr(default_hooks, f"{hook}_hook"))
    assert_trains_like_one_process(me, model, own_rows(me), tolerance)


@as_nccl
def test_ddp_under_torch_compile(me):
    model = torch.compile(DistributedDataParallel(make_model(me)), backend="aot_eager")
    assert_trains_like_one_process(me, model, own_rows(me))


@pytest.mark.parametrize("shape", [(4,), (2, 2)], ids=["fsdp2", "hsdp"])
@as_nccl
def test_fully_shard(me, shape):
    names = ("replicate", "shard")[-len(shape) :]
    mesh = init_device_mesh(me.device.type, shape, mesh_dim_names=names)
    model = make_model(me)
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    assert_trains_like_one_process(me, model, own_rows(me))


@as_nccl
def test_fully_shard_with_a_divide_factor(me):
    model = fully_shard(make_model(me), mesh=init_device_mesh(me.device.type, (me.size,)))
    model.set_gradient_divide_factor(2.0 * me.size)
    inputs, targets = batch(me, 0)
    nn.functional.mse_loss(model(inputs[own_rows(me)]), targets[own_rows(me)]).backward()
    alone = make_model(me)
    (nn.functional.mse_loss(alone(inputs), targets) / 2).backward()
    for sharded, expected in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(sharded.grad.full_tensor(), expected.grad)


@as_nccl
def test_fsdp1(me):
    model = FullyShardedDataParallel(make_model(me), device_id=me.device, use_orig_params=True)
    train(me, model, own_rows(me))
    with FullyShardedDataParallel.summon_full_params(model):
        assert_matches(model.parameters(), train(me, make_model(me)))


@as_nccl
def test_tensor_parallel(me):
    mesh = init_device_mesh(me.device.type, (me.size,))
    model = make_model(me)
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert_trains_like_one_process(me, model, slice(None))


@as_nccl
def test_1f1b_pipeline(me):
    part = make_model(me)[me.rank]
    stage = PipelineStage(part, me.rank, me.size, me.device)
    schedule = Schedule1F1B(stage, n_microbatches=8, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.5, momentum=0.5)
    for step in range(STEPS):
        inputs, targets = batch(me, step)
        optimizer.zero_grad()
        last = me.rank == me.size - 1
        schedule.step(*([inputs] if me.rank == 0 else []), target=targets if last else None)
        optimizer.step()
    assert_matches(part.parameters(), train(me, make_model(me))[me.rank])


@as_nccl
def test_dtensor_redistributes(me):
    mesh = init_device_mesh(me.device.type, (me.size,))
    tensor = distribute_tensor(me.values((7, 9)), mesh, [Shard(0)])
    for placement in (Shard(1), Replicate(), Shard(0)):
        tensor = tensor.redistribute(mesh, [placement])
        assert_same(tensor.full_tensor(), me.values((7, 9), of=0))


@as_nccl
def test_distributed_checkpoint(me, tmp_path):
    mesh = init_device_mesh(me.device.type, (me.size,))
    model = make_model(me)
    loaded = fully_shard(copy.deepcopy(model), mesh=mesh)
    trained = train(me, fully_shard(model, mesh=mesh), own_rows(me))
    checkpoint.save(trained.state_dict(), checkpoint_id=tmp_path)
    checkpoint.load(loaded.state_dict(), checkpoint_id=tmp_path)
    assert_matches(loaded.parameters(), train(me, make_model(me)))


def with_many_buckets(me):
    """The ranks' backward passes differ in pace, and so in which futures are done in time."""
    model = make_model(me)
    for number, block in enumerate(model):
        pause = 0.01 * ((me.rank + number) % 3)
        block[0].weight.register_hook(lambda _, pause=pause: time.sleep(pause))
    return DistributedDataParallel(model, bucket_cap_mb=0.004)


@as_nccl
def test_power_sgd(me):
    model = with_many_buckets(me)
    # At full rank, it loses nothing.
    state = powerSGD_hook.PowerSGDState(None, WIDTH, start_powerSGD_iter=2, min_compression_rate=0)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_trains_like_one_process(me, model, own_rows(me), tolerance=1e-4)
    assert len(state.p_memory_dict) > 2


@pytest.mark.parametrize("overlap", ["hook_with_zero_step", "hook_with_zero_step_interleaved"])
@as_nccl
def test_zero_overlapped_with_ddp(me, overlap):
    model, alone = with_many_buckets(me), make_model(me)
    plain = torch.optim.SGD(alone.parameters(), lr=0.5)
    zero = ZeroRedundancyOptimizer(
        model.parameters(), torch.optim.SGD, overlap_with_ddp=True, lr=0.5
    )
    hook = getattr(ddp_zero_hook, overlap)(default_hooks.allreduce_hook, model, zero, True)
    model.register_comm_hook(None, hook)
    for step in range(2 + STEPS):
        inputs, targets = batch(me, step)
        model.zero_grad()
        nn.functional.mse_loss(model(inputs[own_rows(me)]), targets[own_rows(me)]).backward()
        # The overlapped optimizer begins once DDP has rebuilt its buckets.
        if step >= 2:
            plain.zero_grad()
            nn.functional.mse_loss(alone(inputs), targets).backward()
            plain.step()
    assert_matches(model.parameters(), alone)
