"""CI's share of the C suite follows the commit."""

import shutil
import sys

import matrix
import pytest
from programs import ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]


def test_each_seed_picks_its_share_and_all_setups_get_turns(monkeypatch):
    setups = [f"setup-{number}" for number in range(2 * matrix.TURNS)]
    ever_picked = set()
    for seed in range(400):
        monkeypatch.setattr(matrix, "seed", lambda seed=seed: seed)
        picked = {name for name in setups if not matrix.marks_for(setups, name, "all_reduce")}
        assert len(picked) == 2
        ever_picked |= picked
    assert ever_picked == set(setups)


def test_the_seed_is_the_variable_or_the_commit_or_the_sources(tmp_path, require):
    require(shutil.which("git"), "git")
    for folder in ("tests", "src"):
        (tmp_path / folder).mkdir()
    for name in ("matrix.py", "programs.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path / "tests")

    def seed(**env):
        env = {"PYTHONPATH": str(tmp_path / "tests"), "TEST_SEED": ""} | env
        return run(sys.executable, "-c", "import matrix; print(matrix.seed())", env=env).stdout

    of_no_sources = seed()
    (tmp_path / "src/a.c").write_text("int a;")
    assert of_no_sources != seed() == seed(PATH="")
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    run(*git, "init")
    run(*git, "commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    assert seed() == run(*git, "rev-parse", "--short=12", "HEAD").stdout
    assert seed(TEST_SEED="mine") == "mine\n"
