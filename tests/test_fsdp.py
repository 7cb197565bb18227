"""In host order, FSDP2's backward pass computes beside its collectives, with the same result."""

import time

import pytest
import torch
from ranks import on_ranks
from test_training import batch, make_model, own_rows
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

in_host_order = on_ranks(4, FERRY_ORDER="host")


def sharded(me, **options):
    model, mesh = make_model(me), init_device_mesh(me.device.type, (me.size,))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh, **options)
    return model


def in_backward_of(block, action):
    """Runs `action` in the middle of the block's own computing."""

    def attach(_module, _inputs, output):
        if output.requires_grad:
            output.register_hook(lambda _: action())

    return block[1].register_forward_hook(attach)


def backward(me, model, step, rows=slice(None)):
    inputs, targets = batch(me, step)[:, rows]
    nn.functional.mse_loss(model(inputs).float(), targets).backward()


def assert_same_gradients(me, model, alone, tolerance=1e-6):
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        shards = expected.grad.chunk(me.size, ours.placements[0].dim)
        actual = ours.grad.to_local().to(me.device)
        torch.testing.assert_close(actual, shards[me.rank], atol=tolerance, rtol=0)


@in_host_order
def test_the_backward_pass_goes_on_while_a_peer_is_late(me):
    """Rank 0 gets to the next block only if neither its reduce-scatter nor its prefetch blocks."""
    model, alone = sharded(me), make_model(me)
    if me.rank == 0:
        in_backward_of(model[2], lambda: me.tell("next block"))
    else:
        in_backward_of(model[3], lambda: me.hear("next block"))
    backward(me, model, 0, own_rows(me))
    backward(me, alone, 0)
    assert_same_gradients(me, model, alone)


def prefetch_explicitly(model):
    for number, block in enumerate(model):
        block.set_modules_to_forward_prefetch(list(model)[number + 1 : number + 3])
        block.set_modules_to_backward_prefetch(list(model)[max(number - 2, 0) : number])


def run_blocks(model, forward):
    """Makes the model call `forward(block, inputs)` for each block."""

    def run(inputs):
        inputs = inputs.detach().requires_grad_()
        for block in model:
            inputs = forward(block, inputs)
        return inputs

    model.forward = run


OPTIONS = {
    "cast": {"mp_policy": MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)},
    "divided before and after": {"mp_policy": MixedPrecisionPolicy(reduce_dtype=torch.float16)},
    "sharded by columns": {"shard_placement_fn": lambda weight: Shard(weight.dim() - 1)},
    "not resharded": {"reshard_after_forward": False},
    "resharded to pairs": {"reshard_after_forward": 2},
    "offloaded": {"offload_policy": CPUOffloadPolicy(pin_memory=torch.cuda.is_available())},
}
FORWARDS = {
    "checkpointed": lambda block, inputs: checkpoint(block, inputs, use_reentrant=False),
    "reentrant": lambda block, inputs: checkpoint(block, inputs, use_reentrant=True),
    "each block twice": lambda block, inputs: block(block(inputs)),
}


@pytest.mark.parametrize(
    "case", ["plain", "explicit prefetch", "never last", "hooks on one rank", *OPTIONS, *FORWARDS]
)
@in_host_order
def test_gradients_accumulate_as_in_one_process(me, case):
    """One rank after another is late, so a result that was used too early would be missing."""
    model, alone = sharded(me, **OPTIONS.get(case, {})), make_model(me)
    for each in (model, alone) if case in FORWARDS else ():
        run_blocks(each, FORWARDS[case])
    if case == "explicit prefetch":
        prefetch_explicitly(model)
    model.set_is_last_backward(case != "never last")
    hooked = []
    for parameter in model.parameters() if case == "hooks on one rank" and me.rank == 1 else ():
        parameter.register_post_accumulate_grad_hook(lambda each: hooked.append(each.grad))
    in_backward_of(model[me.rank], lambda: time.sleep(0.02))
    for step in range(3):
        backward(me, model, step, own_rows(me))
        backward(me, alone, step)
        if case == "never last":
            torch.get_device_module(me.device).synchronize()
        tolerance = 5e-3 if "mp_policy" in OPTIONS.get(case, {}) else 1e-6
        assert_same_gradients(me, model, alone, tolerance)
    assert all(gradient is not None for gradient in hooked)


@pytest.mark.thorough
@in_host_order
def test_a_compiled_model_and_a_compiled_call_of_backward(me):
    model, alone = sharded(me), make_model(me)
    backward(me, torch.compile(model, backend="aot_eager"), 0, own_rows(me))
    inputs, targets = batch(me, 1)[:, own_rows(me)]
    loss = nn.functional.mse_loss(model(inputs), targets)
    # Older FSDP2 lets the compiler into its last callback, and then fails on any back end.
    torch.compile(
        lambda: loss.backward(), backend="aot_eager", disable=torch.__version__ < "2.12"
    )()
    for step in range(2):
        backward(me, alone, step)
    assert_same_gradients(me, model, alone)


@pytest.mark.thorough
@pytest.mark.skipif(torch.__version__ < "2.16", reason="FSDP2 refuses compiled autograd")
@in_host_order
def test_compiled_autograd_loses_no_gradient(me):
    model, alone = sharded(me), make_model(me)
    for each in (model, alone):
        run_blocks(each, lambda block, inputs: block(inputs))
    torch._dynamo.reset()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(backward, backend="eager")(me, model, 0, own_rows(me))
    torch.get_device_module(me.device).synchronize()
    backward(me, alone, 0)
    assert_same_gradients(me, model, alone)


@pytest.mark.parametrize("is_last", [True, False])
@in_host_order
def test_a_callback_at_the_end_of_the_pass_finds_every_gradient(me, is_last):
    model, missing = sharded(me), []
    model.set_is_last_backward(is_last)

    def look():
        missing.append([name for name, each in model.named_parameters() if each.grad is None])

    in_backward_of(model[3], lambda: torch.autograd.Variable._execution_engine.queue_callback(look))
    backward(me, model, 0, own_rows(me))
    assert missing == [[]]


@pytest.mark.skipif(not hasattr(FSDPModule, "reset_iter_state"), reason="FSDP2 cannot recover")
@in_host_order
def test_a_backward_pass_that_raises_leaves_no_gradient_for_the_next(me):
    model, alone = sharded(me), make_model(me)
    hook = in_backward_of(model[2], lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        backward(me, model, 0, own_rows(me))
    hook.remove()
    model.reset_iter_state()
    backward(me, model, 1, own_rows(me))
    backward(me, alone, 1)
    assert_same_gradients(me, model, alone)
