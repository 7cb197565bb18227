"""Jobs on several hosts get through outages, restarts, a useless fabric, and many groups."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
from hosts import (
    PROGRAMS,
    STEADY,
    address_of,
    await_running,
    errors_of,
    faulty_fabric,
    job_on,
    network_for,
    only_on_rank,
    require_hosts,
    suite_variables,
)
from live_job import live_job
from matrix import thorough
from programs import FERRY, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]


# ---- Outages ----


def test_kills_stops_and_outages_at_random_moments():
    rounds = int(os.environ.get("CHAOS_ROUNDS", 30))
    with network_for("01012") as net:
        env = suite_variables(net, "01012") | {"CHAOS_SWITCH": shlex.join(net.switch.prefix)}
        done = run(PROGRAMS / "chaos", "cpu", 1, rounds, env=env, timeout=10 * rounds)
    print(done.stdout)
    kills, stops, errors = map(int, re.findall(r"\d+", done.stdout)[:3])
    outages = int(re.search(r"(\d+) outages", done.stdout)[1])
    assert kills + stops + outages == rounds and stops and outages and errors > rounds // 3


@pytest.mark.parametrize("seconds", [12, *thorough(70)])
def test_an_outage_is_survived_and_told_of_once(seconds):
    with network_for("0011") as net, job_on(net, "0011", STEADY) as ranks:
        await_running(ranks)
        net.cut(1)
        time.sleep(seconds)
        net.mend(1)
        said = [rank.communicate(timeout=200)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 4, said
    assert [each.count("has heard nothing") for each in said] == [1, 0, 1, 0], said
    assert f"from the host of rank 2 (pid {ranks[2].pid} on " in said[0]
    assert f"at {address_of(1)})" in said[0]


def test_an_outage_beyond_the_timeout_names_the_host():
    with network_for("0012") as net, job_on(net, "0012", STEADY, {"FERRY_TIMEOUT": "5"}) as ranks:
        await_running(ranks)
        net.cut(2)
        *others, alone = errors_of(ranks)
    for error in others:
        assert re.search(f"rank 3.* is cut off: its host, .* at {address_of(2)}, has not", error)
    assert "timed out after 5 s" in alone and "has not answered for" in alone


def test_a_cut_cable_fails_a_send_that_has_not_left():
    with network_for("01") as net:
        cut = shlex.join([*net.switch.prefix, "ip", "link", "set", "port1", "nomaster"])
        env = {"CUT": cut, "FERRY_SLOT_BYTES": "64M", "FERRY_TIMEOUT": "5"}
        run(SUITE, "a_send_into_a_cut_cable_fails", "cpu", 2, env=suite_variables(net, "01") | env)


# ---- Stopped ranks ----


def group_of(pid):
    jobs = json.loads(run(FERRY, "status", "--json").stdout)["jobs"]
    return next(g for job in jobs for g in job["groups"] if g["ranks"][0]["pid"] == pid)


def test_status_names_a_stopped_rank_on_another_host_which_is_no_outage():
    with network_for("011") as net, job_on(net, "011", STEADY) as ranks:
        await_running(ranks)
        ranks[2].send_signal(signal.SIGSTOP)
        time.sleep(11)
        group, text = group_of(ranks[0].pid), run(FERRY, "status").stdout
        ranks[2].send_signal(signal.SIGCONT)
        said = [rank.communicate(timeout=60)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 3 and not any(said), said
    assert [rank["state"] for rank in group["ranks"]] == ["waiting", "remote", "remote"]
    assert group["held_up_by"] == [2]
    assert re.search(rf"held up by rank 2: rank 2 \(pid {ranks[2].pid} on .*is stopped", text), text


def test_a_stopped_rank_in_another_container_is_called_stopped():
    require_hosts()
    # The first process of a PID namespace cannot be stopped from inside, so a shell is that one.
    box = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@" <&0; :']
    env = {"FERRY_JOB_TOKEN": f"boxes-{os.getpid()}", "FERRY_TIMEOUT": "4"}
    with live_job(2, [*box, "sh", *STEADY], env) as ranks:
        await_running(ranks)
        os.killpg(ranks[1].pid, signal.SIGSTOP)
        error = ranks[0].stderr.readline()
    assert re.search("waiting for rank 1, which last finished .* and is stopped", error), error


# ---- Start-up ----


@pytest.mark.parametrize(
    ("fault", "rank", "words"),
    [
        ("open", 1, "cannot open the domain"),
        ("register", 0, "`ulimit -l`"),
        ("refuse", 2, "no connection came about"),
        *thorough(("silent", 2, "no connection came about"), ("register", 2, "`ulimit -l`")),
    ],
)
def test_all_ranks_fall_back_from_verbs_to_tcp(fault, rank, words):
    command = only_on_rank(rank, f"FABRIC_FAULT={fault}")
    with network_for("001") as net, job_on(net, "001", command, faulty_fabric()) as ranks:
        await_running(ranks)
        first, *others = [each.communicate(timeout=60)[1] for each in ranks]
    assert [each.returncode for each in ranks] == [0] * 3 and not any(others)
    assert re.fullmatch(r"ferry: libfabric's verbs provider failed on .*; using tcp\n", first), (
        first
    )
    assert words in first


def test_verbs_is_kept_if_it_works_and_if_the_user_has_chosen_it():
    with network_for("01") as net:
        with job_on(net, "01", STEADY, faulty_fabric()) as ranks:
            await_running(ranks)
            assert [rank.communicate(timeout=60)[1] for rank in ranks] == ["", ""]
        env = faulty_fabric() | {"FI_PROVIDER": "tcp,verbs", "FABRIC_FAULT": "open"}
        with job_on(net, "01", STEADY, env) as ranks:
            assert all("cannot open the domain" in error for error in errors_of(ranks))


def test_a_thousand_groups_share_their_connections_and_threads():
    env = {"FERRY_SLOT_BYTES": "4K"}
    with network_for("01") as net:
        apart = run(SUITE, "a_thousand_groups", "cpu", 2, env=env | suite_variables(net, "01"))
    descriptors, threads = map(int, apart.stdout.split())
    assert (descriptors, threads) == (1000, 0)  # the arenas', as on one host


@pytest.mark.parametrize("has_cable", [False, True])
def test_ranks_of_different_users(has_cable):
    with network_for("0") as net:
        if not has_cable:
            net.hosts[0].ip("link delete eth0")
        run(SUITE, "ranks_of_different_users", "cpu", 3, env=suite_variables(net, "000"))


KILLED_ONCE = """
import os, signal, sys, threading, torch, torch.distributed as dist
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.environ["RANK"] == sys.argv[1]:
    threading.Timer(float(sys.argv[2]), os.kill, [os.getpid(), signal.SIGKILL]).start()
dist.init_process_group("ferry")
for step in range(10 ** 9 if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" else 3):
    data = torch.arange(9) * (dist.get_rank() + 1)
    dist.all_reduce(data, group=dist.new_group() if step < 3 else None)
    assert torch.equal(data, torch.arange(9) * 3)
print("right")
"""


@pytest.mark.thorough
@pytest.mark.parametrize("layout", ["00", "01"])
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("delay", [0, 0.05, 0.2, 0.5, 1, 3])
def test_torchrun_restarts_a_job_whose_rank_dies_at_any_moment(layout, victim, delay):
    hosts = len(set(layout))
    torchrun = [FERRY, "run", sys.executable, "-m", "torch.distributed.run", "--no-python"]
    torchrun += ["--max-restarts", 3, "--nnodes", hosts, "--nproc-per-node", 2 // hosts]
    torchrun += ["--master-addr", address_of(0)]
    program = [sys.executable, "-c", KILLED_ONCE, victim, delay]
    with network_for(layout) as net:
        agents = [
            subprocess.Popen(
                [*host.prefix, *map(str, [*torchrun, "--node-rank", number, *program])],
                stdout=subprocess.PIPE,
                text=True,
            )
            for number, host in enumerate(net.hosts)
        ]
        try:
            said = "".join(agent.communicate(timeout=120)[0] for agent in agents)
        finally:
            for agent in agents:
                agent.terminate()
    assert said.count("right") == 2 and not any(agent.returncode for agent in agents)
