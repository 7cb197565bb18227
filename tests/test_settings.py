"""`ferry env`, and the warning about a misspelt variable."""

import json
import re
import sys

import pytest
from programs import BUILD, FERRY, ROOT, python, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
EXAMPLE = BUILD / "example_all_reduce"
TYPO = {"FERRY_TIMOUT": "5"}


def ferry_env(*options, status=0, **variables):
    """With no variable but those given."""
    words = [f"{name}={value}" for name, value in variables.items()]
    return run("env", "-i", *words, FERRY, "env", *options, status=status)


def settings(**more):
    return {row["name"]: row for row in json.loads(ferry_env("--json", **more).stdout)["settings"]}


def warnings(done):
    return re.findall(r'warning: "(.*)" is no setting.* the nearest is (\w+)', done.stderr)


def test_every_setting_is_shown_with_the_manuals_default():
    manual = (ROOT / "docs/settings.md").read_text()
    defaults = dict(re.findall(r"^\| `(FERRY_\w+)` \| (.*?) \|", manual, re.M))
    rows, done = settings(), ferry_env()
    assert rows.keys() == defaults.keys() and not done.stderr
    for name, row in rows.items():
        assert not row["default"] or defaults[name] == f"`{row['default']}`"
        assert row["meaning"].endswith(".") and not row["set"] and not row["error"]
        assert f'{name} = "{row["default"]}" (default)\n    {row["meaning"]}\n' in done.stdout


def test_a_value_stays_text():
    folder = 'a "b"\\\n\x1b[2J é'
    rows = settings(FERRY_TRACE=folder, FERRY_THREADS="02", FERRY_ORDER="")
    given = {name: row["value"] for name, row in rows.items() if row["set"]}
    assert given == {"FERRY_TRACE": folder, "FERRY_THREADS": "02"}
    assert "\x1b" not in ferry_env(FERRY_TRACE=folder).stdout


def test_every_invalid_value_is_flagged():
    wrong = {"FERRY_ORDER": "gpu", "FERRY_THREADS": "-1"}
    assert {name for name, row in settings(status=1, **wrong).items() if row["error"]} == set(wrong)
    done = ferry_env(status=1, **wrong)
    assert re.findall(r"^(\w+) = .* INVALID$", done.stdout, re.M) == list(wrong)
    assert "one of stream, host" in done.stderr and 'FERRY_THREADS is "-1"' in done.stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize(("token", "status"), [("hush", 0), ("hush" * 9, 1)])
def test_the_token_is_never_shown(options, token, status):
    done = ferry_env(*options, status=status, FERRY_JOB_TOKEN=token, FERRY_TOKEN=token)
    assert "FERRY_JOB_TOKEN" in done.stdout and "hush" not in done.stdout + done.stderr


def test_a_slip_in_any_name_leads_back_to_it():
    slips = {"FERRY_SLOT": "FERRY_SLOT_BYTES", "FERRY_TIMEOUT_SECONDS": "FERRY_TIMEOUT"}
    for name in settings():
        slips |= dict.fromkeys([name[:-1], name + "X", "FERRY_" + name[6:].lower()], name)
    done = ferry_env("--json", **dict.fromkeys(slips, "1"))
    assert warnings(done) == list(slips.items())
    assert {row["name"]: row["nearest"] for row in json.loads(done.stdout)["unknown"]} == slips


def test_odd_names_do_no_harm():
    done = ferry_env(**dict.fromkeys(["FERRY_", "FERRY_\x1b[2J%n", "FERRY_" + "A" * 5000], "1"))
    assert len(warnings(done)) == 3 and "\x1b" not in done.stdout + done.stderr


def test_what_is_not_warned_of():
    quiet = {"FERRY_EMPTY": "", "FERRYMAN": "1", "FERRY_MINE": "1", "FERRY_WARNED": "A,FERRY_MINE"}
    assert [name for name, _ in warnings(ferry_env(**quiet, FERRY_MIN="1"))] == ["FERRY_MIN"]
    assert not run(FERRY, "run", "-n", 2, "--no-cure", FERRY, "env").stderr


@pytest.mark.parametrize(
    "command",
    [
        [FERRY, "run", "-n", 4, EXAMPLE],
        [FERRY, "run", FERRY, "run", "-n", 4, EXAMPLE],
        [FERRY, "bench", "barrier", "--samples", 1],
    ],
    ids=["run", "nested", "bench"],
)
def test_the_command_warns_once_for_its_job(command):
    assert warnings(run(*command, env=TYPO)) == [("FERRY_TIMOUT", "FERRY_TIMEOUT")]


@pytest.mark.parametrize("rank", [[EXAMPLE], [FERRY, "run", EXAMPLE]], ids=["library", "command"])
def test_one_rank_warns_of_what_the_launcher_did_not_see(rank):
    done = run(FERRY, "run", "-n", 4, "env", "FERRY_VERFY=1", *rank, env=TYPO)
    assert [nearest for _, nearest in warnings(done)] == ["FERRY_TIMEOUT", "FERRY_VERIFY"]


@pytest.mark.thorough
def test_torchrun_warns_once_though_the_job_never_reaches_ferry():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    done = run(*torchrun, *python('dist.init_process_group("gloo")'), env={"FERRY_REPLCE": "gloo"})
    assert warnings(done) == [("FERRY_REPLCE", "FERRY_REPLACE")]


def test_a_process_warns_once_for_all_its_groups():
    script = """
        os.environ["FERRY_TIMOUT"] = "5"
        dist.init_process_group("ferry", store=dist.HashStore(), rank=0, world_size=1)
        dist.barrier(dist.new_group())
    """
    assert warnings(run(*python(script))) == [("FERRY_TIMOUT", "FERRY_TIMEOUT")]
