"""Failures reach Python as exceptions that name the cause, and processes end promptly."""

import contextlib
import re
import threading
import time
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist
from live_job import free_port, hear, live_job, script
from programs import run_ranks
from ranks import assert_same, on_ranks


def assert_the_world_still_works(me):
    tensor = me.values(5)
    dist.all_reduce(tensor)
    assert_same(tensor, sum(me.everyones(5)))


@pytest.mark.parametrize("how", ["call", "wait", "future", "poll"])
@on_ranks(4)
def test_a_mismatch_is_raised_however_one_waits(me, how):
    group = dist.new_group()
    tensor = torch.ones(777 if me.rank == 2 else 555)
    message = (
        "rank 2 called all_reduce #1 with 777 float32, sum; ranks 0, 1 and 3 called it with 555"
    )
    with pytest.raises(RuntimeError, match=message):
        work = dist.all_reduce(tensor, group=group, async_op=how != "call")
        while how == "poll" and not work.is_completed():
            time.sleep(0.01)
        (work.get_future() if how == "future" else work).wait()
    assert bool((tensor == 1).all())
    dist.destroy_process_group(group)
    assert_the_world_still_works(me)


def too_large_to_copy(me):
    """An input whose flat copy no machine has the memory for."""
    return me.values(1).expand(2**45)


def fail_in_a_coalescing_region(me, group):
    with dist._coalescing_manager(group):
        dist.all_reduce(me.values(5), group=group)
        raise ValueError("the script's own")


REFUSALS = {
    "expanded": lambda me, group: dist.all_reduce(me.values(1).expand(5), group=group),
    "float32 lacks": lambda me, group: dist.all_reduce(me.values(5), dist.ReduceOp.BOR, group),
    "one tensor a call": lambda me, group: group.allreduce([me.values(5)] * 2),
    "does not match": lambda me, group: dist.all_gather_into_tensor(
        me.poison(3), me.values(5), group
    ),
    # These raise in torch's own code.
    "different dtypes": lambda me, group: dist.all_gather(
        [me.poison(5) for _ in range(me.size)], me.values(5, torch.float64), group
    ),
    "pickle": lambda me, group: dist.all_gather_object([0] * me.size, threading.Lock(), group),
    "the script's own": fail_in_a_coalescing_region,
    "allocate": lambda me, group: dist.broadcast(too_large_to_copy(me), me.rank, group),
}


@pytest.mark.parametrize("words", REFUSALS)
@on_ranks(4)
def test_a_call_that_one_rank_refuses_pairs_with_no_later_one(me, words):
    group = dist.new_group()
    with pytest.raises((RuntimeError, ValueError, TypeError), match=words):
        REFUSALS[words](me, group)
    dist.all_reduce(tensor := me.values(5), group=group)
    assert_same(tensor, sum(me.everyones(5)))
    dist.barrier()

    if me.rank == 2:
        with pytest.raises((RuntimeError, ValueError, TypeError), match=words):
            REFUSALS[words](me, group)
    tensor = torch.ones(5)
    with pytest.raises(dist.DistBackendError, match=f"(?s)refused on rank 2 but not on .*{words}"):
        dist.all_reduce(tensor, group=group)
    assert bool((tensor == 1).all())
    dist.destroy_process_group(group)


@pytest.mark.parametrize("fails", ["send", "recv"])
@on_ranks(4)
def test_a_message_that_runs_out_of_memory_pairs_with_no_later_one(me, fails):
    group, tensor = dist.new_group(), me.values(5)
    call = dist.send if (me.rank == 0) == (fails == "send") else dist.recv
    if me.rank == 0:
        # No stride is 0, so a receive accepts this view.
        huge = me.values(2**17).as_strided([2**15] * 3, [1] * 3)
        with pytest.raises(RuntimeError, match="allocate"):
            call(huge, 1, group)
    dist.barrier()
    if me.rank < 2:
        with pytest.raises(dist.DistBackendError, match="rank 0 aborted"):
            call(tensor, 1 - me.rank, group)
    assert_same(tensor, me.values(5))
    dist.barrier()
    dist.destroy_process_group(group)


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


@on_ranks(4)
def test_a_refusal_counts_once_wherever_it_arises(me):
    group = dist.new_group()
    attempts = [
        REFUSALS["expanded"],
        REFUSALS["different dtypes"],
        REFUSALS["one tensor a call"],
        REFUSALS["float32 lacks"],
    ]
    with pytest.raises((RuntimeError, ValueError)):
        attempts[me.rank](me, group)
    # This one fails on some ranks only, but after all have made their calls.
    with pytest.raises(ValueError, match="no number") if me.rank else contextlib.nullcontext():
        dist.broadcast_object_list([Unreadable()], 0, group)
    dist.all_reduce(tensor := me.values(5), group=group)
    assert_same(tensor, sum(me.everyones(5)))
    dist.destroy_process_group(group)


HALVES = torch.bfloat16, torch.float16
FP8S = torch.float8_e4m3fnuz, torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("call", "types"),
    [("broadcast", HALVES), ("all_gather", FP8S), ("send", HALVES), ("send", FP8S)],
)
@on_ranks(4)
def test_types_that_differ_are_named(me, types, call):
    group, names = dist.new_group(), [str(each).removeprefix("torch.") for each in types]
    tensor = torch.ones(4).to(types[me.rank == 1])
    with pytest.raises(dist.DistBackendError) as error:
        if call == "broadcast":
            dist.broadcast(tensor, 0, group)
        elif call == "all_gather":
            dist.all_gather([tensor.clone() for _ in range(me.size)], tensor, group)
        elif me.rank < 2:
            (dist.recv if me.rank else dist.send)(tensor, 1 - me.rank, group)
        dist.barrier(group)
    assert set(names) <= set(re.findall(r"\w+", str(error.value)))
    dist.destroy_process_group(group)


def test_a_message_that_nobody_received_is_reported_at_exit():
    source = f"""
        dist.init_process_group("ferry")
        if dist.get_rank() == 0:
            dist.send(torch.ones(12, device="{ranks.device_type}"), 1)
        dist.barrier()
    """
    said = "rank 1 left without receiving all that rank 0 sent; the first such message has 12 float"
    assert said in run_ranks(2, source).stderr


@on_ranks(4)
def test_a_late_rank_is_named_at_the_groups_timeout(me):
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=2))
    if me.rank != 3:
        with pytest.raises(dist.DistBackendError, match=r"after 2 s in barrier #1 .* rank 3"):
            dist.barrier(group)
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(4)
def test_abort_ends_waits_on_every_rank(me):
    group = dist.new_group()
    work = dist.irecv(me.poison(3), me.next, group)
    dist.barrier()
    if me.rank == 0:
        dist.distributed_c10d._abort_process_group(group)
    with pytest.raises(dist.DistBackendError, match="rank 0 aborted"):
        work.wait()
    if me.rank != 0:
        dist.destroy_process_group(group)
    assert_the_world_still_works(me)


@on_ranks(4)
def test_monitored_barrier_names_who_is_missing(me):
    group = dist.new_group()
    dist.monitored_barrier(group, timedelta(seconds=60))
    if me.rank < 2:
        message = ["Ranks 2, 3 failed to pass", "Rank 1 successfully reached"][me.rank]
        with pytest.raises(RuntimeError, match=message):
            dist.monitored_barrier(group, timedelta(seconds=1), wait_all_ranks=True)
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(4)
def test_a_sender_hears_of_a_length_mismatch_at_destroy(me):
    group = dist.new_group([0, 1])
    if me.rank == 0:
        dist.send(torch.ones(3), 1, group)
    dist.barrier()
    if me.rank == 1:
        with pytest.raises(dist.DistBackendError, match="12 bytes"):
            dist.recv(torch.ones(4), 0, group)
    dist.barrier()
    if me.rank == 0:
        with pytest.raises(dist.DistBackendError, match="12 bytes"):
            dist.destroy_process_group(group)
    dist.destroy_process_group(group)


def test_an_exception_ends_a_rank_that_has_calls_in_flight():
    source = f"""
        dist.init_process_group("ferry")
        if dist.get_rank() == 1:
            time.sleep(200)
        dist.all_reduce(torch.ones(10**6, device="{ranks.device_type}"), async_op=True).get_future()
        raise KeyError("the script's own mistake")
    """
    assert "the script's own mistake" in run_ranks(2, source, status=1, timeout=100).stderr


def test_a_rank_may_exit_without_waiting_or_destroying():
    source = f"""
        dist.init_process_group("ferry")
        tensor = torch.full((10**7,), dist.get_rank() + 1.0, device="{ranks.device_type}")
        time.sleep(2 * dist.get_rank())
        work = dist.all_reduce(tensor, async_op=True)
        if dist.get_rank() == 1:
            work.wait()
            print(tensor.unique().tolist())
    """
    assert run_ranks(2, source).stdout == "[3.0]\n"


@on_ranks(4)
def test_a_subgroups_errors_use_global_ranks(me):
    group = dist.new_group([1, 3], group_desc="odd")
    message = (
        "rank 1 called broadcast #1 with 2 float32, root 1; rank 3 called it with 2 float32, "
        'root 3 .in group "odd" of ranks 1 and 3.'
    )
    if me.rank % 2:
        with pytest.raises(dist.DistBackendError, match=message):
            dist.broadcast(torch.ones(2), me.rank, group)
        dist.destroy_process_group(group)


def test_survivors_are_told_who_died_and_build_a_new_world():
    source = f"""
        dist.init_process_group("ferry")
        next(workers := iter(torch.utils.data.DataLoader(range(100), num_workers=1)))
        for count in range(1, 13):
            dist.all_reduce(torch.ones(count))
        say("ready")
        if rank == 2:
            time.sleep(100)
        gather = lambda: dist.all_gather([torch.ones(5)] * 3, torch.ones(5))
        for attempt in (gather, dist.new_group):
            try:
                attempt()
            except dist.DistBackendError as error:
                say(error)
        dist.destroy_process_group()
        address = "tcp://127.0.0.1:{free_port()}"
        dist.init_process_group("ferry", address, rank=1 - rank, world_size=2)
        tensor = torch.full((3,), rank + 1.0, device="{ranks.device_type}")
        dist.all_reduce(tensor)
        say(tensor.tolist())
    """
    with live_job(3, script(source)) as (*survivors, victim):
        assert [hear(rank) for rank in (*survivors, victim)] == ["ready"] * 3
        victim.kill()
        for rank in survivors:
            assert f"rank 2 (pid {victim.pid}) ended during all_gather #13" in hear(rank)
            assert f"rank 2 (pid {victim.pid}) ended during start-up" in hear(rank)
            assert hear(rank) == "[3.0, 3.0, 3.0]"
        log = "".join(rank.communicate()[1] for rank in survivors)
    listing = log[log.index("last calls of rank 2:") :].splitlines()[1:9]
    assert listing == [f"ferry:     all_reduce #{n} with {n} float32, sum" for n in range(5, 13)]
    assert log.count("last calls of rank 2:") == 1
    assert "all_gather #13 with 5 float32 (unfinished)" in log


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("os.kill(os.getpid(), 9)", ") ended during all_reduce #2"),
        ("tensor = tensor[1:]", "rank 2 called all_reduce #2 with 49999999 float32"),
    ],
)
def test_a_failure_in_stream_order_lets_no_checkpoint_be_written(fault, words, tmp_path):
    source = f"""
        dist.init_process_group("ferry")
        tensor = torch.ones(50_000_000, device="cuda")
        dist.all_reduce(tensor)
        say(tensor[-1].item())
        if rank == 2:
            time.sleep(1)
            say(time.monotonic())
            {fault}
        dist.all_reduce(tensor)
        torch.save(tensor, f"{tmp_path}/checkpoint-{{rank}}")
    """
    (tmp_path / "checkpoint-0").write_text("good")
    stream_order = {"FERRY_ORDER": "stream", "FERRY_ROUTE": "auto"}
    with live_job(3, script(source), env=stream_order) as job:
        assert [hear(rank) for rank in job] == ["3.0"] * 3
        fault_at = float(hear(job[2]))
        for rank in job[:2]:
            errors = rank.communicate(timeout=60)[1]
            assert rank.returncode == 1 and words in errors and "ending this" in errors
        print(f"the others had ended after {time.monotonic() - fault_at:.2f} s")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"checkpoint-0": "good"}
    assert torch.arange(1000, device="cuda").sum().item() == 499500


def test_futures_complete_in_an_exit_handler():
    source = """
        import atexit

        @atexit.register
        def last_words():
            time.sleep(0.2 * dist.get_rank())
            print(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item())

        dist.init_process_group("ferry")
    """
    assert run_ranks(2, source, timeout=100).stdout.count("2.0") == 2
