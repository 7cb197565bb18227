"""Faults that users of other libraries reported, each as an input that would show its kind.

Those that live elsewhere: the halo exchange, expandable segments and a large model are examples
(test_examples.py), graph capture is in test_graphs.py, and a rank that fails to start is in
c/suite/startup.c.
"""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machines
import pytest
import ranks
import torch
import torch.distributed as dist
from live_job import free_port
from programs import FERRY, python, run, run_ranks
from ranks import assert_same, on_ranks
from torch import nn

Op = dist.ReduceOp
MIB = 2**20


def full(me, shape, value, dtype=torch.float):
    return torch.full(shape, value, dtype=dtype, device=me.device)


def assert_all(tensor, value):
    assert tensor.min().item() == tensor.max().item() == value


def empty_cache(me):
    if me.device.type == "cuda":
        torch.cuda.empty_cache()


def arena_bytes():
    files = Path("/proc/self/fd").iterdir()
    return sum(f.stat().st_blocks * 512 for f in files if "ferry-arena" in os.path.realpath(f))


def files_and_threads():
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


@on_ranks(4)
def test_many_large_tensors_leave_host_memory_flat(me):
    tensors = [full(me, (8 * MIB,), me.rank + 1, torch.bfloat16) for _ in range(64)]
    for index, tensor in enumerate(tensors):
        dist.broadcast(tensor, 3)
        dist.all_reduce(tensor)
        assert_all(tensor, 16)
        if index == 0:
            after_the_first = arena_bytes()
    assert arena_bytes() - after_the_first < MIB


def test_each_rank_of_a_large_model_has_the_cure(tmp_path):
    show = "echo $NEOReadDebugKeys $EnableDeferBacking ${ForceZeDeviceCanAccessPerReturnValue-no}"
    done = run(FERRY, "run", "--root", machines.four_b60s(tmp_path), "-n", 4, "sh", "-c", show)
    assert done.stdout == "1 0 no\n" * 4


@pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16], ids=str)
@on_ranks(4)
def test_batched_receives_in_a_chain(me, dtype):
    steps, expected = [], []
    for peer, sent, got in [(me.rank - 1, 100, 200), (me.rank + 1, 200, 100)]:
        if 0 <= peer < me.size:
            row = full(me, (1, 4, 1, 16), sent * (me.rank + 1), dtype)
            steps += [dist.P2POp(dist.isend, row, peer), dist.P2POp(dist.irecv, row * 0, peer)]
            expected.append(full(me, row.shape, got * (peer + 1), dtype))
    for work in dist.batch_isend_irecv(steps):
        work.wait()
    assert_same(torch.stack([step.tensor for step in steps[1::2]]), torch.stack(expected))


@on_ranks(4)
def test_both_neighbours_received_into_one_tensor(me):
    peers = [peer for peer in (me.rank - 1, me.rank + 1) if 0 <= peer < me.size]
    received = me.poison(MIB)
    steps = [dist.P2POp(dist.irecv, received, peer) for peer in peers]
    steps += [dist.P2POp(dist.isend, me.values(MIB), peer) for peer in peers]
    for work in dist.batch_isend_irecv(steps):
        work.wait()
    assert_same(received, me.values(MIB, of=peers[-1]))


@on_ranks(4)
def test_avg_divides_once_at_every_small_size(me):
    for dtype in (torch.float, torch.half, torch.bfloat16):
        for shape in [(), *((n,) for n in (1, 2, 4, 8, 28, 30, 31, 32, 33, 48))]:
            tensor = full(me, shape, me.rank + 1, dtype)
            dist.all_reduce(tensor, Op.AVG)
            assert_all(tensor, 2.5)


@pytest.mark.parametrize("length", [4, 2**24])
@on_ranks(4)
def test_avg_in_reduce_scatter(me, length):
    shard = me.poison(length // me.size)
    dist.reduce_scatter_tensor(shard, full(me, (length,), me.rank + 1), Op.AVG)
    assert_all(shard, 2.5)


@on_ranks(4)
def test_empty_all_gather(me):
    outputs = [me.poison((1, 0, 2)) for _ in range(me.size)]
    dist.all_gather(outputs, me.values((1, 0, 2)))
    assert [output.shape for output in outputs] == [(1, 0, 2)] * 4
    dist.all_reduce(one := full(me, (1,), 1))
    assert one.item() == 4


@on_ranks(4)
def test_nan_survives_min_and_max_from_any_rank(me):
    for op in (Op.MIN, Op.MAX):
        for shift in range(4):
            tensor = full(me, (37,), [1, torch.nan, 3, 4][(me.rank + shift) % 4])
            dist.all_reduce(tensor, op)
            assert bool(tensor.isnan().all())


@on_ranks(4)
def test_bitwise_operators_are_not_sums(me):
    for op, expected in [(Op.BAND, 16), (Op.BOR, 31), (Op.BXOR, 15)]:
        shard = me.poison(1, torch.int)
        dist.reduce_scatter_tensor(shard, full(me, (4,), 16 + 2**me.rank, torch.int), op)
        assert shard.item() == expected


@on_ranks(4)
def test_groups_come_and_go_without_leaks(me):
    def sum_in(group):
        tensor = full(me, (3,), me.rank + 1)
        dist.all_reduce(tensor, group=group)
        assert_all(tensor, 10)

    for round in range(300):
        group = dist.new_group()
        sum_in(group)
        dist.destroy_process_group(group)
        if round == 0:
            time.sleep(0.1)
            files, threads = files_and_threads()
    time.sleep(0.1)
    assert files_and_threads() <= (files, threads) and files_and_threads()[1] <= threads
    before = arena_bytes()
    groups = [dist.new_group() for _ in range(32)]
    assert (arena_bytes() - before) / 32 / me.size < MIB
    for group in groups:
        sum_in(group)
    orders = 2 if me.device.type == "cuda" else 1  # the CPU's and the GPU's
    assert files_and_threads()[0] <= files + 32 * orders and files_and_threads()[1] <= threads
    for group in groups:
        dist.destroy_process_group(group)


@on_ranks(3)
def test_reduce_leaves_other_ranks_alone(me):
    tensor = full(me, (2, 2), me.rank + 1)
    dist.reduce(tensor, 0)
    assert_all(tensor, 6 if me.rank == 0 else me.rank + 1)


@pytest.mark.thorough
@on_ranks(3, FERRY_ON_ERROR="continue")
def test_mixed_types_are_an_error_on_every_rank(me):
    group = dist.new_group()
    tensor = full(me, (1,), 0.1, torch.float if me.rank else torch.bfloat16)
    with pytest.raises(dist.DistBackendError, match=r"1 bfloat16, sum.*1 float32, sum"):
        dist.all_reduce(tensor, group=group, async_op=True).wait(dist.default_pg_timeout)
    dist.destroy_process_group(group)


@pytest.mark.thorough
@on_ranks(2)
def test_ddp_with_a_large_bf16_embedding(me):
    torch.manual_seed(me.rank)
    model = nn.Sequential(nn.Embedding(151665, 8), nn.Linear(8, 8), nn.Linear(8, 1))
    ddp = nn.parallel.DistributedDataParallel(model.to(me.device, torch.bfloat16))
    initial = nn.utils.parameters_to_vector(ddp.parameters())
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
    for _ in range(10):
        optimizer.zero_grad()
        ddp(torch.randint(151665, (4, 128), device=me.device)).square().mean().backward()
        optimizer.step()
    mine = nn.utils.parameters_to_vector(ddp.parameters()).detach()
    both = [torch.empty_like(mine) for _ in range(2)]
    dist.all_gather(both, mine)
    assert_same(*both)
    assert not torch.equal(mine, initial)


@pytest.mark.thorough
@on_ranks(2)
def test_a_late_rank_and_large_broadcasts_from_new_buffers(me):
    time.sleep(10 * me.rank)
    for index in range(30):
        tensor = full(me, (128 * MIB,), index + 100 * me.rank, torch.bfloat16)
        dist.broadcast(tensor, 0)
        assert_all(tensor, index)


@pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16], ids=str)
@on_ranks(2)
def test_premul_sum(me, dtype):
    tensor = full(me, (9,), me.rank + 1, dtype)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.25))
    assert_all(tensor, 0.75)


@pytest.mark.gpu
@on_ranks(2)
def test_list_all_gather_and_empty_cache_leak_nothing(me):
    reserved = []
    for _ in range(50):
        outputs = [me.poison(10**7, torch.bfloat16) for _ in range(2)]
        dist.all_gather(outputs, full(me, (10**7,), me.rank, torch.bfloat16))
        assert_all(outputs[1], 1)
        del outputs
        empty_cache(me)
        reserved.append(torch.cuda.memory_reserved())
    assert len(set(reserved[1:])) == 1


@pytest.mark.thorough
@on_ranks(2)
def test_buffers_that_are_reallocated(me):
    for index in range(200):
        tensor = full(me, ((1 + index * 37 % 64) * MIB // 4,), index + me.rank)
        dist.all_reduce(tensor)
        assert_all(tensor, 2 * index + 1)
        del tensor
        empty_cache(me)


@pytest.mark.parametrize("size", [4, 64 * MIB])
@on_ranks(2)
def test_receive_first_batches(me, size):
    received = me.poison(size // 4)
    sent = full(me, received.shape, me.rank + 1)
    steps = [dist.P2POp(dist.irecv, received, me.next), dist.P2POp(dist.isend, sent, me.next)]
    for work in dist.batch_isend_irecv(steps):
        work.wait()
    assert_all(received, me.next + 1)


@on_ranks(2)
def test_a_column(me):
    def matrix():
        return torch.tensor([[1, 2], [3, 4]], device=me.device) * (me.rank + 1)

    dist.broadcast((m := matrix())[:, 0], 0)
    assert m.tolist() == [[[1, 2], [3, 4]], [[1, 4], [3, 8]]][me.rank]
    dist.reduce((m := matrix())[:, 0], 0)
    assert m.tolist() == [[[3, 2], [9, 4]], [[2, 4], [6, 8]]][me.rank]
    dist.scatter((m := matrix())[:, 0], list(matrix().t().flip(0)) if me.rank == 0 else None, 0)
    assert m.tolist() == [[[2, 2], [4, 4]], [[1, 4], [3, 8]]][me.rank]


@pytest.mark.parametrize("count", [4, 5])
@on_ranks(2)
def test_unequal_send_and_receive_name_both_sizes(me, count):
    group = dist.new_group()
    tensor = me.poison(count if me.rank else 3)
    with pytest.raises(dist.DistBackendError, match=f"sent 12 bytes .* takes {4 * count}"):
        (dist.recv if me.rank else dist.send)(tensor, me.next, group)
        dist.barrier(group)
    assert_all(tensor, 96)
    dist.destroy_process_group(group)


@on_ranks(2)
def test_irecv_completes_without_wait(me):
    tensor = full(me, (1,), 0 if me.rank else 5)
    work = (dist.irecv if me.rank else dist.isend)(tensor, me.next)
    deadline = time.monotonic() + 30
    while not work.is_completed():
        assert time.monotonic() < deadline
    assert tensor.item() == 5


@on_ranks(2)
def test_bool(me):
    for op, expected in [(Op.SUM, [1, 1, 0]), (Op.PRODUCT, [1, 0, 0])]:
        tensor = torch.tensor([True, me.rank == 1, False], device=me.device)
        dist.all_reduce(tensor, op)
        assert tensor.view(torch.uint8).tolist() == expected
    dist.broadcast(flag := torch.tensor(me.rank == 0, device=me.device), 0)
    assert flag.item() is True


def test_ranks_that_each_see_one_card_and_start_before_choosing_it():
    script = f"""
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["ZE_AFFINITY_MASK"] = "0"
        dist.init_process_group("ferry")
        dist.barrier()
        assert not torch.cuda.is_initialized()
        tensor = torch.tensor([dist.get_rank() + 1], device="{ranks.device_type}")
        dist.all_reduce(tensor)
        assert tensor.item() == 3
    """
    run_ranks(2, script)


def test_no_call_needs_rights_over_another_process():
    """Containers forbid these, and libraries that pass GPU handles around depend on them."""
    imported = run("nm", "-D", "--undefined-only", FERRY).stdout
    assert "memfd_create" in imported
    assert not any(name in imported for name in ("pidfd", "process_vm", "ptrace", "shm_open"))


@pytest.mark.cpu
@pytest.mark.thorough
def test_a_64_mb_dev_shm(require):
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    require(shutil.which("unshare"), "unshare")
    require(run(*private, "true", status=None).returncode == 0, "a mount namespace")
    script = """
        dist.init_process_group("ferry")
        dist.all_reduce(tensor := torch.ones(2**26))
        assert tensor.min() == tensor.max() == 4
        assert not [name for name in os.listdir("/dev/shm") if "KMP" not in name]  # OpenMP's own
    """
    shrink = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    run(*private, "sh", "-c", shrink, "sh", FERRY, "run", "-n", 4, *python(script))


@pytest.mark.cpu
@pytest.mark.thorough
def test_kills_leave_nothing_that_stops_the_next_run():
    """Without the launcher, which would end the survivor itself."""
    script = """
        import signal, threading

        def be_rank(rank, victim):
            dist.init_process_group("ferry", rank=rank, world_size=2)
            dist.barrier()
            if rank == victim:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGKILL)).start()
            try:
                for _ in range(1 if victim is None else 10**6):
                    dist.all_reduce(tensor := torch.full((2**20,), rank + 1.0))
                    assert tensor.min() == tensor.max() == 3
                dist.barrier()
            except dist.DistBackendError as error:
                assert f"rank {victim} (pid" in str(error)
                os._exit(5)

        for victim in [0, 1] * 5 + [None]:
            start = torch.multiprocessing.get_context("fork").Process
            pair = [start(target=be_rank, args=(rank, victim)) for rank in range(2)]
            [process.start() for process in pair]
            [process.join() for process in pair]
            codes = [process.exitcode for process in pair]
            assert codes == {0: [-9, 5], 1: [5, -9], None: [0, 0]}[victim], codes
    """
    before = set(os.listdir("/dev/shm"))
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    run(*python(script), env=meeting | {"OMP_NUM_THREADS": "1"})
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "KMP" not in name]


def test_two_jobs_at_once():
    def job(dtype):
        return run(FERRY, "bench", "all_reduce", "--sizes", "8,1M", "--dtype", dtype, "--json")

    with ThreadPoolExecutor() as pool:
        assert all(d.stdout.count('"wrong": 0') == 2 for d in pool.map(job, ["int8", "fp32"]))
