"""However a process ends after work on an Intel card, the engines have been idle for 100 ms."""

import sys

import pytest
import xpu_stand_in
from level_zero import VIOLATION, software_driver
from matrix import thorough
from programs import FERRY, ROOT, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
IDLE = "softze: idle at exit"


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """The software driver's environment, with every exit checked."""
    library = tmp_path_factory.mktemp("exit") / "hard_exit.so"
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", ROOT / "tests/ze/hard_exit.c", "-o", library)
    more = {"SOFTZE_ALLOW": "unregistered,leaks", "FERRY_SLOT_BYTES": "1M"}
    return software_driver(SOFTZE_CHECK_EXIT=1, LD_PRELOAD=library, **more)


def verdicts(done):
    lines = done.stderr.splitlines()
    return [line for line in lines if line.startswith("softze: ") and "injected" not in line]


def test_the_driver_notices_an_exit_without_a_pause(checked):
    done = run(SUITE, "hard_exit_with_no_warning", "cpu", 1, env=checked, status=1)
    assert "ms after an engine's work" in done.stderr and f"{VIOLATION << 8:#x}" in done.stderr


@pytest.mark.parametrize("route", ["import", *thorough("bounce"), "caller"])
@pytest.mark.parametrize(
    "case",
    [
        "hard_exit_after_closing_the_card",
        "hard_exit_after_destroying_the_communicator",
        "hard_exit_after_work_since_the_last_pause",
        "exit_with_only_a_card_open",
        "exit_with_a_call_in_flight",
    ],
)
def test_a_program_ends(checked, case, route):
    done = run(SUITE, case, "cpu", 2, env=checked | {"FERRY_ROUTE": route})
    assert verdicts(done) == [IDLE] * 2


@pytest.mark.thorough
def test_a_forked_python_worker_ends_without_destroying_its_group(checked):
    source = """if True:
        import multiprocessing, torch, torch.distributed as dist, xpu_stand_in

        def work():
            tensor = torch.ones(9).to(xpu_stand_in.load())
            dist.init_process_group("xccl")
            dist.all_reduce(tensor)

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """
    env = checked | xpu_stand_in.environment(PYTHONPATH=ROOT / "tests")
    assert verdicts(run(FERRY, "run", "-n", 1, sys.executable, "-c", source, env=env)) == [IDLE]


def test_a_failed_trial_of_selftest_ends(checked):
    env = checked | {"SOFTZE_CARDS": "1", "SOFTZE_FAULT": "wrong-bytes@600"}
    assert verdicts(run(FERRY, "selftest", env=env, status=1)) == [IDLE] * 2


def test_the_commands_other_children_are_not_killed_at_work(checked):
    done = run(SUITE, "a_child_of_the_command_outlives_its_failed_sibling", "cpu", 1, env=checked)
    assert verdicts(done) == [IDLE]


@pytest.mark.parametrize(
    ("device", "pauses"), [("cpu", False), ("sim-caller", False), ("ze", True)]
)
def test_only_an_intel_card_brings_a_pause(device, pauses, tmp_path):
    source, library = tmp_path / "sleeps.c", tmp_path / "sleeps.so"
    source.write_text(
        "#include <time.h>\n#include <unistd.h>\n"
        "int nanosleep(const struct timespec *time, struct timespec *left) {"
        '  if (time->tv_nsec > 60000000) write(1, "pause\\n", 6);'
        "  return clock_nanosleep(CLOCK_MONOTONIC, 0, time, left); }"
    )
    run("cc", "-shared", "-fPIC", source, "-o", library)
    env = software_driver(LD_PRELOAD=library, FERRY_SLOT_BYTES="4K")
    assert ("pause" in run(SUITE, "broadcast", device, 2, env=env).stdout) == pauses
