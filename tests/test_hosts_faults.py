"""What can go wrong between hosts, at start-up and later."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosts import (
    PROGRAMS,
    STEADY,
    LossyNetwork,
    address_of,
    await_running,
    errors_of,
    finish,
    job_on,
    network_for,
    only_on_rank,
    suite_variables,
    tcp_sockets,
)
from live_job import hear
from matrix import thorough
from programs import BUILD, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]


# ---- A running job ----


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
        mapped = Path(f"/proc/{ranks[0].pid}/maps").read_text()
        assert not re.search("libfabric|libssl|libcrypto", mapped)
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


@pytest.mark.parametrize(
    ("variable", "value", "address"),
    [
        ("NCCL_SOCKET_IFNAME", "fa", "198.19.0.1"),
        ("NCCL_SOCKET_IFNAME", "^docker,eth", "198.19.0.1"),
        ("NCCL_SOCKET_IFNAME", "=fa,eth0,fast", address_of(0)),
        ("GLOO_SOCKET_IFNAME", "eth,fast,eth0", "198.19.0.1"),
        ("GLOO_SOCKET_IFNAME", "", address_of(0)),
    ],
)
def test_a_back_ends_variable_names_the_interface(variable, value, address):
    with network_for("01") as net:
        add_second_network(net, "198.19.0.1/24", "198.19.0.2/24")
        env = suite_variables(net, "01") | {"VARIABLE": variable, variable: value}
        done = run(SUITE, "the_interface_comes_from_the_given_variable", "cpu", 2, env=env)
    assert done.stdout.strip() == address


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
    command = only_on_rank(1, setting.format(broken=tmp_path))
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


def test_another_version_is_refused_by_name(tmp_path):
    build_id = int(re.search(r"= (\w+?)U?;", (BUILD / "build_id.c").read_text())[1], 0)
    program = STEADY[0].read_bytes()
    assert program.count(build_id.to_bytes(4, "little")) == 1
    (other := tmp_path / "other").write_bytes(
        program.replace(build_id.to_bytes(4, "little"), b"else")
    )
    other.chmod(0o700)
    with (
        network_for("01") as net,
        job_on(net, "01", STEADY, present=[0]) as first,
        job_on(net, "01", [other, 1], present=[1]) as second,
    ):
        for error in errors_of(first + second):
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
