"""Deadlocks, messages that nobody waits for, and destroying a group with calls in flight."""

import pytest
from hosts import network_for, suite_variables
from live_job import hear, live_job, script
from matrix import thorough
from programs import SUITE, run

pytestmark = [pytest.mark.side_by_side, pytest.mark.cpu]

DAYS = """
from datetime import timedelta
dist.init_process_group("ferry", timeout=timedelta(days=30))
"""


@pytest.mark.parametrize(
    ("case", "ranks"),
    [
        ("deadlock_of_sends_around_a_ring", 2),
        ("deadlock_of_receives_from_any_rank", 3),
        ("deadlock_across_communicators", 4),
        ("a_cycle_that_another_thread_breaks_gets_only_a_line", 2),
        ("a_cycle_with_a_way_out_is_no_deadlock", 3),
        ("collectives_behind_a_late_rank_are_no_deadlock", 3),
        *thorough(("deadlock_of_sends_around_a_ring", 32)),
    ],
)
def test_deadlocks_and_their_lookalikes(case, ranks):
    run(SUITE, case, "cpu", ranks, env={"FERRY_SLOT_BYTES": "64K"})


def test_ranks_that_are_threads_deadlock_too():
    run(SUITE, "deadlock_of_sends_around_a_ring", "cpu", 3, env={"SUITE_THREADS": "1"})


def test_a_cycle_across_hosts_gets_a_line():
    with network_for("01") as net:
        case = "a_cycle_that_another_thread_breaks_gets_only_a_line"
        run(SUITE, case, "cpu", 2, env=suite_variables(net, "01"))


def test_ddp_against_a_barrier_in_another_group_is_a_deadlock():
    source = """
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
other = dist.new_group(timeout=timedelta(days=30))
try:
    model(torch.ones(3)).sum().backward() if rank == 0 else dist.barrier(other)
except RuntimeError as error:
    say(str(error).replace("\\n", " "))
"""
    with live_job(2, script(DAYS + source)) as ranks:
        for rank in ranks:
            assert " is deadlocked in " in hear(rank)


def test_a_posted_message_outlives_the_timeout_and_a_destroy_gives_it_up():
    source = """
group = dist.new_group(timeout=timedelta(seconds=2))
data = torch.arange(1 << 20) * (1 if rank == 0 else -1)
works = [dist.isend(data, 1, group)] if rank == 0 else []
time.sleep(3)
dist.barrier()
works += [dist.irecv(data, 0, group)] if rank == 1 else []
works[0].wait()
assert torch.equal(data, torch.arange(1 << 20))
if rank == 0:
    dist.isend(data, 1)
    dist.destroy_process_group()
    say("destroyed")
else:
    input()
    dist.recv(data, 0)
"""
    with live_job(2, script(DAYS + source)) as (sender, receiver):
        assert hear(sender) == "destroyed"
        error = receiver.communicate("\n", timeout=60)[1]
        assert "rank 0 destroyed the communicator while it was in send to rank 1" in error
