"""A group that serves both the CPU and a GPU keeps their collectives in separate orders."""

import time

import pytest
import ranks
import test_callbacks
import test_listeners
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import assert_same, on_ranks

on_a_gpu = on_ranks(2, device=None if ranks.device_type == "cuda" else "xpu")


@on_a_gpu
def test_ranks_may_interleave_the_two_kinds_differently(me):
    tensors = [me.values(9, salt=1), me.values(9, salt=2).cpu()]
    order = tensors[::-1] if me.rank else tensors
    for tensor in order:
        dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    for salt, tensor in enumerate(tensors, 1):
        assert_same(tensor, sum(me.everyones(9, salt=salt)))


@pytest.mark.parametrize("names_card", [False, True])
@on_a_gpu
def test_a_barrier_follows_the_calls_of_both_orders(me, names_card):
    """Rank 1 makes the other order's call only after the barrier."""
    me.assert_sums()  # a group's first call on a card may wait for the other ranks
    tensor = me.values((30, 20)).to("cpu" if names_card else me.device).t()
    if tensor.is_cuda:  # its copy-back would stand in the stream, which the barrier waits for
        tensor = tensor.contiguous()
    cards = [me.device.index] if names_card else None
    if me.rank == 0:
        dist.all_reduce(tensor, async_op=True)
    dist.barrier(device_ids=cards)
    if me.rank == 1:
        time.sleep(0.2)
        dist.all_reduce(tensor)
    assert_same(tensor.clone(), sum(me.everyones((30, 20))).t())


@on_a_gpu
def test_training_goes_on_during_an_asynchronous_save(me, tmp_path):
    state = {"weights": me.values(1000, of=0).cpu(), f"own {me.rank}": me.values(50).cpu()}
    saved = checkpoint.async_save(state, checkpoint_id=tmp_path)
    running = me.size
    while running:
        me.assert_sums()
        dist.all_reduce(running := torch.tensor([float(not saved.done())]).to(me.device))
        running = running.item()
    saved.result()
    loaded = {"weights": me.poison(1000).cpu(), f"own {me.next}": me.poison(50).cpu()}
    checkpoint.load(loaded, checkpoint_id=tmp_path)
    assert_same(loaded["weights"], state["weights"])
    assert_same(loaded[f"own {me.next}"], me.values(50, of=me.next))


@on_a_gpu
def test_a_message_may_go_from_one_kind_of_device_to_the_other(me):
    if me.rank == 0:
        dist.send(me.values(9).cpu(), 1)
    else:
        dist.recv(message := me.poison(9), 0)
        assert_same(message, me.values(9, of=0))


@on_a_gpu
def test_a_refusal_counts_in_both_orders_and_a_failure_ends_both(me):
    group = dist.new_group()
    # One is refused by the shim, and the other by libferry.
    tensor, op = [(me.values(1).expand(5), "SUM"), (me.values(5), "BOR")][me.rank]
    with pytest.raises((ValueError, NotImplementedError), match=r"expanded|float32 lacks"):
        dist.all_reduce(tensor, getattr(dist.ReduceOp, op), group)
    me.assert_sums(group)
    me.assert_sums(group, device="cpu")
    torch.accelerator.synchronize()
    me.meet("summed")
    for tensor in (torch.ones(3 + me.rank), me.values(3)):
        with pytest.raises(dist.DistBackendError, match="rank 1 called it with 4 float32"):
            dist.all_reduce(tensor, group=group)
    dist.destroy_process_group(group)


@pytest.mark.parametrize("how", ["late", "merge", *["shrink"] * hasattr(dist, "shrink_group")])
@on_a_gpu
def test_every_way_to_make_a_group_gives_both_orders(me, how):
    if how == "late" and me.rank == 1:
        me.hear("made")
    group = parent = dist.new_group()
    me.tell("made")
    if how == "merge":
        store = dist.PrefixStore(f"merge {me.test}", dist.distributed_c10d._get_default_store())
        group = parent.merge_remote_group(store, 2)
    if how == "shrink":
        group = parent._get_backend(me.device).shrink([])
    tensors = [me.values(9, salt=1), me.values(9, salt=2).cpu()]
    # A group's first call on a card may wait for the other ranks.
    for tensor in tensors:
        group.allreduce([tensor.clone()]).wait()
    for work in [group.allreduce([each]) for each in (tensors[::-1] if me.rank else tensors)]:
        work.wait()
    for salt, tensor in enumerate(tensors, 1):
        assert_same(tensor, sum(me.everyones(9, salt=salt)))
    group.shutdown()
    dist.destroy_process_group(parent)


@pytest.mark.cpu
@on_a_gpu
def test_callbacks_and_listeners_on_the_stand_ins_cards(me):
    for test, parameters in [
        (test_callbacks.test_chains_pair_up_whatever_the_ranks_pace, [0]),
        (test_callbacks.test_calls_behind_a_callback_do_not_block, []),
        (test_callbacks.test_a_chain_does_not_wait_for_a_strided_call_behind_it, []),
        (test_listeners.test_the_completion_hook_sees_every_call_once_and_collectives_in_order, []),
        (test_listeners.test_a_duration_ends_with_its_call, []),
        (test_listeners.test_the_results_future_says_how_a_call_ended, []),
    ]:
        me.test += 1
        test.__wrapped__(me, *parameters)
