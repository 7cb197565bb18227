"""The probes: on this machine, on the software driver and on an NVIDIA card."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest
from doctor import CURE, PEER_KEY, Report, doctor, examine
from level_zero import SOFTWARE_DRIVER, real_driver, software_driver
from machines import GIB, MIB, Machine
from programs import FERRY, run

on_cpu = pytest.mark.cpu


def live(*options, env):
    done = doctor("--json", *options, env=env)
    assert "softze: injected" in done.stderr or "softze:" not in done.stderr, done.stderr
    return Report(done)


def with_stand_in(require, directory, place, env):
    """A live report from a mount namespace of its own, where `directory` covers `place`."""
    script = f'mount --bind "$0" {place} && exec "$@"'
    covered = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory]
    require(shutil.which("unshare"), "unshare")
    require(run(*covered, "true", status=None).returncode == 0, "user namespaces")
    return Report(doctor("--json", env=env, command=[*covered, FERRY]))


def verdicts(report):
    return [trial and trial["mirrored"] for trial in report["mirror"].values()]


def driver_that(tmp_path, statement):
    """The software driver with the mirror. It runs `statement` at the start of each trial, which
    differs from the listing of cards in keeping the mask."""
    source, library = tmp_path / "driver.c", tmp_path / "libdriver.so"
    source.write_text(
        "#include <stdlib.h>\n#include <unistd.h>\n__attribute__((constructor)) void start(void) {"
        f'if (getenv("ZE_AFFINITY_MASK")) {statement}; }}'
    )
    env = software_driver(SOFTZE_MIRROR=1, ZE_AFFINITY_MASK="0,1", ZE_ENABLE_ALT_DRIVERS=library)
    run("cc", "-shared", "-fPIC", source, "-o", library, "-Wl,--no-as-needed", SOFTWARE_DRIVER)
    return env | {"LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{SOFTWARE_DRIVER.parent}"}


def test_this_machine_and_its_snapshot(tmp_path):
    report = live("--save", tmp_path, env={})
    assert report["versions"]["linux"] == os.uname().release
    total = re.search(r"MemTotal: *(\d+)", Path("/proc/meminfo").read_text())
    assert report["host"]["ram_bytes"] == int(total[1]) * 1024
    saved = examine(tmp_path)
    assert (saved.severities, saved["gpus"]) == (report.severities, report["gpus"])
    text = "".join(path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file())
    assert socket.gethostname() not in text.split()


@on_cpu
def test_the_versions_are_those_of_the_first_python(tmp_path):
    for package in ["torch-2.9.1+xpu", "torchvision-0.24.0", "oneccl-2021.15", "oneccl_devel-1.2"]:
        (tmp_path / f"lib/python3.12/site-packages/{package}.dist-info").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").touch(0o755)
    versions = live(env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})["versions"]
    assert (versions["torch"], versions["oneccl"]) == ("2.9.1", "2021.15.0")


@on_cpu
def test_the_mirror_is_measured_and_cured(tmp_path):
    report = live("--save", tmp_path, env=software_driver(4, SOFTZE_MIRROR=1, SOFTZE_INTEGRATED=1))
    assert verdicts(report) == [True, False]
    trial = report["mirror"]["without_cure"]
    assert 64 * MIB <= trial["device_bytes"] <= 512 * MIB
    assert list(report.alarms) == ["host-ram-mirror"]
    assert report.finding("host-ram-mirror")["certainty"] == "measured"
    assert report["command"] == "ferry run torchrun --nproc-per-node 4 train.py"
    assert [gpu["kind"] for gpu in report["gpus"]] == ["integrated", *["discrete"] * 4]
    assert report["gpus"][1]["address"] == "0000:18:00.0"
    assert examine(tmp_path)["findings"] == report["findings"]
    assert "peer access" not in str(report["findings"]) and "alone" not in str(report["unknown"])


@on_cpu
def test_sysfs_and_the_drivers_list_are_joined(tmp_path, require):
    machine = Machine(tmp_path)
    for bus in (0x15, 0x33, 0x57):
        machine.arc(machine.root_port(bus), trained=(5, 2) if bus == 0x33 else None)
    report = with_stand_in(require, tmp_path / "sys", "/sys", software_driver(SOFTZE_ALLOW="peer"))
    assert [gpu["address"] for gpu in report["gpus"]] == machine.addresses()
    assert [gpu["visible"] for gpu in report["gpus"]] == [True, True, False]
    assert report["gpus"][0]["link"] == {"generation": 5, "width": 8}
    assert report.alarms["slow-link 0000:36:00.0"] == "warning"


@on_cpu
def test_a_cured_environment_has_no_warning():
    report = live(env=software_driver(SOFTZE_MIRROR=1, **CURE))
    assert verdicts(report) == [True, False] and report.alarms == {}


@on_cpu
def test_a_driver_without_the_mirror_has_no_warning():
    report = live(env=software_driver(SOFTZE_ALLOW="peer"))
    assert verdicts(report) == [False, False] and report.alarms == {}


@on_cpu
@pytest.mark.parametrize("mask", ["ZE_AFFINITY_MASK=1", "ONEAPI_DEVICE_SELECTOR=level_zero:1"])
def test_one_visible_card_needs_no_measurement(mask):
    report = live(env=software_driver(SOFTZE_MIRROR=1, **dict([mask.split("=")])))
    assert verdicts(report) == [None, None] and report.alarms == {}
    assert [gpu["visible"] for gpu in report["gpus"]] == [False, True]


@on_cpu
def test_the_cure_is_tried_with_peer_access_on(tmp_path):
    report = live(env=driver_that(tmp_path, 'unsetenv("EnableDeferBacking")'))
    assert verdicts(report) == [True, True] and "--isolate" in report["command"]


@on_cpu
def test_a_users_peer_key_cures_the_mirror_but_races():
    report = live(env=software_driver(SOFTZE_MIRROR=1, NEOReadDebugKeys=1, **PEER_KEY))
    assert verdicts(report) == [True, False] and report.alarms == {"peer-copy-race": "warning"}
    assert any("EnableDeferBacking=0 alone" in line for line in report["unknown"])


@on_cpu
def test_where_the_cure_fails_isolation_is_recommended(tmp_path):
    report = live(env=driver_that(tmp_path, 'unsetenv("NEOReadDebugKeys")') | CURE)
    assert verdicts(report) == [True, True] and list(report.alarms) == ["host-ram-mirror"]
    assert report["command"] == "ferry run --isolate torchrun --nproc-per-node 2 train.py"


@on_cpu
@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("pause()", "no answer within 2 s"),
        ("abort()", "signal 6"),
        ("exit(3)", "status 3"),
    ],
)
def test_a_driver_that_fails_leaves_the_warning(tmp_path, statement, reason):
    report = live("--timeout", 2, env=driver_that(tmp_path, statement))
    assert verdicts(report) == [None, None]
    assert report.finding("host-ram-mirror")["certainty"] == "likely"
    assert any(reason in line for line in report["unknown"]), report["unknown"]


@on_cpu
def test_a_full_card_leaves_the_warning():
    report = live(env=software_driver(SOFTZE_MIRROR=1, SOFTZE_FAULT="out-of-resources@2"))
    assert verdicts(report) == [None, None] and list(report.alarms) == ["host-ram-mirror"]
    assert any("zeMemAllocDevice" in line for line in report["unknown"]), report["unknown"]


@on_cpu
@pytest.mark.parametrize(
    ("limit", "expected"), [(512 * MIB, [True, False]), (128 * MIB, [None] * 2)]
)
def test_the_measurement_keeps_within_a_cgroups_limit(tmp_path, limit, expected, require):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    report = with_stand_in(require, tmp_path, "/sys/fs/cgroup", software_driver(SOFTZE_MIRROR=1))
    assert verdicts(report) == expected and report.alarms == {"host-ram-mirror": "error"}
    assert all(trial["device_bytes"] <= limit / 4 for trial in report["mirror"].values() if trial)


@on_cpu
def test_a_driver_that_gives_no_context_over_several_cards():
    report = live(env=software_driver(SOFTZE_FAULT="out-of-resources@1"))
    assert report.alarms["multi-card-context"] == "error" and "--isolate" in report["command"]


@on_cpu
def test_intels_own_driver_is_listed():
    command, env = real_driver(FERRY)
    report = Report(doctor("--json", env=env, command=command))
    assert [(gpu["vendor_id"], gpu["visible"]) for gpu in report["gpus"]] == [("8086", True)] * 2
    assert report["versions"]["intel_runtime"]


@pytest.mark.gpu
def test_the_description_is_nvidia_smis():
    env = {name: value for name, value in os.environ.items() if name == "CUDA_VISIBLE_DEVICES"}
    print(doctor(env=env).stdout)
    report = live(env=env)
    print(report)
    fields = "pci.bus_id,name,memory.total,driver_version,pcie.link.width.current"
    table = run("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits").stdout
    print(table)
    rows = sorted([cell.strip() for cell in line.split(",")] for line in table.splitlines())
    cards = [gpu for gpu in report["gpus"] if gpu["visible"]]
    assert len(cards) == len(rows)
    for card, (address, name, mebibytes, driver, width) in zip(cards, rows, strict=True):
        assert (card["name"], card["vendor_id"], card["kind"]) == (name, "10de", "discrete")
        if ":" in address:  # a sandbox may withhold it
            domain, rest = address.lower().split(":", 1)
            assert card["address"] == f"{int(domain, 16):04x}:{rest}"
        # CUDA leaves out what the driver reserves.
        assert -2 * GIB < card["memory_bytes"] - int(mebibytes) * MIB <= MIB
        if Path("/proc/driver/nvidia/version").exists():
            assert report["versions"]["nvidia_driver"] == driver
        if card["link"]["width"] and width.isdigit():
            assert card["link"]["width"] == int(width)
    assert report["versions"]["cuda_driver"].startswith("CUDA ")
    assert report["command"] == f"ferry run torchrun --nproc-per-node {len(rows)} train.py"
    assert report.alarms == {}
