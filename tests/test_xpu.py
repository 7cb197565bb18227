"""xpu tensors through torch.distributed as "xccl", the shim, Intel's SYCL runtime and loader, and
the software driver. Only PyTorch's own XPU layer is stood in for."""

import sys
import threading
import time
import weakref

import pytest
import torch
import torch.distributed as dist
import xpu_stand_in
from ferryccl import _build
from matrix import thorough
from programs import FERRY, ROOT, run, run_ranks
from ranks import assert_same, on_ranks
from test_work import eventually

pytestmark = pytest.mark.cpu

EXPANDABLE = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
on_two_cards = on_ranks(2, "xccl", "xpu")


def store():
    return dist.distributed_c10d._get_default_store()


def run_on_one_card(source, **settings):
    env = xpu_stand_in.environment(PYTHONPATH=ROOT / "tests", **settings)
    return run_ranks(1, source, env=env, status=None)


@pytest.mark.parametrize(
    ("fault", "fallback", "settings"),
    [
        *thorough(("", None, {}), ("no-import", "bounce", {})),
        ("", None, EXPANDABLE),
        ("stale-bytes:import,wrong-bytes:host", "caller", {}),
    ],
)
def test_a_script_for_xccl(fault, fallback, settings):
    env = xpu_stand_in.environment(SOFTZE_FAULT=fault, **settings)
    done = run(FERRY, "run", "-n", 2, sys.executable, ROOT / "tests/xpu_job.py", env=env)
    assert done.stdout.split() == ["right"] * 2
    assert "ferry: active, in place of xccl" in done.stderr
    notes = [line for line in done.stderr.splitlines() if line.endswith(" route")]
    assert len(notes) == (2 if fallback else 0), done.stderr
    assert all(note.endswith(f"using the {fallback} route") for note in notes)


@on_two_cards
def test_every_collective(me):
    inputs = me.everyones((me.size, 5))
    mine, total = inputs[me.rank], sum(inputs)
    for collective, options, expected in [
        (dist.all_reduce, {}, total),
        (dist.broadcast, {"src": 1}, inputs[1]),
        (dist.reduce, {"dst": 0}, mine if me.rank else total),
        (lambda tensor: dist.group.WORLD.allreduce_coalesced([tensor]).wait(), {}, total),
    ]:
        tensor = mine.clone().t()
        collective(tensor, **options)
        assert_same(tensor, expected.t())

    world = dist.group.WORLD
    rows = torch.stack([table[0] for table in inputs])
    column = torch.stack([table[me.rank] for table in inputs])
    gathers = [
        lambda out: dist.all_gather(list(out), mine[0]),
        lambda out: dist.all_gather_into_tensor(out, mine[:1]),
        lambda out: world.allgather_coalesced([[row] for row in out], [mine[0]]).wait(),
        lambda out: world.allgather_into_tensor_coalesced([out], [mine[:1]]).wait(),
        lambda out: [
            dist.gather(mine[0], list(out) if me.rank == to else None, to) for to in (0, 1)
        ],
    ]
    if hasattr(dist, "gather_single"):
        gathers.append(
            lambda out: [
                dist.gather_single(mine[:1], out if me.rank == to else None, dst=to)
                for to in (0, 1)
            ]
        )
    for collective, expected in [
        *[(gather, rows) for gather in gathers],
        (lambda out: dist.all_to_all(list(out), list(mine)), column),
        (lambda out: dist.all_to_all_single(out, mine), column),
        (lambda out: dist.scatter(out, list(mine) if me.rank else None, 1), column[1]),
        (lambda out: dist.reduce_scatter(out, list(mine)), total[me.rank]),
        (lambda out: dist.reduce_scatter_tensor(out, mine.flatten()), total[me.rank]),
        (
            lambda out: world.reduce_scatter_tensor_coalesced([out], [mine.flatten()]).wait(),
            total[me.rank],
        ),
    ]:
        outputs = me.poison((*expected.shape, 2))
        collective(outputs[..., 0])
        assert_same(outputs, torch.stack([expected, me.poison(expected.shape)], -1))

    sent, received = dist.isend(mine, me.next), me.poison(mine.shape)
    with pytest.raises(NotImplementedError, match="from any rank needs host memory"):
        dist.recv(received)
    dist.recv(received, me.previous)
    sent.wait()
    assert_same(received, inputs[me.previous])


@on_two_cards
def test_ddp_steps(me):
    torch.manual_seed(me.rank)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    ddp = torch.nn.parallel.DistributedDataParallel(model.to(me.device), device_ids=[me.rank])
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    for step in range(3):
        batches = me.everyones((6, 4), salt=step)
        for each, batch in [(ddp, batches[me.rank]), (alone, torch.cat(batches).cpu())]:
            each(batch).square().mean().backward()
            with torch.no_grad():
                for parameter in each.parameters():
                    parameter -= 0.1 * parameter.grad
            each.zero_grad()
        torch.testing.assert_close(
            [each.cpu() for each in model.parameters()], [*alone.parameters()]
        )


@on_two_cards
def test_a_capture_takes_all_but_barriers_and_messages_before_the_proof(me):
    tensor = me.poison(64)
    unused, for_batch = dist.new_group(), dist.new_group()
    unproved = "graph capture is not supported, as .* not proved .* outside the graph"
    batch = [dist.P2POp(dist.isend, tensor, me.next, for_batch)]
    with xpu_stand_in.capture(xpu_stand_in.graph_kinds()[-1]) as graph:
        for call, words in [
            (lambda: dist.isend(tensor, me.next, unused), unproved),
            (lambda: dist.irecv(tensor, me.previous, unused), unproved),
            (lambda: dist.batch_isend_irecv(batch), unproved),
            (lambda: dist.barrier(), "barrier cannot be captured"),
            (lambda: dist.barrier(unused), "barrier cannot be captured"),
            (lambda: dist.barrier(unused, device_ids=[me.rank]), "barrier cannot be captured"),
        ]:
            with pytest.raises(NotImplementedError, match=words):
                call()
        dist.all_reduce(tensor)
    for salt in range(3):
        tensor.copy_(me.values(64, salt=salt))
        graph.replay()
        dist.all_reduce(tensor)
        assert_same(tensor, 2 * sum(me.everyones(64, salt=salt)))
    graph.reset()
    dist.destroy_process_group(unused)
    dist.destroy_process_group(for_batch)


@pytest.mark.thorough
def test_a_capture_that_cannot_be_seen_is_not_guessed_at(tmp_path):
    """The stand-in under another name is an XPU build whose queues Ferry does not find."""
    name = xpu_stand_in.SONAME.encode()
    renamed = tmp_path / "renamed.so"
    renamed.write_bytes(xpu_stand_in.built().read_bytes().replace(name, name.upper()))
    source = """
        import xpu_stand_in
        tensor = torch.ones(1).to(xpu_stand_in.load())
        dist.init_process_group("xccl")
        dist.all_reduce(tensor)
        """
    done = run_on_one_card(source, XPU_STAND_IN=renamed)
    # Earlier releases have no XPU graphs, and later ones can be asked themselves.
    needs_the_queue = _build.torch_version() == (2, 11)
    assert (done.returncode != 0) == needs_the_queue, done.stderr
    assert ("cannot tell whether xpu:0 is capturing" in done.stderr) == needs_the_queue


@pytest.mark.parametrize("card", ["named", "current", "named after another"])
@on_two_cards
def test_a_barrier_waits_for_its_card(me, card):
    group = dist.new_group()
    if card == "named after another":
        dist.all_reduce(me.values(1), group=group)
    index = me.rank if card == "current" else me.next
    # Opening a card takes long enough to pass for the wait.
    opener = dist.new_group()
    dist.all_reduce(torch.ones(1).to(f"xpu:{index}"), group=opener)
    dist.destroy_process_group(opener)
    xpu_stand_in.library().xpu_sleep(index, 500)
    dist.barrier(group, device_ids=None if card == "current" else [index])
    assert torch.xpu.current_stream(index).query()
    assert torch.xpu.current_device() == me.rank
    dist.destroy_process_group(group)


@on_two_cards
def test_a_barrier_refuses_a_card_that_is_not_there(me):
    options = dist.distributed_c10d.BarrierOptions()
    options.device_ids = [258]
    with pytest.raises(ValueError, match="names xpu device 258"):
        dist.group.WORLD.barrier(options)
    dist.barrier()


@on_two_cards
def test_a_dropped_future_dies_with_its_card_current(me):
    """The stand-in ends rank 1 otherwise, as Ferry's threads start on card 0."""
    tensor = me.values(9)
    storage = weakref.ref(tensor.untyped_storage())
    if me.rank == 0:
        store().wait(["dropped"])
    dist.all_reduce(tensor, async_op=True).get_future()
    del tensor
    store().set("dropped", "")
    eventually(lambda: storage() is None)


@pytest.mark.thorough
def test_torchs_own_kernels_stay():
    source = """
        import xpu_stand_in
        tensor = torch.ones(1).to(xpu_stand_in.load())
        def own(*_):
            raise RuntimeError("the kernel that came with torch")
        library = torch.library.Library("c10d", "IMPL")
        library.impl("broadcast_", own, "XPU")
        dist.init_process_group("xccl")
        dist.all_reduce(tensor)
        dist.broadcast(tensor, 0)
        """
    assert "RuntimeError: the kernel that came with torch" in run_on_one_card(source).stderr


@on_ranks(2, "xccl", "xpu", **EXPANDABLE)
def test_under_expandable_segments_no_copy_runs_behind_the_programs_back(me):
    """Rank 0 could be in empty_cache() while its messages are pending. Its driver drops every copy
    for that time, so the data is right only if all were made inside the program's own calls."""
    shapes = [(count, step) for count in (100, 1_000_001) for step in (1, 2)]
    outboxes = [me.values(count * step)[::step] for count, step in shapes]
    inboxes = [me.poison(count * step)[::step] for count, step in shapes]
    dist.barrier(device_ids=[me.rank])
    if me.rank == 1:
        store().wait(["unattended"])
    works = [dist.irecv(inbox, me.next) for inbox in inboxes]
    works += [dist.isend(outbox, me.next) for outbox in outboxes]
    if me.rank == 0:
        torch.xpu.synchronize()
        xpu_stand_in.inject("dropped-bytes")
        store().set("unattended", "")
        store().wait(["peer is done"])
        time.sleep(0.3)
        xpu_stand_in.inject("")
    for work in works:
        work.wait()
    store().set("peer is done", "")
    for inbox, (count, step) in zip(inboxes, shapes, strict=True):
        assert_same(inbox, me.values(count * step, of=me.next)[::step])


@on_ranks(2, "xccl", "xpu", **EXPANDABLE)
def test_under_expandable_segments_a_receive_lands_however_one_waits(me):
    inboxes = [me.poison(18)[::2] for _ in range(3)]
    outboxes, sends = [me.values(9, salt=salt) for salt in range(3)], []
    # It needs the GIL while this thread waits for the future.
    sender = threading.Timer(0.2, lambda: sends.extend(dist.isend(o, me.next) for o in outboxes))
    sender.start()
    dist.irecv(inboxes[0], me.next)
    dist.irecv(inboxes[1], me.next).get_future().wait()
    polled = dist.irecv(inboxes[2], me.next)
    while not polled.is_completed():
        time.sleep(0.001)
    for salt, inbox in enumerate(inboxes):
        assert_same(inbox, me.values(9, of=me.next, salt=salt))
    sender.join()
    for send in sends:
        send.wait()


@on_ranks(2, "xccl", "xpu")
def test_tags_count_on_a_card_except_under_xccls_name(me):
    own = dist.new_group(backend="ferry")
    for group, first_salt in ((own, 2), (None, 1)):
        sends = [dist.isend(me.values(9, salt=tag), me.next, group, tag) for tag in (1, 2)]
        inboxes = [me.poison(9), me.poison(9)]
        for tag, inbox in zip((2, 1), inboxes, strict=True):
            dist.recv(inbox, me.next, group, tag)
        assert_same(inboxes[0], me.values(9, of=me.next, salt=first_salt))
        assert_same(inboxes[1], me.values(9, of=me.next, salt=3 - first_salt))
        for send in sends:
            send.wait()
    dist.destroy_process_group(own)
