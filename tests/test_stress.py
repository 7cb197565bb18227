"""Short versions of the programs in tests/c/stress, and jobs under hard conditions."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from level_zero import software_driver
from matrix import thorough
from programs import BUILD, FERRY, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

PROGRAMS = BUILD / "tests/c"
SMALL = {"FERRY_SLOT_BYTES": "16K"}


def driver_for(device, cards):
    return software_driver(cards=cards) if device in ("ze", "mixed") else {}


def soak(ranks, device, calls, *before, env=None):
    env = SMALL | driver_for(device, ranks) | (env or {})
    done = run(*before, FERRY, "run", "-n", ranks, PROGRAMS / "soak", device, calls, env=env)
    assert f"{calls} calls on each of {ranks} ranks were right" in done.stdout


@pytest.mark.parametrize(("device", "rounds"), [("cpu", 100), ("sim", 25)])
def test_kills_and_stops_at_random_moments(device, rounds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run(PROGRAMS / "chaos", device, 1, rounds, env={"TMPDIR": str(tmp_path)})
    kills, stops, errors = map(int, re.findall(r"\d+", done.stdout)[:3])
    assert kills + stops == rounds and stops and errors > rounds // 2
    assert not os.listdir(tmp_path) and not [n for n in os.listdir("/dev/shm") if "ferry" in n]


@pytest.mark.parametrize("seed", [*range(12), *thorough(*range(12, 100))])
def test_a_kill_at_a_random_moment_of_a_shrink(seed):
    case = "survivors_recover_from_a_kill_at_any_moment_of_a_shrink"
    run(SUITE, case, "cpu", 3 + seed % 3, env={"SUITE_SEED": str(seed), "FERRY_TIMEOUT": "30"})


@pytest.mark.parametrize(
    ("device", "calls"), [("cpu", 20000), ("mixed", 2000), *thorough(("sim-ring", 2000))]
)
def test_soak(device, calls):
    soak(4, device, calls)


@pytest.mark.parametrize(
    ("ranks", "count", "env"), [(3, 512, {"SUITE_THREADS": "1"}), *thorough((4, 5120, {}))]
)
def test_many_replays(ranks, count, env):
    done = run(PROGRAMS / "replays", "sim", ranks, count, env=SMALL | env)
    assert f"{count} replays on each of {ranks} ranks were right" in done.stdout


@pytest.mark.parametrize(("ranks", "count"), [(3, 12), *thorough((2, 100), (5, 40))])
def test_kills_during_replays(ranks, count):
    done = run(PROGRAMS / "replay_kills", "sim", ranks, count, 2, env=SMALL)
    kills, named, went_on = map(int, re.findall(r"\d+", done.stdout))
    assert kills == count and 0 < named <= went_on < 5000


@pytest.mark.thorough
@pytest.mark.parametrize("device", ["ze", "sim", "sim-caller"])
def test_each_request_fails_in_turn(device):
    done = run(PROGRAMS / "shortages", device, env=driver_for(device, 2))
    assert int(done.stdout.split()[0]) > 30


def test_a_rank_that_was_turned_away_for_lack_of_room_comes_again():
    run(SUITE, "a_rank_with_no_token_comes_again_when_told_to", "cpu", 2)


def test_16_ranks_on_2_cores():
    soak(16, "cpu", 1000, "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])))


@pytest.mark.parametrize(
    "case",
    ["an_all_pairs_exchange_takes_8_mib_a_rank", "small_sends_do_not_wait_for_their_receive"],
)
def test_the_memory_for_messages_on_16_ranks(case):
    run(SUITE, case, "cpu", 16, env={"FERRY_SLOT_BYTES": "16M", "FERRY_TIMEOUT": "60"})


def test_two_jobs_at_once_on_one_port():
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(soak, n, "cpu", 3000, env={"MASTER_PORT": "29500"}) for n in (2, 3)]
        for job in jobs:
            job.result()


@pytest.mark.parametrize(
    "case",
    [
        "another_users_flood_holds_nobody_up",
        "another_user_gets_no_arena",
        "another_user_cannot_take_the_address",
    ],
)
def test_another_user(case, require):
    require(os.geteuid() == 0, "root, to act as another user")
    run(SUITE, case, "cpu", 3)


@pytest.mark.parametrize("route", ["import", "bounce"])
@pytest.mark.parametrize(
    "fault", ["wrong-bytes:up", "wrong-bytes:down", "dropped-bytes", "dropped-bytes:down"]
)
def test_verify_catches_a_card_that_goes_wrong_later(fault, route):
    env = {"FAULT": fault, "FERRY_ROUTE": route, "FERRY_SLOT_BYTES": "256K"}
    run(SUITE, "a_late_fault_is_caught", "ze", 2, env=software_driver(cards=2) | env)
