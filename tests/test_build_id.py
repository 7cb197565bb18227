"""Builds from different sources refuse each other."""

import shutil

import pytest
from builds import another_build, build_id, derive_build_id
from live_job import free_port, live_job
from programs import BUILD, ROOT

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
EXAMPLE = BUILD / "example_all_reduce"


def test_every_change_to_the_sources_changes_the_id(tmp_path):
    for folder in ["cli", "cmake", "include", "nccl", "src"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    ids = [derive_build_id(tmp_path)]
    for name in ["src/shm/layout.h", "src/net/wire.c", "include/ferry.h", "src/plan/new.h"]:
        with (tmp_path / name).open("a") as source:
            source.write("/* changed */\n")
        ids.append(derive_build_id(tmp_path))
    assert len(set(ids)) == len(ids) and ids[0] == build_id(BUILD)
    (tmp_path / "src/plan/new.h").rename(tmp_path / "src/plan/new.h~")
    assert derive_build_id(tmp_path) == ids[-2]


@pytest.mark.parametrize("odd", [0, 1])
def test_a_rank_of_another_build_is_refused_by_name(odd, tmp_path):
    env = {"MASTER_PORT": free_port(), "FERRY_TIMEOUT": "20"}
    with (
        live_job(2, [EXAMPLE], env | {"LD_PRELOAD": another_build(tmp_path)}, [odd]) as first,
        live_job(2, [EXAMPLE], env, [1 - odd]) as second,
    ):
        for rank in first + second:
            assert rank.wait(60) == 1
            error = rank.stderr.read()
            assert "rank 1 runs another version of Ferry than rank 0" in error
            assert str(build_id(BUILD)) in error
