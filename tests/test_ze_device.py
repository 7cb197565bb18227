"""How a Level Zero device chooses its route, and how it handles a driver's faults."""

import itertools

import machines
import pytest
from level_zero import real_driver, software_driver
from matrix import thorough
from programs import FERRY, SUITE, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
DATA_FAULTS = ["wrong-bytes", "stale-bytes", "dropped-bytes", "early-event"]
MOVING_PAGES = {"SOFTZE_PAGE_FAULTS": "1", "SOFTZE_FAULT": "page-moved"}
KEYS = {"NEOReadDebugKeys": "1"}


def exchange(first=None, later=None, framework=False, launcher=(), **env):
    """Two ranks exchange data and check it; faults hit rank 1. Gives their outcomes, and stderr."""
    env = {"FERRY_TIMEOUT": "30", "FERRY_SLOT_BYTES": "1M", "SOFTZE_ALLOW": "unregistered"} | env
    env |= {name: f for name, f in [("FIRST_FAULT", first), ("LATER_FAULT", later)] if f}
    case = "faults_under_a_framework" if framework else "faults_alone"
    done = run(*launcher, SUITE, case, "cpu", 2, env=software_driver(**env), timeout=100)
    return [line[2:] for line in sorted(done.stdout.splitlines())], done.stderr


def ferrys_lines(stderr):
    """Whether the software driver's kernels are found slow, in either way, is up to chance."""
    timed = ("so eager calls stay host-ordered", "so large calls in graphs will be slow")
    lines = [line for line in stderr.splitlines() if line.startswith("ferry:")]
    return [line for line in lines if not line.endswith(timed)]


@pytest.mark.parametrize("framework", [False, True])
@pytest.mark.parametrize(
    "machine",
    [
        {},
        {"cards": 1},
        {"cards": 4, "ZE_AFFINITY_MASK": "3"},
        {"SOFTZE_INTEGRATED": "1"},
        {"SOFTZE_FAULT": "no-default-context"},
        {"SOFTZE_FAULT": "no-copy-engine"},
        {"ZE_ENABLE_LOADER_INTERCEPT": "1", "ZE_ENABLE_LOADER_DRIVER_DDI_PATH": "0"},
    ],
    ids=str,
)
def test_a_sound_card_is_imported_in_silence(machine, framework):
    outcomes, stderr = exchange(framework=framework, **machine)
    assert outcomes == ["ok import"] * 2
    assert not ferrys_lines(stderr)


@pytest.mark.parametrize("route", ["import", "bounce", "caller"])
def test_the_setting_forces_a_route(route):
    outcomes, stderr = exchange(framework=True, FERRY_ROUTE=route)
    assert outcomes == [f"ok {route}"] * 2
    assert not ferrys_lines(stderr)


@pytest.mark.parametrize(
    ("env", "framework"),
    [
        ({}, False),
        ({}, True),
        ({"NEO_EnableRecoverablePageFaults": "0"}, False),
        (KEYS | {"SOFTZE_PAGE_FAULTS": "0", "EnableRecoverablePageFaults": "1"}, False),
    ],
    ids=["alone", "framework", "key is not read", "forced on"],
)
def test_page_faults_lead_to_the_bounce_route(env, framework):
    outcomes, stderr = exchange(framework=framework, **MOVING_PAGES | env)
    assert outcomes == ["ok bounce"] * 2
    lines = ferrys_lines(stderr)
    assert len(lines) == 2 and all(line.endswith("using the bounce route") for line in lines)
    assert all("NEOReadDebugKeys=1 NEO_EnableRecoverablePageFaults=0" in line for line in lines)


def test_explain_knows_that_line(tmp_path):
    (tmp_path / "log").write_text(exchange(**MOVING_PAGES)[1])
    assert "ferry-page-faults" in run(FERRY, "doctor", "--explain", tmp_path / "log").stdout


@pytest.mark.parametrize(("options", "route"), [([], "import"), (["--no-cure"], "bounce")])
def test_the_launcher_turns_page_faults_off_for_one_card(options, route, tmp_path):
    launcher = [FERRY, "run", "--root", machines.on_root_ports(tmp_path, 1), *options]
    assert exchange(launcher=launcher, cards=1, **MOVING_PAGES)[0] == [f"ok {route}"] * 2


@pytest.mark.parametrize("route", ["import", "bounce"])
def test_the_setting_forces_a_route_in_spite_of_page_faults(route):
    outcomes, stderr = exchange(SOFTZE_PAGE_FAULTS="1", FERRY_ROUTE=route)
    assert outcomes == [f"ok {route}"] * 2 and not ferrys_lines(stderr)


def test_a_page_that_moves_then_loses_the_card():
    outcomes, _ = exchange(later="page-moved", SOFTZE_PAGE_FAULTS="1", FERRY_ROUTE="import")
    assert all("DEVICE_LOST" in outcome for outcome in outcomes)


def test_with_page_faults_import_is_no_fallback():
    assert exchange("wrong-bytes:host", framework=True, **MOVING_PAGES)[0] == [
        "ok bounce",
        "ok caller",
    ]
    refusal = exchange("wrong-bytes:host", **MOVING_PAGES)[0][1]
    assert "cannot be used: recoverable page faults are on" in refusal
    assert "; bounce failed" in refusal


@pytest.mark.parametrize("framework", [False, True])
@pytest.mark.parametrize(
    "fault",
    ["no-import", "import-refused", "dropped-offset"]
    + [f"{name}:import:{way}" for name in DATA_FAULTS for way in ("up", "down")]
    + ["stale-bytes:import:engine", "wrong-bytes:import:engine"],
)
def test_a_failed_import_leads_to_the_bounce_route(fault, framework):
    outcomes, stderr = exchange(fault, framework=framework)
    assert outcomes == ["ok import", "ok bounce"]
    line, *others = ferrys_lines(stderr)
    assert not others
    assert "Arc" in line and "import failed (" in line and line.endswith("using the bounce route")


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize("fault", DATA_FAULTS)
def test_a_failed_bounce_leads_to_the_callers_route(fault, way):
    outcomes, stderr = exchange(f"no-import,{fault}:host:{way}", framework=True)
    assert outcomes == ["ok import", "ok caller"]
    (line,) = ferrys_lines(stderr)
    assert "its data is wrong" in line and line.endswith("using the caller route")


@pytest.mark.parametrize("framework", [False, True])
@pytest.mark.parametrize("fault", DATA_FAULTS)
def test_a_card_with_no_sound_route_is_refused(fault, framework):
    outcomes, _ = exchange(fault, framework=framework)
    assert outcomes[0].startswith("error rank 1 ")
    assert "cannot be used: import failed" in outcomes[1] and "; bounce failed" in outcomes[1]
    assert ("; caller failed" in outcomes[1]) == framework


@pytest.mark.parametrize(
    ("route", "fault"), [("import", "import-refused"), ("bounce", "wrong-bytes:host")]
)
def test_a_forced_route_is_checked_too(route, fault):
    outcomes, _ = exchange(fault, framework=True, FERRY_ROUTE=route)
    assert f"cannot be used: {route} failed" in outcomes[1]


@pytest.mark.parametrize(("fault", "route"), [(None, "import"), ("torn-segments:import", "bounce")])
def test_memory_that_spans_physical_blocks(fault, route):
    env = {"EXPANDABLE_SEGMENTS": "1", "SOFTZE_ALLOW": "unregistered,leaks"}
    outcomes, _ = exchange(fault, framework=True, **env)
    assert outcomes == ["ok import", f"ok {route}"]


def test_an_arena_that_cannot_be_imported_is_bounced():
    outcomes, stderr = exchange(later="import-refused", framework=True)
    assert outcomes == ["ok import"] * 2
    (line,) = ferrys_lines(stderr)
    assert "zexDriverImportExternalPointer gave" in line and "bounce" in line


def test_it_is_not_bounced_through_an_unchecked_buffer():
    outcomes, _ = exchange(later="import-refused,wrong-bytes:host", framework=True)
    assert all("on rank 1" in outcome and "bounce failed" in outcome for outcome in outcomes)


def test_cards_that_cannot_be_told_apart_are_not_guessed_at():
    outcomes, stderr = exchange(framework=True, SOFTZE_FAULT="same-uuid")
    assert outcomes == ["ok caller", "ok import"]  # rank 1 goes by its PCI address
    assert "2 of the 2 visible cards have the UUID" in stderr


@pytest.mark.parametrize("route", ["import", "bounce"])
@pytest.mark.parametrize(
    ("fault", "words"), [("lost", "DEVICE_LOST"), ("out-of-resources", "ZE_RESULT_ERROR_OUT_OF")]
)
def test_a_fault_at_work_reaches_every_rank(fault, words, route):
    """The fault can also hit the case's own copies, and the case then aborts the communicator."""
    through_ferry = 0
    for call in (1, 2, 3, 4, 5, 6, 8, 11, 15, 20, 27, 36):
        outcomes, stderr = exchange(later=f"{fault}@{call}", FERRY_ROUTE=route)
        assert "injected" in stderr
        if fault == "out-of-resources" and outcomes == [f"ok {route}"] * 2:
            continue  # it hit the recording of an event, which is tried again
        assert words in outcomes[1], outcomes
        assert outcomes[0] == outcomes[1] or "rank 1 aborted" in outcomes[0], outcomes
        through_ferry += "on rank 1" in outcomes[0]
    assert through_ferry >= 2


@pytest.mark.parametrize("route", ["import", "bounce"])
@pytest.mark.parametrize("command", [2, 9])
def test_a_hung_card_is_noticed_though_its_events_say_nothing(command, route):
    outcomes, _ = exchange(later=f"hung@{command}", FERRY_ROUTE=route, CARD_IS_STUCK="1")
    assert all("on rank 1" in outcome and "DEVICE_LOST" in outcome for outcome in outcomes)


@pytest.mark.parametrize("fault", ["lost", *thorough("out-of-resources")])
def test_a_fault_while_opening_ends_in_a_route_or_an_error(fault):
    seen = set()
    for call in itertools.chain(range(1, 14), range(14, 400, 43)):
        outcomes, stderr = exchange(f"{fault}@{call}")
        assert "injected" in stderr
        assert outcomes[1].startswith("ok") or "ZE_RESULT_ERROR" in outcomes[1], outcomes
        assert outcomes[0].startswith("ok") == outcomes[1].startswith("ok"), outcomes
        seen.add(outcomes[1].split()[0 if outcomes[1].startswith("error") else 1])
    assert seen == ({"error"} if fault == "lost" else {"error", "bounce"})


def test_a_card_that_stalls_while_opening_is_given_up():
    outcomes, _ = exchange("stall@40", FERRY_TIMEOUT="1", CARD_IS_STUCK="1")
    assert "import failed (timed out after 1 s" in outcomes[1]
    assert outcomes[0].startswith("error")


@pytest.mark.parametrize("route", ["import", "bounce"])
def test_small_copies_neither_block_nor_wait_for_each_other(route):
    run(SUITE, "small_copies_are_queued", "cpu", 2, env=software_driver(FERRY_ROUTE=route))


def test_intels_driver_accepts_every_call():
    command, env = real_driver(SUITE, "every_call_is_accepted", "cpu", 2)
    assert run(*command, env=env).stderr == ""
