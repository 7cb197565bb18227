"""The software Level Zero driver's guards and faults fire, so that a green suite on it counts."""

import signal

import pytest
from level_zero import VIOLATION, real_driver, software_driver
from programs import BUILD, run

pytestmark = pytest.mark.cpu
PROBE = BUILD / "tests/ze/probe"


def probe(scenario, status=0, **more):
    return run(PROBE, scenario, env=software_driver(**more), status=status, timeout=60)


def cards_in(output):
    return [dict(word.split("=") for word in line.split()) for line in output.splitlines()]


def cards(**more):
    return cards_in(probe("cards", **more).stdout)


VIOLATIONS = {
    "ipc_memory": "an IPC call",
    "ipc_events": "an IPC call",
    "address_range": "zeMemGetAddressRange",
    "peer_query": "zeDeviceCanAccessPeer",
    "peer_properties": "zeDeviceGetP2PProperties",
    "peer_residency": "resident on another card",
    "peer_copy": "another card's memory",
    "unregistered": "unregistered host pointer",
    "past_allocation": "outside an allocation",
    "past_import": "outside an allocation",
    "past_mapping": "outside an allocation",
    "overlapping_copy": "source and target overlap",
    "free_in_use": "device allocation given back while queued work uses it",
    "release_in_use": "import given back while queued work uses it",
    "unmap_in_use": "mapping given back while queued work uses it",
    "destroy_mapped_block": "physical block destroyed while it is mapped",
    "destroy_busy_list": "command list destroyed with work queued",
    "destroy_busy_event": "event destroyed while queued work uses it",
    "destroy_pool_first": "event pool destroyed before",
    "destroy_default_context": "default context was destroyed",
    "use_destroyed_list": "command list used after it was destroyed",
    "reset_in_flight": "event reset while it is in flight",
    "reuse_in_flight": "event reused while it is in flight",
    "reuse_without_reset": "event reused without a reset",
    "two_threads": "two threads are inside one command list",
    "wrong_stype": "wrong stype",
    "leak": "leaked at exit: context (1), device allocation (1), import (1)",
    "no_indirect_access": "without indirect access to host and device memory",
    "short_argument": "ferry_collective takes an argument of",
    "launch_on_copy_engine": "a kernel is launched on the copy engine",
    "kernel_on_import": "outside an allocation",
    "free_under_kernel": "host allocation given back while queued work uses it",
    "destroy_busy_kernel": "kernel destroyed while queued work uses it",
    "mailbox_on_second_card": "serves only the first card of its context",
    "close_exported_descriptor": "the descriptor of an export was closed",
    "unmap_before_free": "unmapped before it was freed",
    "run_open_list": "not closed",
    "replay_destroyed_kernel": "kernel used after it was destroyed",
    "reset_busy_list": "command list reset with work queued",
}
ALLOWANCES = {
    "peer": ["peer_query", "peer_properties", "peer_residency"],
    "unregistered": ["unregistered"],
    "leaks": ["leak"],
    "address-range": ["address_range"],
}


@pytest.mark.parametrize("misuse", VIOLATIONS)
def test_a_violation_ends_the_process(misuse):
    said = probe(misuse, status=VIOLATION).stderr
    assert said.startswith("softze: ") and VIOLATIONS[misuse] in said


@pytest.mark.parametrize("allowance", ALLOWANCES)
def test_an_allowance_relaxes_only_its_own_rule(allowance):
    others = ",".join(ALLOWANCES.keys() - {allowance})
    for misuse in ALLOWANCES[allowance]:
        probe(misuse, SOFTZE_ALLOW=allowance)
        probe(misuse, SOFTZE_ALLOW=others, status=VIOLATION)


def test_the_validation_layer_is_on():
    probe("a_null_pointer_is_refused")
    probe("a_null_pointer_is_refused", status=-signal.SIGSEGV, ZE_ENABLE_VALIDATION_LAYER=0)


def test_the_cpu_cannot_touch_device_memory():
    probe("touch_device_memory", status=-signal.SIGSEGV)


@pytest.mark.parametrize(
    "behaviour",
    [
        "engines_are_asynchronous",
        "small_copies_block",
        "only_a_real_barrier_ends_small_copies_on_the_cpu",
        "loss_drops_queued_work",
        "a_hang_is_hidden_from_polls",
        "a_stall_is_silent",
        "a_shortage_hits_one_call",
        "imports_can_be_refused",
        "an_early_event_precedes_the_tail",
        "checked_sums_are_right",
        "fenced_sums_are_right",
        "a_spin_holds_up_only_the_compute_engine",
        "loss_stops_a_kernel",
        "a_trap_loses_the_card",
        "bad_modules_and_arguments_are_refused",
        "processes_sum_through_a_dma_buf",
        "processes_sum_through_a_mapping",
        "the_driver_closes_descriptors",
        "mailboxes_can_be_refused_or_private",
        "a_regular_list_runs_until_it_is_reset",
        "a_graph_keeps_all_but_a_wait_on_memory",
        "a_fork_must_be_joined",
    ],
)
def test_behaviour(behaviour):
    probe(behaviour)


def test_a_running_kernel_is_queued_work_at_exit():
    said = probe("exit_under_kernel", status=VIOLATION, SOFTZE_CHECK_EXIT=1).stderr
    assert "exit with work queued" in said


def test_a_moved_page_harms_only_a_mapping_with_page_faults_on():
    moving = {"SOFTZE_FAULT": "page-moved"}
    probe("a_moved_page_loses_the_card", SOFTZE_PAGE_FAULTS=1, **moving)
    probe("processes_sum_through_a_mapping", **moving)
    probe("processes_sum_through_a_dma_buf", SOFTZE_PAGE_FAULTS=1, **moving)


@pytest.mark.parametrize(
    ("fault", "effect"),
    [
        ("late-loads", "a_fenced_sum_goes_wrong"),
        ("reordered-stores", "a_fenced_sum_goes_wrong"),
        ("torn-stores", "a_unit_is_torn"),
        ("torn-words", "a_word_is_torn"),
    ],
)
def test_a_fault_of_kernels_shows_but_two_protocols_withstand_it(fault, effect):
    assert f"injected {fault}" in probe(effect, SOFTZE_FAULT=fault).stderr
    probe("checked_sums_are_right", SOFTZE_FAULT=fault)
    probe("stepped_sums_are_right", SOFTZE_FAULT=fault)


def test_a_fence_makes_torn_stores_whole():
    probe("fenced_sums_are_right", SOFTZE_FAULT="torn-stores")


def test_stale_loads_hide_the_abort_word():
    assert float(probe("print_seconds_to_abort", SOFTZE_FAULT="stale-loads").stdout) > 1


def test_slow_stores_take_their_time():
    assert float(probe("print_seconds_to_sum", SOFTZE_FAULT="slow-stores").stdout) > 0.2


UP = {"host-up", "import-up", "spanning-up", "small-up"}
DOWN = {"host-down", "import-down", "spanning-down", "small-down"}
BROKEN_COPIES = {
    "": set(),
    "wrong-bytes": UP | DOWN,
    "wrong-bytes:up": UP,
    "wrong-bytes:import:down": {"import-down"},
    "wrong-bytes:engine": (UP | DOWN) - {"small-up", "small-down"},
    "wrong-bytes@2": set(),
    "stale-bytes": UP | DOWN,
    "dropped-bytes:host": (UP | DOWN) - {"import-up", "import-down"},
    "dropped-offset": {"import-up", "import-down"},
    "torn-segments": {"spanning-up", "spanning-down"},
}


@pytest.mark.parametrize("fault", BROKEN_COPIES)
def test_a_data_fault_breaks_just_its_copies(fault):
    done = probe("print_broken_copies", PROBE_FAULT=fault)
    assert set(done.stdout.split()) == BROKEN_COPIES[fault]
    assert ("softze: injected " in done.stderr) == bool(BROKEN_COPIES[fault])


def test_a_misspelt_fault_is_refused():
    assert "is no fault" in probe("cards", status=VIOLATION, SOFTZE_FAULT="wrong-byte").stderr


PCI_ORDER = {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": 1}
INTEGRATED = {"SOFTZE_INTEGRATED": 1}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "0/54:00 0/36:00 0/18:00"),
        (PCI_ORDER, "0/18:00 0/36:00 0/54:00"),
        (PCI_ORDER | {"ZE_AFFINITY_MASK": "2,7,1.0,0"}, "0/18:00 0/54:00"),
        ({"ZE_AFFINITY_MASK": 3}, ""),
        (INTEGRATED, "0/54:00 0/36:00 0/18:00 1/00:02"),
        (INTEGRATED | {"ZE_AFFINITY_MASK": 3}, "0/00:02"),
        (INTEGRATED | PCI_ORDER | {"ZE_AFFINITY_MASK": "0,1"}, "0/18:00 1/00:02"),
    ],
)
def test_the_order_of_cards(env, expected):
    found = cards(cards=3, **env)
    assert [f"{card['driver']}/{card['pci']}" for card in found] == expected.split()
    assert len({card["uuid"] for card in found}) == len(found)


def test_features_can_be_taken_away():
    whole = {"groups": "2", "import": "1", "context": "1"}
    assert whole.items() <= cards()[0].items()
    first, second = cards(SOFTZE_FAULT="no-import,no-default-context,no-copy-engine,same-uuid")
    assert {"groups": "1", "import": "0", "context": "0"}.items() <= first.items()
    assert first["uuid"] == second["uuid"]


def test_intels_driver_poses_as_the_same_cards():
    command, env = real_driver(PROBE, "cards")
    real = cards_in(run(*command, env=env).stdout)
    traits = ["driver", "model", "groups", "import", "context"]
    assert [[card[t] for t in traits] for card in real] == [
        [card[t] for t in traits] for card in cards()
    ]


def test_intels_driver_maps_memory_only_with_the_shim():
    command, env = real_driver(PROBE, "copies_across_blocks")
    assert "zeVirtualMemMap" in run(*command, env=env, status=1).stderr
    command, env = real_driver(PROBE, "copies_across_blocks", residency=True)
    run(*command, env=env)


@pytest.mark.parametrize(
    ("env", "copies"),
    [
        ({"SOFTZE_MIRROR": 0, "SOFTZE_ALLOW": "peer"}, 0),
        ({}, 1),
        ({"EnableDeferBacking": 0}, 1),
        ({"NEOReadDebugKeys": 1, "EnableDeferBacking": 0}, 0),
        ({"NEOReadDebugKeys": 1, "ForceZeDeviceCanAccessPerReturnValue": 0}, 0),
    ],
)
def test_the_mirror_in_host_memory(env, copies):
    assert int(probe("print_mirror", **{"SOFTZE_MIRROR": 1} | env).stdout) == copies
