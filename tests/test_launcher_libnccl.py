"""`ferry run` gives Ferry's libnccl.so.2 to the programs that call NCCL directly."""

import shutil
import sys
from pathlib import Path

import machines
import pytest
from nccl_libraries import another_nccl, direct_caller, folders_called, nvidias_folder
from programs import BUILD, FERRY, python, run, run_ranks
from sanitizers import fixed_addresses

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
SERVERS_PATHS = ["VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"]
ONE_GROUP = 'dist.init_process_group("nccl")'


@pytest.fixture(scope="module")
def library():
    return Path(run(FERRY, "env", "--libnccl").stdout.removesuffix("\n"))


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    return direct_caller(tmp_path_factory.mktemp("caller"))


@pytest.mark.parametrize(
    ("options", "is_served"),
    [
        ([], True),
        (["-n", 1], True),
        (["--replace", "gloo,nccl"], True),
        (["--replace", "xccl,ccl"], False),
        (["--no-libnccl"], False),
        (["--replace", "none", "--libnccl"], True),
        ([FERRY, "run"], True),
        ([FERRY, "run", "--no-libnccl"], False),
    ],
)
def test_the_options_choose_the_library(options, is_served, library, caller):
    done = run(FERRY, "run", *options, caller)
    assert folders_called(done) == {library.parent if is_served else caller.parent / "other"}
    assert not done.stderr


def test_the_printed_path_can_be_preloaded_by_hand(library, caller):
    assert folders_called(run(caller, env={"LD_PRELOAD": str(library)})) == {library.parent}
    assert folders_called(run(caller)) == {caller.parent / "other"}
    assert "does not go with" in run(FERRY, "env", "--libnccl", "--json", status=2).stderr


@pytest.mark.parametrize("name", ["libnccl.so.2", "patched.so"])
def test_a_preloaded_nccl_gives_way_and_is_named(name, library, caller, tmp_path):
    other = another_nccl(tmp_path, name)
    env = {"LD_PRELOAD": f"libanl.so.1 {other}"}
    done = run(FERRY, "run", caller, env=env)
    assert folders_called(done) == {library.parent}
    assert f"ignoring {other} in LD_PRELOAD" in done.stderr
    left = run(FERRY, "run", "printenv", "LD_PRELOAD", env=env).stdout
    assert left == f"libanl.so.1:{library}\n"
    assert folders_called(run(FERRY, "run", "--no-libnccl", caller, env=env)) == {other.parent}


@pytest.mark.parametrize("variable", SERVERS_PATHS)
def test_a_servers_own_path_gives_way_and_is_named(variable, tmp_path):
    as_pynccl = f"""import ctypes, os
print(hasattr(ctypes.CDLL(os.environ.get("{variable}") or "libnccl.so.2"), "ferry_version"))"""
    env = {variable: str(another_nccl(tmp_path))}
    done = run(FERRY, "run", sys.executable, "-c", as_pynccl, env=env)
    assert done.stdout == "True\n" and f"ignoring {env[variable]} in {variable}" in done.stderr
    done = run(FERRY, "run", "--no-libnccl", sys.executable, "-c", as_pynccl, env=env)
    assert done.stdout == "False\n" and not done.stderr


def test_amds_cards_keep_rccl(library, caller, tmp_path):
    machine = machines.Machine(tmp_path / "machine")
    machine.device(machine.below(machine.root_port()), 0x1002, 0x744C, 0x030000, "amdgpu")
    command = [FERRY, "run", "--root", machine, caller]
    assert folders_called(run(*command)) == {caller.parent / "other"}
    machine.nvidia(machine.root_port(slot=2))
    assert folders_called(run(*command)) == {library.parent}


def test_a_program_that_never_calls_nccl_gets_no_thread_file_or_driver():
    script = "ls /proc/$$/task | wc -l; ls /proc/$$/fd; grep -c 'libcuda\\|libssl' /proc/$$/maps"
    plain, preloaded = (run(*how, "bash", "-c", script, status=1) for how in ([], [FERRY, "run"]))
    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, "")


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_still_starts(sanitizer, library, tmp_path):
    caller = direct_caller(tmp_path, f"-fsanitize={sanitizer}")
    done = run(*fixed_addresses(), FERRY, "run", caller, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert folders_called(done) == {library.parent}


def test_a_missing_library_is_named(tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(FERRY, tmp_path / "bin")
    assert "warning: direct calls to NCCL will not reach Ferry" in run(alone, "run", "true").stderr
    assert "libnccl.so.2" in run(alone, "run", "--libnccl", "true", status=1).stderr
    assert "libnccl.so.2" in run(alone, "env", "--libnccl", status=1).stderr
    assert not run(alone, "run", "--no-libnccl", "true").stderr


def test_a_moved_wheel_with_a_space_in_its_path(library, caller, tmp_path):
    prefix, package = tmp_path / "my [old] tools", library.parents[2]
    (prefix / "bin").mkdir(parents=True)
    moved = shutil.copytree(package, prefix / "lib/python3.99/site-packages/ferryccl")
    ferry = shutil.copy(FERRY, prefix / "bin")
    assert run(ferry, "env", "--libnccl").stdout == f"{moved}/lib/nccl/libnccl.so.2\n"
    assert folders_called(run(ferry, "run", caller)) == {moved / "lib/nccl"}
    assert f"{moved}/lib/libferry.so" in run(ferry, "run", "cat", "/proc/self/maps").stdout
    undone = run(ferry, "run", ferry, "run", "--no-libnccl", "env").stdout.splitlines()
    assert not [line for line in undone if line.startswith("LD_") and "nccl" in line]


# ---- With PyTorch ----


def test_torch_and_the_library_share_one_libferry(library):
    script = f"""
        {ONE_GROUP}
        dist.all_reduce(torch.ones(1))
        mapped = [line.split(None, 5)[-1] for line in open("/proc/self/maps")]
        print(*{{path for path in mapped if "libferry.so" in path}}, end="")
    """
    done = run_ranks(1, script)
    assert done.stdout == f"{library.parents[1] / 'libferry.so'}\n"
    assert done.stderr.count("active, in place of nccl; direct calls to libnccl reach Ferry") == 1
    assert "warning" not in done.stderr.lower()


def test_the_active_line_says_what_is_not_served(tmp_path):
    assert "calls to libnccl stay on NVIDIA's" in run_ranks(1, ONE_GROUP, "--no-libnccl").stderr
    late = f"os.environ['VLLM_NCCL_SO_PATH'] = '{another_nccl(tmp_path)}'; {ONE_GROUP}"
    assert "reach Ferry too, except through VLLM_NCCL_SO_PATH" in run_ranks(1, late).stderr


def test_the_command_of_another_installation_is_named():
    script = f"{ONE_GROUP}; dist.all_reduce(torch.ones(1))"
    done = run(BUILD / "ferry", "run", "-n", 2, *python(script))
    assert done.stderr.count("the libferry of another installation was loaded first") == 1


@pytest.mark.parametrize(
    ("launcher", "is_served"),
    [
        ([FERRY, "run"], True),
        (["env", "FERRY_LIBNCCL=on"], True),
        ([FERRY, "run", "--no-libnccl"], False),
    ],
    ids=["preloaded", "loaded by Python", "off"],
)
def test_torchs_own_calls_reach_the_library(launcher, is_served):
    nvidias_folder()
    script = "print(dist.ProcessGroupNCCL.get_runtime_nccl_version())"
    done = run(*launcher, *python(script), env={"FERRY_NCCL_VERSION": "29876"})
    assert (done.stdout == "(2, 98, 76)\n") == is_served, done.stdout
