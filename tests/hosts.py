"""Jobs on several hosts. A layout has each rank's host, as in "0011"."""

import contextlib
import ctypes.util
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from live_job import hear, live_job
from programs import BUILD, ROOT, run

sys.path.append(str(ROOT / "bench"))
import network
from network import Network, address_of

TOKEN = {"FERRY_JOB_TOKEN": "for-tests"}
PROGRAMS = BUILD / "tests/c"
STEADY = [PROGRAMS / "steady", 2**18]


@functools.cache
def _lack():
    if not network.is_possible():
        return "root and iproute2, to make network namespaces"
    return None if ctypes.util.find_library("fabric") else "libfabric"


def require_hosts():
    if _lack():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {_lack()}")


class LossyNetwork(Network):
    delay = 0.002

    def lay_cables(self):
        relay = [sys.executable, Path(__file__).with_name("lossy_cable.py"), str(self.delay)]
        self.relay = subprocess.Popen(
            [*self.switch.prefix, *relay], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self.relay.stdout.readline()
        for number, host in enumerate(self.hosts):
            self.switch.ip(f"link set end{number} netns {host.pid} name {network.INTERFACE}")

    def end_relay(self):
        """Returns how many packets it dropped."""
        return int(self.relay.communicate()[0])

    def close(self):
        if self.relay.returncode is None:
            self.end_relay()
        super().close()


def network_for(layout, kind=Network):
    require_hosts()
    return contextlib.closing(kind(len(set(layout))))


def on_host(net, layout, rank):
    """Returns the prefix that runs a command as that rank, on its host."""
    settings = (f"{name}={value}" for name, value in network.variables(layout, rank).items())
    return [*net.hosts[int(layout[rank])].prefix, "env", *settings]


def suite_variables(net, layout):
    paths = " ".join(net.hosts[int(host)].path for host in layout)
    master = address_of(int(layout[0]))
    return {"SUITE_HOSTS": paths, "MASTER_ADDR": master, "LOCAL_WORLD_SIZE": "1"} | TOKEN


def job_on(net, layout, command, env=None, present=None):
    before = functools.partial(on_host, net, layout)
    return live_job(len(layout), command, TOKEN | (env or {}), present, before)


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


def only_on_rank(rank, setting):
    return ["sh", "-c", f'[ $RANK != {rank} ] || export {setting}; exec "$@"', "sh", *STEADY]


def faulty_fabric():
    """The environment for tests/c/fabric/faulty_fabric.c."""
    folder = PROGRAMS / "fabric"
    if not (folder / "libfabric.so.1").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs libfabric's headers")
    real = run("cc", "-print-file-name=libfabric.so.1").stdout.strip()
    return {"LD_LIBRARY_PATH": str(folder), "REAL_LIBFABRIC": real}
