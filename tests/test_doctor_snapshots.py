"""Snapshots as other tools make them or damage them, and those that --save writes."""

import json
import os
import shutil

import machines
import pytest
from doctor import CURE, Report, doctor, examine
from machines import GIB
from programs import BUILD, FERRY, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
SECRETS = [b"alice", b"smith", b"secret-host", b"SERIAL99", b"5ec2e75e", b"aa:bb:cc", b"4242"]


def entries(root):
    for folder, folders, files in os.walk(root):
        yield from (root / folder / name for name in folders + files)


def links(root):
    return [path for path in entries(root) if path.is_symlink()]


def files(root):
    return [path for path in entries(root) if path.is_file() and not path.is_symlink()]


def make_links_absolute(root, prefix):
    for link, target in [(link, link.resolve()) for link in links(root)]:
        link.unlink()
        link.symlink_to(f"{prefix}/{target.relative_to(root)}")


def flatten(root):
    """As copying each device's files does: no links, and no /sys/devices."""
    for link in (root / "sys/bus/pci/devices").iterdir():
        contents = {path.name: path.read_bytes() for path in link.iterdir() if path.is_file()}
        link.unlink()
        link.mkdir()
        for name, content in contents.items():
            (link / name).write_bytes(content)
    remove(root, "sys/devices", "sys/class")


def remove(root, *paths):
    for path in paths:
        shutil.rmtree(root / path)


def rewrite(root, change):
    for path in files(root):
        path.write_bytes(change(path.read_bytes()))


LAYOUTS = {
    "absolute": lambda root: make_links_absolute(root, ""),
    "absolute-from-outside": lambda root: make_links_absolute(root, root),
    "moved": lambda root: make_links_absolute(root, "/tmp/where/it/was"),
    "only-devices": lambda root: remove(root, "sys/bus", "sys/class"),
    "no-bus": lambda root: remove(root, "sys/bus"),
    "no-links": lambda root: [link.unlink() for link in links(root)],
    "no-uevents": lambda root: [path.unlink() for path in files(root) if path.name == "uevent"],
    "flattened": flatten,
    "crlf": lambda root: rewrite(root, lambda text: text.replace(b"\n", b"\r\n")),
    "no-last-newline": lambda root: rewrite(root, bytes.rstrip),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_machine(tmp_path, layout):
    machine = machines.on_root_ports(tmp_path, 1, ram=32 * GIB)
    machine.arc(machine.switch(machine.root_port(0x57), 1)[0], trained=(4, 4))
    machine.integrated()
    expected = examine(machine)
    assert len(expected.alarms) == 2
    LAYOUTS[layout](tmp_path)
    report = examine(machine)
    assert (report["gpus"], report["findings"]) == (expected["gpus"], expected["findings"])


def test_only_the_drm_class_with_its_links_flattened(tmp_path):
    machine = machines.two_b70s(tmp_path / "whole")
    for number, card in enumerate(machine.cards):
        copy = tmp_path / f"copy/sys/class/drm/card{number}/device"
        shutil.copytree(card, copy, ignore=shutil.ignore_patterns("drm", "driver"))
    report = examine(tmp_path / "copy")
    assert [gpu["address"] for gpu in report["gpus"]] == machine.addresses()
    assert report.severities == {"host-ram-mirror": "warning"}


@pytest.mark.parametrize("target", ["{outside}", "../" * 30 + "{outside}", "meminfo", "../proc"])
def test_links_neither_leave_the_snapshot_nor_loop(tmp_path, target):
    outside = machines.Machine(tmp_path / "outside").root / "proc/meminfo"
    meminfo = machines.two_b70s(tmp_path / "root").root / "proc/meminfo"
    meminfo.unlink()
    meminfo.symlink_to(target.format(outside=outside))
    (tmp_path / "root/sys/devices/pci0000:00/0000:00:09.0").symlink_to(".")
    assert examine(tmp_path / "root")["host"]["ram_bytes"] is None


DAMAGES = {
    "missing": lambda path: None,
    "empty": lambda path: path.touch(),
    "binary": lambda path: path.write_bytes(bytes(range(255, -1, -1)) * 4),
    "huge": lambda path: (path.write_text("9" * 5000), os.truncate(path, 64 * GIB)),
    "fifo": os.mkfifo,
    "directory": os.mkdir,
    "device": lambda path: path.symlink_to("/dev/zero"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_files_are_unknown(tmp_path, damage):
    machine = machines.four_b60s(tmp_path)
    for path in files(tmp_path):
        if path.name not in ("vendor", "device"):
            path.unlink()
            DAMAGES[damage](path)
    report = examine(machine)
    assert report.alarms == {"host-ram-mirror": "warning"}
    for fact in ["the available host RAM", "the link, for every card", "the BAR, for every card"]:
        assert fact in report["unknown"]


def test_unreadable_files_are_unknown(tmp_path):
    machine = machines.two_b70s(tmp_path)
    for path in [tmp_path / "proc/meminfo", machine.cards[0] / "resource"]:
        path.chmod(0)
    no_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    command = [*no_override, FERRY] if os.getuid() == 0 else [FERRY]
    report = Report(doctor("--json", "--root", machine, command=command))
    assert report.alarms == {"host-ram-mirror": "warning"}
    assert {"the available host RAM", "the BAR, for 0000:1a:00.0"} <= set(report["unknown"])


def test_no_cut_makes_a_number_small(tmp_path):
    machine = machines.two_b70s(tmp_path)
    card = machine.cards[0]
    machine.write("sys/fs/cgroup/memory.max", f"{128 * GIB}\n")
    machine.write(card / "tile0/physical_vram_size_bytes", "0x800000000\n")
    machines.guc_firmware(machine, card, "70.65.0")
    paths = [
        *(tmp_path / "sys/kernel").rglob("guc_info"),
        *(path for bridge in card.parents[1:3] for path in bridge.glob("*_link_*")),
        *(card / name for name in ["device", "resource", "tile0/physical_vram_size_bytes"]),
        tmp_path / "proc/meminfo",
        tmp_path / "sys/fs/cgroup/memory.max",
    ]
    for length in reversed(
        range(len("".join((card / "resource").read_text().splitlines(True)[:3])))
    ):
        for path in paths:
            os.truncate(path, min(length, path.stat().st_size))
        assert examine(machine).alarms == {"host-ram-mirror": "warning"}, length


@pytest.mark.parametrize(("line_end", "severity"), [("\n", "error"), ("", "warning")])
def test_a_count_of_bytes_without_its_line_end_is_unknown(tmp_path, line_end, severity):
    machine = machines.two_b70s(tmp_path)
    machine.write("sys/fs/cgroup/memory.max", f"{32 * GIB}{line_end}")
    assert examine(machine).alarms == {"host-ram-mirror": severity}


def test_foreign_text_stays_text(tmp_path):
    machine = machines.troubled(tmp_path)
    hostile = '\x1b]0;x\x07"\\\x9b%n'
    machine.write("proc/cpuinfo", f"model name\t: {hostile}\n".encode() + b"\xff\n")
    machines.probed(machine, ze__failure=hostile, cuda__card=f"0000:99:00.0 0 0 {hostile}")
    env = {"PYTORCH_ALLOC_CONF": f"expandable_segments:True,{hostile}\udcff"}
    text = doctor("--root", machine, env=env).stdout
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert text.count('?]0;x?"\\??%n') == 5
    assert examine(machine, **env)["host"]["processor"] == '?]0;x?"\\??%n'


def test_seeded_damage(tmp_path):
    machine = machines.troubled(tmp_path / "root")
    run(BUILD / "tests/c/fuzz_machine", 100, env={"FUZZ_SNAPSHOT": str(machine)})


@pytest.mark.parametrize(
    "build",
    [
        machines.four_b60s,
        machines.desktop,
        machines.container_without_dri,
        machines.nvidia_server,
        machines.Machine,
        lambda root: (root / "sys/devices").mkdir(parents=True),
    ],
)
def test_a_saved_snapshot_gives_the_same_report(tmp_path, build):
    build(tmp_path / "root")
    report = Report(doctor("--json", "--root", tmp_path / "root", "--save", tmp_path / "a/b"))
    saved = examine(tmp_path / "a/b")
    assert {**saved, "versions": None} == {**report, "versions": None}


def test_a_saved_snapshot_keeps_the_findings_and_loses_the_names(tmp_path):
    machine = machines.troubled(tmp_path / "root")
    env = CURE | {"CUDA_VISIBLE_DEVICES": "GPU-5ec2e75e-0000", "USER": "alice"}
    doctor("--root", machine, "--save", tmp_path / "saved", env=env)
    assert len(examine(machine).severities) == 14
    assert examine(tmp_path / "saved").severities == examine(machine).severities
    for root in (machine, tmp_path / "saved"):
        assert examine(root).finding("kernel-without-p2p")["evidence"] == "Linux 6.17.0-40."

    def secrets_in(root):
        names = "\n".join(str(path.relative_to(root)) for path in entries(root)).encode()
        everything = b"".join([names, *(path.read_bytes() for path in files(root))])
        return [secret for secret in SECRETS if secret in everything]

    assert secrets_in(machine.root) == SECRETS
    assert secrets_in(tmp_path / "saved") == [] and links(tmp_path / "saved") == []
    assert "EnableDeferBacking=0\n" in (tmp_path / "saved/environment").read_text()


# The files that release 0.1.0 saved for some of the built machines, and what it found in them.
SAVED_BY_0_1_0 = json.loads((ROOT / "tests/snapshots_0_1_0.json").read_text())


@pytest.mark.parametrize("name", SAVED_BY_0_1_0)
def test_a_snapshot_that_0_1_0_wrote_gives_the_findings_of_0_1_0(tmp_path, name):
    saved = SAVED_BY_0_1_0[name]
    for path, content in saved["files"].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content.encode("latin-1"))
    report = examine(tmp_path)
    keys = ["id", "severity", "device", "certainty", "applies_to"]
    found = [" ".join(filter(None, map(finding.get, keys))) for finding in report["findings"]]
    assert (found, report["command"]) == (saved["findings"], saved["command"])


PROBES_OF_0_1_0 = """What `ferry doctor` learnt from drivers and from the system.
ze.version=compute-runtime build 39122
runtime_build=39122
plain.has_context=1
plain.device_bytes=402653184
plain.host_bytes=402604032
cured.has_context=1
cured.device_bytes=402653184
cured.host_bytes={}
denied_nodes=0
has_pidfd_getfd=1
shm_bytes=8589934592
shm_free_bytes=8589934592
end
"""


@pytest.mark.parametrize("host_bytes", [4096, 402604032], ids=["cured", "not cured"])
def test_a_snapshot_of_0_1_0_opens_whole_and_its_cure_is_not_taken_for_todays(tmp_path, host_bytes):
    """That release's cure also turned peer access off, which alone hides the mirror."""
    machine, was_cured = machines.two_b70s(tmp_path / "old"), host_bytes == 4096
    keys = "NEOReadDebugKeys=1\nEnableDeferBacking=0\nForceZeDeviceCanAccessPerReturnValue=0\n"
    machine.write("environment", keys)
    machine.write("ferry-probes", PROBES_OF_0_1_0.format(host_bytes))
    doctor("--root", machine, "--save", tmp_path / "again")
    for snapshot in (machine, tmp_path / "again"):
        report = examine(snapshot)
        assert report["mirror"] == {
            "without_cure": {"mirrored": True, "device_bytes": 402653184, "host_bytes": 402604032},
            "with_cure": {
                "mirrored": not was_cured,
                "device_bytes": 402653184,
                "host_bytes": host_bytes,
            },
        }
        assert report["versions"]["intel_runtime"].endswith(".39122")
        assert list(report.alarms) == ["host-ram-mirror"]
        assert ("--isolate" in report["command"]) != was_cured
        assert ("EnableDeferBacking=0 alone" in str(report["unknown"])) == was_cured
        assert ("peer access" in report.finding("host-ram-mirror")["evidence"]) == was_cured
        assert ("(in a trial that may" in doctor("--root", snapshot).stdout) == was_cured


def test_saving_overwrites_nothing(tmp_path):
    (tmp_path / ".notes").write_text("mine")
    assert "not empty" in doctor("--save", tmp_path, status=2).stderr
    assert "cannot make" in doctor("--save", tmp_path / ".notes", status=2).stderr
    doctor("--root", tmp_path / "absent", "--save", tmp_path / "new", status=2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(".notes", "mine")]
