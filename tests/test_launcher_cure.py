"""`ferry run` sets the Intel driver's keys, and the back end warns of the mirror in host RAM."""

import importlib.util
import json
import os
from pathlib import Path

import machines
import pytest
from programs import FERRY, python, run

NO_FAULTS = {"NEOReadDebugKeys": "1", "NEO_EnableRecoverablePageFaults": "0"}
CURE = NO_FAULTS | {"EnableDeferBacking": "0"}
PEER_KEY = "ForceZeDeviceCanAccessPerReturnValue"
RACE = "copies between cards race"
PACKAGE = Path(importlib.util.find_spec("ferryccl").origin).parent
WARNING = "ferry: warning: this process sees"


@pytest.fixture
def four_cards(tmp_path):
    return str(machines.four_b60s(tmp_path / "machine"))


def launch(machine, *options, **env):
    """Gives the driver's variables that the command has, and what the launcher said."""
    done = run(FERRY, "run", "--root", machine, *options, "env", "-0", env=env)
    seen = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    names = [*CURE, PEER_KEY, "ZE_AFFINITY_MASK"]
    return {name: seen[name] for name in names if name in seen}, done.stderr


@pytest.mark.parametrize("options", [[], ["-n", 3]])
def test_the_keys_are_set_and_named_once_and_no_card_is_hidden(four_cards, options):
    seen, said = launch(four_cards, *options)
    assert seen == CURE
    assert said.count("\n") == 1 and "4 Intel cards in host RAM" in said
    assert all(f" {name}={value}" in said for name, value in CURE.items())


@pytest.mark.parametrize(
    "build",
    [
        machines.Machine,
        machines.nvidia_server,
        lambda root: root,
    ],
    ids=["no card", "nvidia", "empty"],
)
def test_other_machines_are_left_alone(build, tmp_path):
    assert launch(build(tmp_path)) == ({}, "")


@pytest.mark.parametrize(
    "build",
    [
        lambda root: machines.on_root_ports(root, 1),
        lambda root: machines.desktop(root, bar=16 * machines.GIB),
    ],
    ids=["alone", "beside integrated"],
)
def test_one_card_has_only_its_page_faults_turned_off(build, tmp_path):
    machine = build(tmp_path)
    seen, said = launch(machine)
    assert seen == NO_FAULTS
    assert said.count("\n") == 1 and "page fault" in said and "mirror" not in said
    assert launch(machine, "--no-cure") == ({}, "")


def test_isolated_ranks_have_page_faults_turned_off(four_cards):
    assert NO_FAULTS.items() <= launch(four_cards, "--isolate", "-n", 1)[0].items()


def test_another_spelling_of_a_key_is_not_overridden(four_cards):
    seen, _ = launch(four_cards, EnableRecoverablePageFaults="1")
    assert "NEO_EnableRecoverablePageFaults" not in seen


@pytest.mark.parametrize(
    ("options", "env", "cures"),
    [
        (["--no-cure"], {}, False),
        ([], {"FERRY_CURE": "off"}, False),
        ([], {"ZE_AFFINITY_MASK": "2"}, True),
        ([], {"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, True),
        ([], {"ZE_AFFINITY_MASK": "1,3"}, True),
    ],
)
def test_the_flag_and_masks(four_cards, options, env, cures):
    seen, said = launch(four_cards, *options, **env)
    assert seen.pop("ZE_AFFINITY_MASK", None) == env.get("ZE_AFFINITY_MASK")
    assert seen == (CURE if cures else {})
    assert "4 Intel cards" in said if cures else not said


def test_cards_that_the_driver_is_only_thought_to_hide_count(tmp_path):
    assert launch(machines.desktop(tmp_path, cards=2))[0] == CURE


def test_one_visible_card_has_no_cure_to_defeat(four_cards):
    assert "defeats" not in launch(four_cards, NEOReadDebugKeys="0", ZE_AFFINITY_MASK="2")[1]


@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        ({"EnableDeferBacking": "0"}, None),
        ({"NEO_EnableRecoverablePageFaults": "1"}, None),
        ({"EnableDeferBacking": "1"}, "defeats the cure"),
        ({"NEOReadDebugKeys": "0"}, "defeats the cure"),
        ({"NEOReadDebugKeys": ""}, "defeats the cure"),
        ({"EnableDeferBacking": "-1"}, "defeats the cure"),
    ],
)
def test_a_users_value_is_kept(four_cards, env, verdict):
    seen, said = launch(four_cards, **env)
    assert seen == CURE | env
    was_set, *kept = said.splitlines()
    assert [name for name in CURE if name not in was_set] == list(env)
    assert len(kept) == bool(verdict)
    assert all(verdict in line and f"{name}={env[name]}" in line for line in kept for name in env)


@pytest.mark.parametrize(
    ("before", "env", "warnings"),
    [
        ([FERRY, "run"], {PEER_KEY: "0"}, 1),
        ([FERRY, "run"], {f"NEO_{PEER_KEY}": "0", "EnableDeferBacking": "1"}, 1),
        ([FERRY, "run", "env", f"{PEER_KEY}=0"], {}, 1),
        ([], {PEER_KEY: "0", "NEOReadDebugKeys": "1"}, 1),
        ([FERRY, "run"], {PEER_KEY: "1"}, 0),
        ([FERRY, "run"], {PEER_KEY: "0", "ZE_AFFINITY_MASK": "2"}, 0),
    ],
)
def test_a_users_peer_key_is_a_cure_with_one_warning(four_cards, before, env, warnings):
    said = run(*before, PACKAGE / "lib/ferry_warn", env={"FERRY_SNAPSHOT": four_cards} | env).stderr
    assert said.count(RACE) == warnings
    assert WARNING not in said and "defeats" not in said


def test_a_file_that_the_driver_prefers_is_named(four_cards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("neo.config").touch()
    said = launch("machine", "--isolate", "-n", 1)[1]
    assert "neo.config defeats the cure" in said and "neo.config defeats --isolate" in said


def test_a_nested_launcher_adds_nothing(four_cards):
    assert launch(four_cards, FERRY, "run") == launch(four_cards)
    assert launch(four_cards, "--no-cure", FERRY, "run") == ({}, "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--root", "absent"], "absent"),
        (["--root", ""], "--root needs a value"),
        (["--isolate=2"], "--isolate takes no value"),
    ],
)
def test_bad_usage_runs_nothing(arguments, words):
    done = run(FERRY, "run", *arguments, "echo", "ran", status=2)
    assert words in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("before", "warns"),
    [
        ([], True),
        (["env", "EnableDeferBacking=0"], True),
        (["env", "ZE_AFFINITY_MASK=0,2"], True),
        (["env", "ZE_AFFINITY_MASK=2"], False),
        (["env", "NEOReadDebugKeys=1", "EnableDeferBacking=0"], False),
        ([FERRY, "run"], False),
        ([FERRY, "run", "--no-cure"], False),
        (["env", "NEOReadDebugKeys=0", FERRY, "run"], False),
    ],
)
def test_when_the_back_end_warns(four_cards, before, warns):
    done = run(*before, PACKAGE / "lib/ferry_warn", env={"FERRY_SNAPSHOT": four_cards})
    assert (WARNING in done.stderr) == warns


@pytest.mark.parametrize("default", ["ferry", "gloo"])
def test_one_warning_a_job(four_cards, default, tmp_path):
    script = f"""
        rank = int(os.fork() == 0)
        dist.init_process_group("{default}", f"file://{tmp_path}/store", rank=rank, world_size=2)
        for members in [[1], [0], [0, 1]]:
            group = dist.new_group(members, backend="ferry")
        dist.barrier(group)
        dist.destroy_process_group()
        if rank == 0:
            sys.exit(os.wait()[1] != 0)
    """
    said = run(*python(script), env={"FERRY_SNAPSHOT": four_cards}).stderr
    assert said.count(WARNING) == 1 and "`ferry run torchrun --nproc-per-node 4" in said


def test_a_check_that_cannot_run_breaks_nothing(four_cards):
    script = f"""
        from ferryccl import _warnings
        _warnings.PROGRAM = "{os.devnull}"
        dist.init_process_group("ferry", store=dist.HashStore(), rank=0, world_size=1)
        print("made")
    """
    done = run(*python(script), env={"FERRY_SNAPSHOT": four_cards})
    assert done.stdout == "made\n" and WARNING not in done.stderr


def test_explain_reads_what_the_launcher_said(four_cards, tmp_path):
    def explain(log):
        (tmp_path / "log").write_text(log)
        done = run(FERRY, "doctor", "--explain", tmp_path / "log", "--json", status=None)
        return [(f["id"], f["certainty"]) for f in json.loads(done.stdout)["findings"]]

    failure = "level_zero backend failed with error: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)"
    cured, defeated = launch(four_cards)[1], launch(four_cards, NEOReadDebugKeys="0")[1]
    warned = run(PACKAGE / "lib/ferry_warn", env={"FERRY_SNAPSHOT": four_cards}).stderr
    assert explain(cured) == []
    assert explain(launch(four_cards, **{PEER_KEY: "0"})[1]) == [("peer-copy-race", "likely")]
    assert explain(warned) == explain(defeated) == [("host-ram-mirror", "possible")]
    assert explain(cured + failure) == [("card-full", "likely"), ("host-ram-mirror", "possible")]
    assert explain(defeated + failure) == [("host-ram-mirror", "likely"), ("card-full", "possible")]
