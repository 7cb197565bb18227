"""The C suite on several hosts."""

import pytest
from hosts import LossyNetwork, network_for, suite_variables
from level_zero import software_driver
from matrix import marks_for, thorough
from programs import SUITE, run

pytestmark = pytest.mark.side_by_side

SMALL = {"FERRY_SLOT_BYTES": "64K"}
SETUPS = {
    "cpu-1+1": ("cpu", "01", {"FERRY_SLOT_BYTES": "256K", "FERRY_THREADS": "2"}),
    "cpu-3+1": ("cpu", "0001", SMALL),
    "cpu-3-hosts-verify": ("cpu", "01212", SMALL | {"FERRY_VERIFY": "1"}),
    "ring-2+2-stream": ("sim-ring", "0011", SMALL),
    "mixed-interleaved": ("mixed", "0101", SMALL),
    "cuda-2+2-stream": ("cuda", "0011", SMALL),
}


def suite_cases():
    for name, (device, layout, env) in SETUPS.items():
        mark = pytest.mark.gpu if device == "cuda" else pytest.mark.cpu
        listed = run(SUITE, "--list", device, len(layout), env={"SUITE_HOSTS": ""})
        for case in listed.stdout.split():
            marks = [mark, *marks_for(SETUPS, name, case)]
            yield pytest.param(case, device, layout, env, id=f"{name}-{case}", marks=marks)


def run_case(net, case, device, layout, env):
    env = {"FERRY_TIMEOUT": "60"} | suite_variables(net, layout) | env
    run(SUITE, case, device, len(layout), env=env)


@pytest.mark.parametrize(("case", "device", "layout", "env"), list(suite_cases()))
def test_suite(case, device, layout, env):
    if device == "mixed":
        env = software_driver(cards=len(layout)) | env
    with network_for(layout) as net:
        run_case(net, case, device, layout, env)


@pytest.mark.cpu
@pytest.mark.parametrize("case", ["all_reduce", "all_to_all", "halo_exchange", "split"])
def test_delay_and_loss_change_no_result(case):
    with network_for("010", LossyNetwork) as net:
        run_case(net, case, "cpu", "010", {"FERRY_SLOT_BYTES": "16K"})
        assert net.end_relay() > 0


@pytest.mark.cpu
@pytest.mark.parametrize("seed", [0, *thorough(*range(1, 12))])
def test_a_kill_at_a_random_moment_of_a_shrink(seed):
    case = "survivors_recover_from_a_kill_at_any_moment_of_a_shrink"
    with network_for("0101") as net:
        run_case(net, case, "cpu", "0101", {"SUITE_SEED": str(seed)})


@pytest.mark.cpu
@pytest.mark.thorough
def test_more_than_64_ranks():
    with network_for("012" * 22) as net:
        run_case(net, "all_reduce", "cpu", "012" * 22, {"FERRY_SLOT_BYTES": "16K"})
