"""A Ray driver passes Ferry's settings to its workers. Ray is a stand-in here, whose workers are
processes that inherit nothing from the driver. tests/frameworks has the real one."""

import json
import os
import sys
import textwrap

import machines
import pytest
from nccl_libraries import another_nccl
from programs import FERRY, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
CURE = {"NEOReadDebugKeys": "1", "NEO_EnableRecoverablePageFaults": "0", "EnableDeferBacking": "0"}

STAND_IN = {
    "__init__": """
        from concurrent.futures import Future
        from importlib import util as importing
        from types import SimpleNamespace as Space
        from unittest import mock

        from ray import job_config
        from ray._private import worker
        from ray.util import scheduling_strategies

        installed = {}  # what each node has, or None if it is dead

        def nodes():
            return [{"NodeID": name, "NodeManagerHostname": name, "Alive": packages is not None}
                    for name, packages in installed.items()]

        def remote(**_):
            def run_on(node, function):
                has = installed[node].__contains__
                token = {"FERRY_JOB_TOKEN": "secret" if has("token") else "run-0"}
                with mock.patch.object(importing, "find_spec", has):
                    with mock.patch.dict("os.environ", token):
                        (answer := Future()).set_result(function())
                return Space(remote=lambda: Space(future=lambda: answer))
            return lambda function: Space(
                options=lambda scheduling_strategy: run_on(scheduling_strategy, function))
    """,
    "job_config": """
        class JobConfig:
            def __init__(self, runtime_env=None):
                self.runtime_env = runtime_env or {}

            def set_runtime_env(self, runtime_env):
                self.runtime_env = runtime_env
    """,
    "_private/worker": """
        SCRIPT_MODE, WORKER_MODE = range(2)

        def connect(node, mode=WORKER_MODE, namespace=None, job_config=None):
            return job_config.runtime_env if job_config else {}
    """,
    "util/scheduling_strategies": "def NodeAffinitySchedulingStrategy(node, soft): return node",
    "util/client_connect": """
        def connect(conn_str, job_config=None):
            return job_config.runtime_env if job_config else {}
    """,
    "dashboard/modules/job/sdk": """
        class JobSubmissionClient:
            def submit_job(self, *, entrypoint, runtime_env=None):
                return runtime_env or {}
    """,
}
WAYS_IN = {
    "driver": "ray.worker.connect(None, mode=0, job_config=ray.job_config.JobConfig(given))",
    "client": "from_ray('util.client_connect').connect('', ray.job_config.JobConfig(given))",
    "submitted job": "from_ray('dashboard.modules.job.sdk').JobSubmissionClient()"
    ".submit_job(entrypoint='', runtime_env=given)",
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        for name, source in STAND_IN.items():
            self.write(name, source)

    def write(self, name, source):
        path = self.folder / "ray" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    def drive(self, *launcher, way="driver", given=None, nodes=None, env=None):
        """Gives the job's runtime environment, and what Ferry said."""
        script = f"""
            import importlib, json, sys, ray
            from_ray = lambda name: importlib.import_module("ray." + name)
            ray.installed.update({nodes or {}})
            given = {given}
            print(json.dumps({WAYS_IN[way]}))
            assert given == {given} and "torch" not in sys.modules
        """
        driver = [sys.executable, "-c", textwrap.dedent(script)]
        done = run("env", "-C", self.folder, *launcher, *driver, env=env)
        return json.loads(done.stdout), done.stderr

    def keys_in_worker(self, runtime_env, **of_the_node):
        variables = {"PATH": os.environ["PATH"]} | of_the_node | runtime_env["env_vars"]
        script = "import json, os, ray; ray.worker.connect(None); print(json.dumps({**os.environ}))"
        settings = [f"{name}={value}" for name, value in variables.items()]
        done = run("env", "-i", "-C", self.folder, *settings, sys.executable, "-c", script)
        return {name: value for name, value in json.loads(done.stdout).items() if name in CURE}


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.fixture
def four_cards(tmp_path):
    return machines.four_b60s(tmp_path / "machine")


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_job_gets_the_settings_and_keeps_its_own(way, cluster, four_cards):
    given = {"pip": ["six"], "env_vars": {"FERRY_THREADS": "3", "OTHER": "x"}}
    env = {"FERRY_THREADS": "2", "FERRY_TRACE": "traces", "NEO_L0_EnableDeferBacking": "0"}
    launcher = [FERRY, "run", "--root", four_cards, "--replace", "gloo"]
    runtime_env, said = cluster.drive(*launcher, way=way, given=given, env=env)
    assert runtime_env["pip"] == ["six"] and "warning" not in said
    expected = given["env_vars"] | {
        "FERRY_REPLACE": "gloo",
        "FERRY_TRACE": str(cluster.folder / "traces"),
        "NEOReadDebugKeys": "1",
        "NEO_EnableRecoverablePageFaults": "0",
        "NEO_L0_EnableDeferBacking": "0",
    }
    assert runtime_env["env_vars"].items() >= expected.items()
    assert not runtime_env["env_vars"].keys() & {"FERRY_JOB_TOKEN", "PATH"}


@pytest.mark.parametrize(
    ("launcher", "keys"),
    [
        ([FERRY, "run"], CURE),
        (["env", "EnableDeferBacking=1", FERRY, "run"], CURE | {"EnableDeferBacking": "1"}),
        ([FERRY, "run", "--no-cure"], {}),
        (["env", "FERRY_REPLACE=xccl"], {}),
    ],
    ids=["ferry run", "a key of the user's", "no cure", "the variable alone"],
)
def test_a_worker_gets_the_keys_for_its_own_cards(launcher, keys, cluster, four_cards):
    runtime_env, _ = cluster.drive(*launcher)
    assert cluster.keys_in_worker(runtime_env, FERRY_SNAPSHOT=four_cards) == keys


def test_only_the_nodes_that_have_torch_and_lack_ferry_are_named(cluster):
    nodes = {"whole": ["torch", "ferryccl"], "bare": [], "dead": None, "lacking": ["torch"]}
    _, said = cluster.drive(FERRY, "run", nodes=nodes)
    (line,) = said.splitlines()
    assert line.startswith("ferry: warning: Ray's workers on lacking cannot use Ferry")


def test_the_users_token_stays_behind_and_a_node_without_one_is_named(cluster):
    nodes = {"whole": ["torch", "ferryccl", "token"], "open": ["torch", "ferryccl"]}
    for way in WAYS_IN:
        env = {"FERRY_JOB_TOKEN": "hush"}
        runtime_env, said = cluster.drive(FERRY, "run", way=way, nodes=nodes, env=env)
        assert "hush" not in f"{runtime_env} {said}"
        assert said.count("Set FERRY_JOB_TOKEN before `ray start`") == 1
        assert way == "submitted job" or "workers on open do not have your token" in said


def test_outside_site_packages_importing_torch_does_the_same(cluster):
    script = """
        import json, ray
        assert not hasattr(ray.worker.connect, "__wrapped__")
        import torch
        print(json.dumps(ray.worker.connect(None, mode=0)))
    """
    # -S reads no .pth file.
    driver = [sys.executable, "-S", "-c", textwrap.dedent(script)]
    env = {"PYTHONPATH": os.pathsep.join([str(cluster.folder), *sys.path])}
    done = run(FERRY, "run", "--replace", "gloo", *driver, env=env)
    assert json.loads(done.stdout)["env_vars"]["FERRY_REPLACE"] == "gloo"


def test_an_unknown_version_is_reported_and_still_runs(cluster):
    cluster.write("_private/worker", "def connect(*arguments, **options): return {}")
    runtime_env, said = cluster.drive(FERRY, "run")
    assert runtime_env == {}
    assert "does not fit Ferry's patch" in said and "`ferry run ray start`" in said
    assert cluster.drive() == ({}, "")


@pytest.mark.parametrize("way", WAYS_IN)
def test_ray_is_left_alone_without_a_take_over(way, cluster):
    left = cluster.drive(way=way, nodes={"lacking": ["torch"]}, env={"FERRY_THREADS": "2"})
    assert left == ({}, "")


def test_a_worker_loads_its_own_libnccl_or_says_why_not(cluster, tmp_path):
    def start_worker(*launcher, **of_the_node):
        variables = of_the_node | cluster.drive(*launcher)[0]["env_vars"]
        script = """import ctypes, os, ray; ray.worker.connect(None)
print(hasattr(ctypes.CDLL(os.getenv("VLLM_NCCL_SO_PATH", "libnccl.so.2")), "ferry_version"))"""
        settings = [f"{name}={value}" for name, value in variables.items()]
        done = run("env", "-i", "-C", cluster.folder, *settings, sys.executable, "-c", script)
        return done.stdout == "True\n", done.stderr

    other = another_nccl(tmp_path)
    assert start_worker(FERRY, "run", LD_LIBRARY_PATH=other.parent) == (True, "")
    assert start_worker(FERRY, "run", "--no-libnccl", LD_LIBRARY_PATH=other.parent) == (False, "")
    is_served, said = start_worker(FERRY, "run", VLLM_NCCL_SO_PATH=other)
    assert is_served and f"ignoring {other} in VLLM_NCCL_SO_PATH" in said
    is_served, said = start_worker(FERRY, "run", LD_PRELOAD=other)
    assert not is_served and said.count("another libnccl.so.2 was loaded first") == 1
