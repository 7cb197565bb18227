"""What Level Zero drivers make of the variables that `ferry run` sets."""

import sys

import machines
import pytest
from level_zero import real_driver, software_driver
from programs import BUILD, FERRY, run

pytestmark = pytest.mark.cpu

# Prints how many devices it sees, and where the first is if the driver has addresses.
LIST = """
import os
from ctypes import CDLL, byref, c_uint32, c_void_p
ze = CDLL("libze_loader.so.1")

def handles(function, *owner):
    count, found = c_uint32(8), (c_void_p * 8)()
    assert function(*owner, byref(count), found) == 0
    return [c_void_p(handle) for handle in found[: count.value]]

def bus(device):
    properties = (c_uint32 * 16)(0x10008)
    assert ze.zeDevicePciGetPropertiesExt(device, properties) == 0
    return properties[5]

assert ze.zeInit(1) == 0
devices = [d for driver in handles(ze.zeDriverGet) for d in handles(ze.zeDeviceGet, driver)]
line = f"rank {os.environ.get('FERRY_LOCAL_RANK')} sees {len(devices)}"
if "SOFTZE_CARDS" in os.environ:
    line += f" on bus {bus(devices[0]):x}"
os.write(1, f"{line}\\n".encode())
"""


def listed(done):
    return sorted(line for line in done.stdout.splitlines() if line.startswith("rank "))


def test_intels_driver_reads_the_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the driver also dumps its settings into a file there
    command, env = real_driver(sys.executable, "-c", LIST)
    del env["NEOReadDebugKeys"]  # without which it would not even pose as two cards
    env["PrintDebugSettings"] = "1"
    done = run(FERRY, "run", "--root", machines.two_b70s(tmp_path), *command, env=env)
    assert listed(done) == ["rank None sees 2"]
    for key in ("EnableDeferBacking", "EnableRecoverablePageFaults"):
        assert f"{key} = 0" in done.stdout
    assert "ForceZeDeviceCanAccessPerReturnValue" not in done.stdout


@pytest.mark.parametrize(("options", "copies"), [([], 0), (["--no-cure"], 1)])
def test_the_keys_end_the_mirror(options, copies, tmp_path):
    command = [*options, "--root", machines.two_b70s(tmp_path), BUILD / "tests/ze/probe"]
    done = run(FERRY, "run", *command, "print_mirror", env=software_driver(SOFTZE_MIRROR=1))
    assert int(done.stdout) == copies


def test_intels_driver_is_asked_and_leaves_each_rank_one_card():
    rank, env = real_driver(sys.executable, "-c", LIST)
    launcher, _ = real_driver(FERRY, "run", "--isolate", "-n", 3)
    done = run(*launcher, *rank, env=env)
    assert listed(done) == [f"rank {rank} sees 1" for rank in range(3)]
    assert [done.stderr.count(f"ZE_AFFINITY_MASK={card}") for card in range(3)] == [2, 1, 0]


def test_ranks_get_the_drivers_discrete_cards_in_pci_order():
    env = software_driver(cards=2, SOFTZE_INTEGRATED=1)
    done = run(FERRY, "run", "--isolate", "-n", 3, sys.executable, "-c", LIST, env=env)
    assert listed(done) == [f"rank {r} sees 1 on bus {b}" for r, b in enumerate([18, 36, 18])]
