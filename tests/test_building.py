"""Compiling the shim on first use."""

import os
import sys

import pytest
from matrix import thorough
from programs import python, run, run_ranks

pytestmark = pytest.mark.cpu
BUILD = [sys.executable, "-m", "ferryccl", "build"]


@pytest.mark.thorough
def test_one_rank_compiles_once_and_the_others_wait(tmp_path):
    cache = tmp_path / "a cache $folder"
    env = {"FERRY_CACHE_DIR": str(cache)}
    script = """
        dist.init_process_group("ferry")
        dist.all_reduce(tensor := torch.ones(1))
        assert tensor.item() == 3
    """
    assert run_ranks(3, script, env=env).stderr.count("ferry: compiling") == 1
    done = run(*BUILD, env=env | {"CXX": "false"})
    assert [done.stdout.strip()] == [str(shim) for shim in cache.glob("*.so")]


@pytest.mark.parametrize(
    ("compiler", "words"),
    [("no-such-compiler", "install g++"), *thorough(("false", "compiling failed"))],
)
def test_a_failed_build_says_why_and_leaves_no_shim(tmp_path, compiler, words):
    done = run(*BUILD, env={"FERRY_CACHE_DIR": str(tmp_path), "CXX": compiler}, status=1)
    assert words in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.glob("*.so"))


@pytest.mark.thorough
def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = run(*BUILD, env={"FERRY_CACHE_DIR": str(tmp_path / "file/cache")}, status=1)
    assert "FERRY_CACHE_DIR" in done.stderr


@pytest.mark.parametrize("mode", [0o555, 0], ids=["read-only", "closed"])
def test_the_first_group_says_what_to_do_about_the_home(tmp_path, mode):
    (home := tmp_path / "home").mkdir(mode)
    no_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    script = 'dist.init_process_group("ferry", store=dist.HashStore(), rank=0, world_size=1)'
    env = {"HOME": str(home), "XDG_CACHE_HOME": "", "FERRY_CACHE_DIR": ""}
    done = run(*(no_override if os.getuid() == 0 else []), *python(script), env=env, status=1)
    home.chmod(0o700)
    assert "name a writable folder in FERRY_CACHE_DIR" in done.stderr.splitlines()[-1]
