"""Ctrl-C ends a wait that is stuck, and harms nothing otherwise."""

import signal
import sys
import time

import pytest
import ranks
from live_job import hear, live_job, script

# A job that a shell started in the background would inherit an ignored SIGINT.
START = """import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(90)
dist.init_process_group("ferry")
"""


def job(source):
    command = script(source)
    command[-1] = command[-1].replace("\ndef say", "\n" + START + "def say")
    return live_job(2, command)


def press_ctrl_c(process):
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)


def test_every_kind_of_wait_raises_keyboard_interrupt():
    source = """
        tensor = torch.ones(4)
        model = torch.nn.Linear(4, 4)
        waits = [
            lambda: dist.all_reduce(tensor, group=group),
            lambda: dist.irecv(tensor, 1, group).wait(),
            lambda: dist.all_reduce(tensor, group=group, async_op=True).get_future().wait(),
            lambda: loss.backward(),
        ]
        for wait in waits:
            group = dist.new_group()
            loss = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
            keep, loss = loss, loss(tensor).sum()
            if rank == 0:
                try:
                    say("waiting")
                    wait()
                except KeyboardInterrupt:
                    say("interrupted")
            dist.barrier()
            if rank == 1:
                try:
                    dist.barrier(group)
                except dist.DistBackendError as error:
                    say(error)
            model = torch.nn.Linear(4, 4)
        if rank == 0:
            try:
                say("waiting")
                dist.barrier(dist.new_group())
            except KeyboardInterrupt:
                say("interrupted")
        dist.barrier()
    """
    with job(source) as (first, second):
        for call in ["all_reduce #", "recv from rank 1", "all_reduce #", "all_reduce #", None]:
            assert hear(first) == "waiting"
            press_ctrl_c(first)
            assert hear(first) == "interrupted"
            assert not call or f"rank 0 was interrupted in {call}" in hear(second)
        assert first.wait() == second.wait() == 0


def test_an_interrupt_that_was_caught_leaves_the_group_working():
    source = """
        tensor = torch.full((3,), rank + 1.0)
        if rank == 0:
            try:
                say("sleeping")
                time.sleep(100)
            except KeyboardInterrupt:
                pass
        time.sleep(2 * rank)
        dist.all_reduce(tensor)
        say(tensor.tolist())
    """
    with job(source) as (first, second):
        hear(first)
        press_ctrl_c(first)
        assert hear(first) == hear(second) == "[3.0, 3.0, 3.0]"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="pybind11 makes it a RuntimeError there")
def test_a_wait_below_pybind11_raises_keyboard_interrupt():
    source = """
        from torch.distributed._functional_collectives import all_reduce

        def hook(group, bucket):
            dist.all_reduce(bucket.buffer(), group=group, async_op=True).get_future().wait()

        waits = [
            lambda: all_reduce(torch.ones(4), "sum", group) + 1,
            lambda: model(torch.ones(4)).sum().backward(),
        ]
        for wait in waits:
            group = dist.new_group()
            model = torch.nn.Linear(4, 4)
            model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
            model.register_comm_hook(group, hook)
            if rank == 0:
                try:
                    say("waiting")
                    wait()
                except KeyboardInterrupt as interrupt:
                    time.sleep(0.2)
                    say(interrupt)
            dist.barrier()
    """
    with job(source) as (first, _):
        for _ in range(2):
            assert hear(first) == "waiting"
            time.sleep(1)
            press_ctrl_c(first)
            assert "rank 0 was interrupted in all_reduce #" in hear(first)


def test_a_wait_raises_once_and_says_what_it_waited_for():
    """Another thread makes the first group, and only the main thread may set Python's handlers."""
    source = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(90)
        maker = threading.Thread(target=dist.init_process_group, args=["ferry"])
        maker.start(), maker.join()
        time.sleep(100 * rank)
        work = dist.all_reduce(torch.ones(4), async_op=True)
        try:
            say("waiting")
            work.wait()
        except KeyboardInterrupt as interrupt:
            time.sleep(0.2)
            say(interrupt)
        try:
            work.wait()
        except dist.DistBackendError as error:
            say(error.args)
    """
    with live_job(2, script(source)) as (first, _):
        hear(first)
        press_ctrl_c(first)
        assert hear(first).startswith("Ferry: rank 0 was interrupted in all_reduce #1")
        assert hear(first).startswith("('Ferry: rank 0 was interrupted in all_reduce #1")


@pytest.mark.thorough
def test_a_scripts_own_handler_may_restore_the_default_and_communicate():
    source = """
        def finish(*_):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            time.sleep(1.5 * rank)
            dist.all_reduce(tensor := torch.arange(3) + rank)
            say(tensor.tolist())

        signal.signal(signal.SIGINT, finish)
        dist.new_group()
        signal.raise_signal(signal.SIGINT)
    """
    with job(source) as (first, second):
        assert hear(first) == hear(second) == "[1, 3, 5]"


def test_a_script_may_take_every_real_time_signal():
    source = """
        for number in range(signal.SIGRTMIN, signal.SIGRTMAX + 1):
            signal.signal(number, lambda *_: say("a signal that nobody sent"))
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            time.sleep(rank)
        dist.all_reduce(tensor := torch.arange(3) + rank)
        say(tensor.tolist())
    """
    with job(source) as (first, second):
        assert hear(first) == hear(second) == "[1, 3, 5]"


@pytest.mark.thorough
def test_a_scripts_own_handler_takes_a_second_signal():
    source = """
        signal.signal(signal.SIGINT, lambda *_: say("handled"))
        for delay in (3, 100):
            dist.barrier()
            say("waiting")
            time.sleep(delay * rank)
            try:
                dist.barrier()
                say("passed")
            except RuntimeError as error:
                say(error)
    """
    with job(source) as (first, _):
        hear(first)
        time.sleep(0.7)
        press_ctrl_c(first)
        assert [hear(first) for _ in range(3)] == ["handled", "passed", "waiting"]
        press_ctrl_c(first)
        press_ctrl_c(first)
        assert hear(first) == "handled" and "was interrupted in barrier #4" in hear(first)


@pytest.mark.thorough
def test_one_signal_is_enough_once_the_default_handler_is_back():
    source = """
        signal.signal(signal.SIGINT, signal.signal(signal.SIGINT, print))
        say("waiting")
        time.sleep(100 * rank)
        dist.barrier()
    """
    with job(source) as (first, _):
        hear(first)
        time.sleep(1.5)
        press_ctrl_c(first)
        assert "KeyboardInterrupt" in first.communicate(timeout=60)[1]


def test_ctrl_c_ends_a_script_that_waits_for_a_result():
    source = f"""
        tensor = torch.ones(4, device="{ranks.device_type}")
        dist.all_reduce(tensor)
        say(tensor.sum().item())
        time.sleep(100 * rank)
        dist.all_reduce(tensor)
        say(tensor.sum().item())
    """
    with job(source) as (first, _):
        hear(first)
        press_ctrl_c(first)
        output, errors = first.communicate(timeout=60)
        assert first.returncode != 0 and not output
        assert "interrupted in all_reduce #2 waiting for rank 1, which last finished" in errors
