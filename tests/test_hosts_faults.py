"""What can go wrong between hosts, at start-up and later."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosts import TOKEN, LossyNetwork, address_of, job_on, network_for, suite_variables
from live_job import hear
from matrix import thorough
from programs import BUILD, FERRY, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

PROGRAMS = BUILD / "tests/c"
STEADY = [PROGRAMS / "steady", 2**18]


def await_running(ranks):
    assert [hear(rank) for rank in ranks] == ["running"] * len(ranks)


def finish(ranks):
    """Returns how many sums they made."""
    endings = [rank.communicate(timeout=60) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks), endings
    return int(endings[0][0].split()[-1])


def errors_of(ranks):
    assert [rank.wait(60) for rank in ranks] == [1] * len(ranks)
    return [rank.stderr.read().splitlines()[-1] for rank in ranks]


def tcp_sockets(host, *options):
    return host.run("ss", "-Htn", *options).splitlines()


# ---- A running job ----


def test_kills_and_stops_at_random_moments():
    with network_for("01012") as net:
        done = run(PROGRAMS / "chaos", "cpu", 1, 30, env=suite_variables(net, "01012"))
    print(done.stdout)
    kills, stops, errors = map(int, re.findall(r"\d+", done.stdout)[:3])
    assert kills + stops == 30 and stops and errors > 15


def test_a_cut_cable_is_named_on_every_host():
    with network_for("0012") as net, job_on(net, "0012", STEADY) as ranks:
        await_running(ranks)
        net.cut(2)
        cut_at = time.monotonic()
        *others, alone = errors_of(ranks)
        print(f"the last rank ended {time.monotonic() - cut_at:.1f} s after the cut")
    # The first connection to time out may be to a rank that the call is not waiting for just then.
    ways = ("was cut off during all_reduce", "broke: it was cut off")
    for error in others:
        assert f"rank 3 (pid {ranks[3].pid} on " in error
        assert any(f" at {address_of(2)}) {way}" in error for way in ways), error
    assert any(f" at {address_of(host)}) {way}" in alone for host in (0, 1) for way in ways), alone
    assert "its host does not answer" in alone


def test_a_cut_cable_fails_a_send_that_has_not_left():
    with network_for("01") as net:
        cut = shlex.join([*net.switch.prefix, "ip", "link", "set", "port1", "nomaster"])
        env = suite_variables(net, "01") | {"CUT": cut, "FERRY_SLOT_BYTES": "64M"}
        run(SUITE, "a_send_into_a_cut_cable_fails", "cpu", 2, env=env)


def test_a_stopped_rank_is_not_taken_for_a_cut_cable_and_shows_in_status():
    with network_for("01") as net, job_on(net, "01", STEADY) as ranks:
        await_running(ranks)
        ranks[1].send_signal(signal.SIGSTOP)
        time.sleep(10)
        jobs = json.loads(run(FERRY, "status", "--json").stdout)["jobs"]
        ranks[1].send_signal(signal.SIGCONT)
        finish(ranks)
    groups = [group for job in jobs for group in job["groups"]]
    own = next(group for group in groups if group["ranks"][0]["pid"] == ranks[0].pid)
    assert [rank["state"] for rank in own["ranks"]] == ["waiting", "remote"]


@pytest.mark.parametrize(
    ("call", "layout"),
    [
        ("send", "01"),
        ("gather", "0101"),
        *thorough(("tagged", "01"), ("all_reduce", "0011"), ("broadcast", "012"), ("small", "012")),
    ],
)
def test_a_finished_call_survives_a_hard_exit(call, layout):
    with network_for(layout) as net:
        slow = ["tbf", "rate", "2mbit", "burst", "2kb", "limit", "1mb"]
        net.hosts[0].run("tc", "qdisc", "add", "dev", "eth0", "root", *slow)
        env = suite_variables(net, layout) | {"LAST_CALL": call}
        run(SUITE, "a_finished_call_survives_a_hard_exit", "cpu", len(layout), env=env)


@pytest.mark.parametrize(("layout", "share"), [("0011", 1), ("0001", 1), ("012012", 4 / 3)])
def test_no_byte_crosses_twice(layout, share):
    with network_for(layout) as net, job_on(net, layout, STEADY) as ranks:
        await_running(ranks)
        time.sleep(0.5)
        sums = finish(ranks)
        assert 1 < net.bytes_sent(1) / (sums * 2**20 * share) < 1.15


def test_no_port_stays_open():
    with network_for("001") as net, job_on(net, "001", STEADY) as ranks:
        await_running(ranks)
        assert [tcp_sockets(host, "-l") for host in net.hosts] == [[], []]
        assert len(tcp_sockets(net.hosts[1], "state", "established")) == 4
        finish(ranks)


def test_one_host_needs_no_network():
    with network_for("00") as net, job_on(net, "00", STEADY) as ranks:
        await_running(ranks)
        assert tcp_sockets(net.hosts[0], "-a") == []
        assert "libfabric" not in Path(f"/proc/{ranks[0].pid}/maps").read_text()
        finish(ranks)


# ---- Finding the way ----


def add_second_network(net, *addresses):
    first, second = net.hosts
    first.ip(f"link add fast up type veth peer name fast netns {second.pid}")
    for host, address in zip(net.hosts, addresses, strict=True):
        host.ip(f"address add {address} dev fast", "link set fast up")


@pytest.mark.parametrize(
    ("addresses", "env"),
    [
        (["198.19.0.1/24", "198.19.0.2/24"], {"FERRY_INTERFACE": "fast"}),
        (["198.19.0.1/24", "198.19.0.2/24"], {"MASTER_ADDR": "198.19.0.1"}),
        (["2001:db8::1/64 nodad", "2001:db8::2/64 nodad"], {"MASTER_ADDR": "2001:db8::1"}),
    ],
    ids=["setting", "route", "ipv6"],
)
def test_the_interface_is_chosen(addresses, env):
    command = ["env", *(f"{name}={value}" for name, value in env.items()), *STEADY]
    with network_for("01") as net:
        add_second_network(net, *addresses)
        with job_on(net, "01", command) as ranks:
            await_running(ranks)
            finish(ranks)
        assert net.bytes_sent(0) + net.bytes_sent(1) < 2**16


def only_on_rank_1(setting):
    return ["sh", "-c", f'[ $RANK = 0 ] || export {setting}; exec "$@"', "sh", *STEADY]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("FERRY_INTERFACE=none", 'FERRY_INTERFACE is "none", but no such interface is up'),
        ("FI_PROVIDER=none", 'FI_PROVIDER is "none"'),
        ("LD_LIBRARY_PATH={broken}", "install it on every host, with `apt install libfabric1`"),
    ],
)
def test_what_one_host_lacks_is_named_on_all(setting, words, tmp_path):
    (tmp_path / "libfabric.so.1").touch()
    command = only_on_rank_1(setting.format(broken=tmp_path))
    with network_for("01") as net, job_on(net, "01", command) as ranks:
        for error in errors_of(ranks):
            assert "rank 1 cannot start: " in error and words in error


def test_providers_beside_libfabric_are_found_as_intel_ships_them(tmp_path):
    """Two files have one soname, and neither is named by it. Each says when libfabric starts it."""
    for version in ("1.1", "1.12"):
        source = tmp_path / "provider.c"
        source.write_text(
            f'#include <stdio.h>\nvoid *fi_prov_ini(void) {{ puts("{version}"); return NULL; }}'
        )
        options = ["-shared", "-fPIC", "-Wl,-soname,libverbs-fi.so"]
        run("cc", *options, source, "-o", tmp_path / f"libverbs-{version}-fi.so")
    with network_for("01") as net:
        (tmp_path / "libfabric.so.1").symlink_to(
            run("cc", "-print-file-name=libfabric.so.1").stdout.strip()
        )
        with job_on(net, "01", STEADY, {"LD_LIBRARY_PATH": str(tmp_path)}) as ranks:
            assert [hear(rank) for rank in ranks] == ["1.12", "1.12"]
            await_running(ranks)
            finish(ranks)


@pytest.mark.thorough
def test_an_interface_that_leads_nowhere_is_named():
    with network_for("01") as net:
        add_second_network(net, "198.19.0.1/24", "198.19.1.2/24")
        env = {"FERRY_INTERFACE": "fast", "FERRY_TIMEOUT": "30"}
        with job_on(net, "01", STEADY, env) as ranks:
            for error in errors_of(ranks):
                assert "no connection came about between 198.19." in error


def test_a_rank_that_waits_for_rank_0_does_not_connect_to_itself():
    with network_for("001") as net:
        net.hosts[0].run("sh", "-c", "echo 29492 29511 >/proc/sys/net/ipv4/ip_local_port_range")
        env = {"FERRY_MEETING_PORT": "29502", "FERRY_TIMEOUT": "20"}
        with job_on(net, "001", STEADY, env, [1, 2]) as early:
            time.sleep(2)
            with job_on(net, "001", STEADY, env, [0]) as late:
                await_running(late + early)
                finish(late + early)


# ---- Who gets in ----


def test_a_wrong_token_is_refused_and_the_job_goes_on():
    with network_for("01") as net, job_on(net, "01", STEADY, present=[0]) as first:
        with job_on(net, "01", STEADY, {"FERRY_JOB_TOKEN": "wrong"}, [1]) as outsider:
            assert "FERRY_JOB_TOKEN must be the same" in errors_of(outsider)[0]
        with job_on(net, "01", STEADY, present=[1]) as second:
            await_running(first + second)
            finish(first + second)


def test_another_version_is_refused_by_name():
    caller = f"""
import socket, struct, time
while (client := socket.socket()).connect_ex(("{address_of(0)}", 29501)):
    time.sleep(0.01)
client.send(struct.pack("33sIiii1024x", b"{TOKEN["FERRY_JOB_TOKEN"]}", 1, 1, 2, 0))  # as 0.1.0
print(client.recv(1076, socket.MSG_WAITALL)[52:].decode())
"""
    with network_for("01") as net, job_on(net, "01", STEADY, present=[0]) as ranks:
        told = net.hosts[1].run(sys.executable, "-c", caller)
        for error in (told, *errors_of(ranks)):
            assert "rank 1 runs another version of Ferry than rank 0" in error


class SlowNetwork(LossyNetwork):
    delay = 0.05  # which keeps the ports of start-up open for a while


def test_garbage_and_hanging_connections_harm_nothing():
    with network_for("011", SlowNetwork) as net:
        command = [sys.executable, Path(__file__).with_name("garbage_sender.py"), address_of(0)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*net.hosts[0].prefix, *command], **pipes) as sender:
            sender.stdout.readline()
            with job_on(net, "011", [PROGRAMS / "steady", 5000], {"FERRY_TIMEOUT": "30"}) as ranks:
                await_running(ranks)
                finish(ranks)
            connections, ports = map(int, sender.communicate()[0].split())
    assert connections > 20 and ports == 3
