"""However a PyTorch process ends while its kernel waits for a peer, the kernel ends first."""

import re
import signal
import time

import pytest
import xpu_stand_in
from live_job import hear, live_job, script
from matrix import thorough
from programs import ROOT
from test_ze_exit import IDLE, checked  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

# Rank 1 makes the second replay only once it reads a line.
SOURCE = """
    import atexit, ctypes, datetime, multiprocessing, signal, xpu_stand_in

    # A job that a shell started in the background would inherit an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if {check_in_python}:
        atexit.register(ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"]).softze_check_exit)

    def work():
        os.environ["LOCAL_RANK"] = str(rank)
        tensor = torch.arange(5.0).mul(rank + 1).to(xpu_stand_in.load())
        dist.init_process_group("xccl", timeout=datetime.timedelta(seconds=120))
        dist.all_reduce(tensor)
        backend = dist.group.WORLD._get_backend(tensor.device)
        backend.set_timeout(datetime.timedelta(seconds={timeout}))
        with xpu_stand_in.capture(xpu_stand_in.graph_kinds()[-1]) as graph:
            dist.all_reduce(tensor)
        graph.replay()
        say(tensor.tolist())
        if rank == 1:
            sys.stdin.readline()
        graph.replay()
        if rank == 1:
            return say(tensor.tolist())
        time.sleep(0.2)
        say("launched")
        {ending}

    if rank == 1 or not {in_worker}:
        work()
    else:
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        sys.exit(worker.exitcode)
"""
READ, SLEEP, RAISE = "say(tensor.tolist())", "time.sleep(100)", "raise KeyError('its own')"


@pytest.fixture
def waiting_job(checked, request):  # noqa: F811
    """Starts the ranks, and returns them once rank 0's kernel is waiting."""

    def start(ending, **choices):
        defaults = {"timeout": 120, "in_worker": False, "check_in_python": False}
        source = SOURCE.format(ending=ending, **defaults | choices)
        settings = {"FERRY_REPLACE": "xccl", "FERRY_PATH": "kernel", "PYTHONPATH": ROOT / "tests"}
        env = checked | xpu_stand_in.environment(**settings)
        job = live_job(2, script(source), env)
        ranks = job.__enter__()
        request.addfinalizer(lambda: job.__exit__(None, None, None))
        assert [hear(rank) for rank in ranks] == ["[0.0, 6.0, 12.0, 18.0, 24.0]"] * 2
        assert hear(ranks[0]) == "launched"
        return ranks

    return start


def check_end(rank, status, words):
    output, errors = rank.communicate(timeout=30)
    assert re.findall("softze: .*", errors) == [IDLE], errors
    assert (rank.returncode, output) == (status, "") and re.search(words, errors), errors


def test_a_peer_dies(waiting_job):
    waiter, peer = waiting_job(READ)
    peer.kill()
    check_end(waiter, 1, r"rank 1 .*ended")


@pytest.mark.thorough
def test_the_wait_times_out(waiting_job):
    check_end(waiting_job(READ, timeout=2)[0], 1, "timed out .*rank 1")


@pytest.mark.thorough
def test_ctrl_c_in_a_wait_for_the_card(waiting_job):
    waiter, _ = waiting_job(READ)
    time.sleep(0.2)
    waiter.send_signal(signal.SIGINT)
    check_end(waiter, 1, "rank 0 was interrupted")


@pytest.mark.thorough
def test_ctrl_c_in_python(waiting_job):
    """Python then ends by the signal, so its last exit handler makes the driver's check."""
    waiter, _ = waiting_job(SLEEP, check_in_python=True)
    waiter.send_signal(signal.SIGINT)
    check_end(waiter, -signal.SIGINT, "KeyboardInterrupt")


@pytest.mark.parametrize("in_worker", [True, *thorough(False)])
def test_an_exception(waiting_job, in_worker):
    check_end(waiting_job(RAISE, in_worker=in_worker)[0], 1, "KeyError: 'its own'")


@pytest.mark.parametrize("in_worker", [True, *thorough(False)])
def test_a_clean_end_waits_for_a_late_peer(waiting_job, in_worker):
    waiter, peer = waiting_job("", in_worker=in_worker)
    time.sleep(0.5)
    output, errors = peer.communicate("\n", timeout=30)
    assert (peer.returncode, output) == (0, "[0.0, 12.0, 24.0, 36.0, 48.0]\n"), errors
    check_end(waiter, 0, "")
