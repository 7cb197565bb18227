"""Each of the doctor's checks, on machines that have the fault and on ones that nearly do."""

import machines
import pytest
from doctor import CURE, PEER_KEY, examine
from machines import A770, B60, B70, GIB, MIB, Machine, probed

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
KEYS = {"NEOReadDebugKeys": "1"}
MIRROR = {"host-ram-mirror": "warning"}
RACE = {"peer-copy-race": "warning"}


@pytest.fixture
def pair(tmp_path):
    """Two B70s that, with the cure, give no finding."""
    return machines.behind_one_switch(tmp_path, 2)


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    return machines.desktop(tmp_path_factory.mktemp("desktop"), cards=3, bar=16 * GIB)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (KEYS | {"EnableDeferBacking": "0"}, {}),
        (KEYS | {"NEO_EnableDeferBacking": "0"}, {}),
        (KEYS | PEER_KEY, RACE),
        (CURE | {"NEO_ForceZeDeviceCanAccessPerReturnValue": "0"}, RACE),
        (CURE | {"ForceZeDeviceCanAccessPerReturnValue": "1"}, {}),
        (KEYS | PEER_KEY | {"EnableDeferBacking": "1"}, RACE),
        (PEER_KEY, MIRROR | RACE),
        ({"NEO_EnableRecoverablePageFaults": "0"}, MIRROR | {"debug-keys-ignored": "warning"}),
        (KEYS, MIRROR),
        (KEYS | {"EnableDeferBacking": "1"}, MIRROR),
        ({"EnableDeferBacking": "0"}, MIRROR | {"debug-keys-ignored": "warning"}),
        (CURE | {"NEOReadDebugKeys": "0"}, MIRROR | {"debug-keys-ignored": "warning"}),
    ],
)
def test_what_counts_as_the_cure(pair, env, expected):
    report = examine(pair, **env)
    assert report.severities == expected
    launcher_is_opposed = env.get("NEOReadDebugKeys") == "0" or env.get("EnableDeferBacking") == "1"
    assert ("--isolate" in report["command"]) == (launcher_is_opposed and expected != RACE)
    advice = " ".join(finding["fix"] for finding in report["findings"])
    assert "ForceZeDeviceCanAccessPerReturnValue=0" not in advice


@pytest.mark.parametrize(
    ("env", "cards"),
    [
        ({"ZE_AFFINITY_MASK": ""}, [0, 1, 2]),
        ({"ZE_AFFINITY_MASK": "0"}, [0]),
        ({"ZE_AFFINITY_MASK": "2,0,2,9"}, [0, 2]),
        ({"ZE_AFFINITY_MASK": "2,3"}, [2]),
        ({"ZE_AFFINITY_MASK": "0,1", "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}, [0]),
        ({"ZE_AFFINITY_MASK": "0", "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}, []),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, [1]),
        ({"ONEAPI_DEVICE_SELECTOR": "opencl:0;level_zero:1,2"}, [1, 2]),
        ({"ONEAPI_DEVICE_SELECTOR": "*:gpu"}, [0, 1, 2]),
        ({"ONEAPI_DEVICE_SELECTOR": "!level_zero:1"}, [0, 2]),
        ({"ONEAPI_DEVICE_SELECTOR": "opencl:*"}, []),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1", "ZE_AFFINITY_MASK": "1,2"}, [2]),
    ],
)
def test_masks(desktop, env, cards):
    report = examine(desktop, **env)
    visible = [gpu["address"] for gpu in report["gpus"] if gpu["visible"]]
    assert visible == [desktop.addresses()[card] for card in cards]
    assert ("host-ram-mirror" in report.alarms) == (len(cards) >= 2)
    assert ("xccl-one-card-mask" in report.severities) == (len(cards) == 1)
    assert ("mask-hides-all-cards" in report.alarms) == (not cards)


@pytest.mark.parametrize(
    ("cgroup", "file", "limit", "severity"),
    [
        ("0::/a/b", "a/memory.max", 32 * GIB, "error"),
        ("0::/", "memory.max", 32 * GIB, "error"),
        ("0::/a", "a/memory.max", "max", "warning"),
        ("0::/a", "other/memory.max", 32 * GIB, "warning"),
        ("4:memory:/hidden", "memory/memory.limit_in_bytes", 32 * GIB, "error"),
        ("4:memory:/", "memory/memory.limit_in_bytes", 9223372036854771712, "warning"),
    ],
)
def test_the_mirror_counts_against_a_cgroups_limit(pair, cgroup, file, limit, severity):
    pair.write("proc/self/cgroup", f"{cgroup}\n")
    pair.write(f"sys/fs/cgroup/{file}", f"{limit}\n")
    assert examine(pair).severities == {"host-ram-mirror": severity}


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (35563, {"host-ram-mirror": "info"}),
        (37020, {"host-ram-mirror": "info", "multi-card-context": "warning"}),
        (38646, MIRROR | {"multi-card-context": "warning"}),
        (39122, MIRROR),
        (39758, MIRROR),
    ],
)
def test_runtime_versions(pair, build, expected):
    folder = "usr/lib/x86_64-linux-gnu"
    pair.link(f"{folder}/libze_intel_gpu.so.1", f"{folder}/libze_intel_gpu.so.1.15.{build}")
    report = examine(pair)
    assert report.severities == expected
    assert report["versions"]["intel_runtime"].endswith(f".{build}")


def test_a_measurement_overrides_the_version(pair):
    trial = {"plain__has_context": 1, "plain__device_bytes": GIB}
    assert examine(probed(pair, runtime_build=38646, plain__host_bytes=0, **trial)).alarms == {}
    probed(pair, runtime_build=37020, plain__host_bytes=GIB, **trial)
    assert examine(pair).alarms == MIRROR


def test_older_cards_are_not_suspected_of_the_mirror(tmp_path):
    assert examine(machines.on_root_ports(tmp_path, 2, A770)).alarms == {}


@pytest.mark.parametrize(
    ("gpu_active", "gtt", "vram", "is_found"),
    [
        (12, 12, 12, True),
        (12, None, None, True),
        (None, 12, 12, True),
        (0, 12, 12, False),
        (None, 30, 30, False),  # more than is missing from MemAvailable
        (3, 3, 30, False),  # pinned memory
    ],
)
def test_a_mirror_that_is_in_use(pair, gpu_active, gtt, vram, is_found):
    if gpu_active is not None:
        pair.write("proc/vmstat", f"nr_free_pages 1\nnr_gpu_active {gpu_active * GIB // 4096}\n")
    for pid in [10, 11] if gtt else []:  # one client, inherited
        machines.drm_client(pair, pid, pair.cards[0], vram * GIB, gtt * GIB)
    expected = {"host-ram-mirror-in-use": "warning"} if is_found else {}
    assert examine(pair, **CURE).severities == expected


@pytest.mark.parametrize(("ram", "expected"), [(16, {"low-host-ram": "warning"}), (31, {})])
def test_very_little_ram(tmp_path, ram, expected):
    assert examine(machines.on_root_ports(tmp_path, 1, B70, ram=ram * GIB)).severities == expected


@pytest.mark.parametrize(
    ("model", "driver", "bar", "severity"),
    [(B70, "xe", 16 * GIB, "warning"), (A770, "i915", 256 * MIB, "warning")],
)
def test_small_bars_that_may_not_hide_the_card(tmp_path, model, driver, bar, severity):
    machine = Machine(tmp_path)
    card = machine.arc(machine.root_port(), model, bar, driver)
    assert examine(machine).severities == {f"small-bar {card.name}": severity}


@pytest.mark.parametrize(
    ("model", "slot", "trained", "is_slow"),
    [
        (B60, (5, 16), None, False),
        (B70, (4, 16), None, False),
        (B70, (5, 16), (4, 16), False),
        (B70, (3, 16), None, False),
        (B70, (5, 8), None, False),
        (B70, (5, 16), (5, 8), False),
        (B70, (5, 16), (4, 8), True),
        (B60, (5, 16), (5, 4), True),
        (B60, (5, 16), (3, 8), True),
        (B60, (5, 16), (1, 1), True),
        (B70, (4, 4), None, True),
        (B70, (2, 16), None, True),
        ("nvidia", (5, 16), (1, 16), False),
        ("nvidia", (5, 16), (1, 4), True),
        ("nvidia", (2, 16), (1, 16), True),
    ],
)
def test_links(tmp_path, model, slot, trained, is_slow):
    machine = Machine(tmp_path)
    port = machine.root_port(best=slot)
    if model == "nvidia":
        card = machine.nvidia(port, trained=trained)
    else:
        card = machine.arc(port, model, trained=trained)
    assert examine(machine).severities == ({f"slow-link {card.name}": "warning"} if is_slow else {})


def test_a_switchs_narrow_uplink_slows_the_cards_below_it(tmp_path):
    machine = Machine(tmp_path)
    card = machine.arc(machine.switch(machine.root_port(best=(4, 4)), 1)[0])
    report = examine(machine)
    assert report.severities == {f"slow-link {card.name}": "warning"}
    assert "0000:01:00.0 runs at Gen4 x4" in report.finding("slow-link")["evidence"]


def test_a_guest_sees_no_real_link(tmp_path):
    machine = Machine(tmp_path)
    machine.write("proc/cpuinfo", "flags\t\t: fpu hypervisor avx2\n")
    for slot, vendor in [(1, 0x1B36), (2, machines.INTEL)]:
        port = machine.bridge(
            machine.root_bus(0) / f"0000:00:0{slot}.0", vendor, 12, (1, 1), (4, 32)
        )
        card = machine.device(machine.below(port), machines.INTEL, B70, 0x030000, "xe")
        machine.set_link(card, (1, 1))
    report = examine(machine, **CURE)
    assert report.severities == {"virtual-machine": "info", "cross-root-port": "info"}
    assert "the link, for every card" in report["unknown"]


def test_a_desktop_processor_refuses_peers(desktop):
    finding = examine(desktop).finding("cross-root-port")
    assert finding["certainty"] == "likely" and "8086:4c43" in finding["evidence"]


def test_acs(pair):
    inner, port = pair.cards[0].parent, pair.cards[1].parents[2]
    root_port = pair.cards[0].parents[4]
    pair.write(root_port / "config", machines.config_space(0x1D))
    pair.write(port / "config", machines.config_space(0x1D)[:64])
    report = examine(pair, **CURE)
    assert report.severities == {} and any("ACS" in line for line in report["unknown"])
    pair.write(port / "config", machines.config_space(0x11))
    assert examine(pair, **CURE).severities == {}
    for bridge in (inner, port):
        pair.write(bridge / "config", machines.config_space(0x1D))
    evidence = examine(pair, **CURE).finding("acs-redirect")["evidence"]
    assert evidence.endswith(f" {inner.name};{port.name}")


@pytest.mark.parametrize(
    ("file", "content", "name"),
    [
        ("{card}/iommu_group/type", "DMA-FQ\n", "iommu-translation"),
        ("{card}/iommu_group/type", "identity\n", None),
        ("proc/sys/kernel/osrelease", "6.18.2\n", "kernel-without-p2p"),
        ("proc/mounts", "shm /dev/shm tmpfs rw,size=65536k 0 0\n", "small-dev-shm"),
        ("proc/mounts", "shm /dev/shm tmpfs rw,size=8388608k 0 0\n", None),
        ("ferry-probes", f"\nshm_bytes={GIB}\nshm_free_bytes=4096\nend\n", "small-dev-shm"),
    ],
)
def test_notes_from_one_file(pair, file, content, name):
    pair.write(file.format(card=pair.cards[1]), content)
    assert examine(pair, **CURE).severities == ({name: "info"} if name else {})


def test_guc_firmware(pair):
    machines.guc_firmware(pair, pair.cards[0], "70.58.0")
    machines.guc_firmware(pair, pair.cards[1], "70.65.0")
    assert examine(pair, **CURE).severities == {f"old-guc-firmware {pair.cards[0].name}": "warning"}


@pytest.mark.parametrize(
    ("model", "oneccl", "env", "name"),
    [
        (B60, 2022_001_001, {}, "xccl-all-reduce-hang"),
        (B60, 2022_001_001, {"CCL_ALLREDUCE": "ring"}, None),
        (B60, 2022_001_002, {}, None),
        (B70, 2022_000_000, {}, None),
        (B70, 2021_015_006, {}, "xccl-wrong-results"),
        (B70, 2021_017_002, {}, "xccl-ipc-cache"),
        (B70, 2021_017_002, {"CCL_ZE_CACHE_OPEN_IPC_HANDLES": "0"}, None),
        (B70, "", {"CCL_ROOT": "/opt/intel/oneapi/ccl/2021.17"}, "xccl-ipc-cache"),
        (B70, "", {"CCL_TOPO_P2P_ACCESS": "0"}, "xccl-through-host"),
        (B70, "", {"CCL_ALLREDUCE": "direct"}, "xccl-through-host"),
        (B70, "", {"ZE_AFFINITY_MASK": "1", "CCL_TOPO_P2P_ACCESS": "1"}, None),
    ],
)
def test_notes_for_xccl(tmp_path, model, oneccl, env, name):
    machine = probed(machines.on_root_ports(tmp_path, 2, model), oneccl_version=oneccl)
    findings = examine(machine, **env)["findings"]
    assert [f["id"] for f in findings if f["applies_to"] == "xccl"] == ([name] if name else [])


@pytest.mark.parametrize(
    ("options", "is_on"),
    [
        ("max_split_size_mb:64, expandable_segments : True", True),
        ("expandable_segments:False", False),
        ("expandable_segments:True,expandable_segments:False", False),
        ("pinned_use_background_threads:True", False),
    ],
)
def test_the_allocators_options(desktop, options, is_on):
    assert ("expandable-segments" in examine(desktop, PYTORCH_ALLOC_CONF=options).alarms) == is_on


def test_what_a_container_lacks_for_xccl(pair):
    pair.give_nodes(*pair.cards)
    (pair.root / "dev/dri/by-path").rename(pair.root / "elsewhere")
    probed(pair, has_pidfd_getfd=0)
    assert examine(pair, **CURE).severities == {}
    pair.write("proc/1/cgroup", "0::/kubepods/pod1\n")
    evidence = examine(pair, **CURE).finding("xccl-container")["evidence"]
    assert evidence == "Missing: pidfd_getfd and /dev/dri/by-path."


def test_a_container_that_was_given_one_card(pair):
    pair.give_nodes(pair.cards[1])
    assert examine(pair).severities == {f"no-render-node {pair.cards[0].name}": "info"}


@pytest.mark.parametrize(("driver", "severity"), [(None, "warning"), ("vfio-pci", "info")])
def test_a_card_without_its_kernel_driver(tmp_path, driver, severity):
    machine = machines.on_root_ports(tmp_path, 1)
    card = machine.arc(machine.root_port(0x57), driver=driver)
    assert examine(machine).severities == {f"no-kernel-driver {card.name}": severity}


def test_what_the_drivers_answered(pair):
    def alarms(**answers):
        return examine(probed(pair, **answers), **CURE).alarms

    assert alarms(ze__failure="no loader") == {"level-zero-failure": "warning"}
    assert alarms(ze__failure="no GPU", denied_nodes=2) == {"render-node-denied": "error"}
    first, second = pair.addresses()
    assert alarms(ze__card=f"{first} 0 0 B70") == {f"card-not-listed {second}": "warning"}
    assert alarms(cuda__failure="no driver") == {}
    pair.nvidia(pair.root_port(0x57))
    assert alarms(cuda__failure="no driver") == {"cuda-failure": "warning"}
