"""The sdist, and Ferry installed outside the checkout, from the sdist's wheel or a git URL."""

import importlib.util
import platform
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from builds import build_id, derive_build_id
from programs import BUILD, ROOT, python, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
LITTER = ["build/a.h", "other-build/CMakeCache.txt", "a.out", "src/a.o", "tests/__pycache__/a.pyc"]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-cache-dir"]
# The quickest to compile. `make` has installed a fully optimised build already.
QUICK = "--config-settings=cmake.define.CMAKE_C_FLAGS_RELEASE=-Og"


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)) for path in paths}


@pytest.fixture
def sdist(tmp_path, require):
    """Of a copy of the tree, with build output strewn about and no .gitignore to hide it."""
    require(importlib.util.find_spec("scikit_build_core"), "scikit-build-core")
    tree = tmp_path / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "shared"))
    for name in LITTER:
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).touch()
    script = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run("env", "-C", tree, sys.executable, "-c", script, tmp_path)
    (archive,) = tmp_path.glob("*.tar.gz")
    return archive


def build_wheel(source, folder):
    run(*PIP, "wheel", *OFFLINE, "--no-build-isolation", QUICK, "-w", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install_beside_torch(wheel, venv):
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    run(*PIP, "--python", venv / "bin/python", "install", *OFFLINE, wheel)
    home = Path(importlib.util.find_spec("torch").origin).parents[1]
    (packages / "torch.pth").write_text(str(home))
    return packages


def check_the_main_job(venv):
    """The README's `ferry run torchrun`, with nothing of the checkout in reach."""
    shutil.copy(ROOT / "tests/manual/train.py", venv.parent)
    torchrun = [venv / "bin/python", "-m", "torch.distributed.run", "--standalone"]
    job = [venv / "bin/ferry", "run", *torchrun, "--nproc-per-node", 2, "train.py"]
    done = run("env", "-C", venv.parent, *job, env={"PYTHONPATH": ""})
    assert "ferry: active" in done.stderr and "the gradients of 2 ranks are right" in done.stdout


def test_the_sdist_has_the_sources_and_no_build_output(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert not names & set(LITTER)
    assert {"LICENSE", "README.md", "Makefile", "tests/conftest.py"} < names
    for folder in ["c10d", "cli", "cmake", "docs", "include", "nccl", "src"]:
        assert {f"{folder}/{name}" for name in files_under(ROOT / folder)} < names


def test_the_sdist_has_the_build_id_of_its_tree(sdist, tmp_path):
    run("tar", "-xf", sdist, "-C", tmp_path)
    (unpacked,) = tmp_path.glob("ferryccl-*/")
    assert derive_build_id(unpacked) == derive_build_id(tmp_path / "tree") == build_id(BUILD)


@pytest.mark.thorough
def test_the_wheel_of_the_sdist_runs_a_job(sdist, tmp_path):
    wheel = build_wheel(sdist, tmp_path)
    assert wheel.name.endswith(f"-py3-none-linux_{platform.machine()}.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "ferryccl/include/ferry.h" in archive.namelist()
    packages = install_beside_torch(wheel, tmp_path / "venv")
    assert files_under(packages / "ferryccl/c10d") == files_under(ROOT / "c10d")
    needs = run("readelf", "-d", *(packages / "ferryccl/lib").glob("**/*ferry*")).stdout
    assert "libc.so" in needs and "torch" not in needs and "libpython" not in needs

    script = f"""
        dist.init_process_group("gloo")
        dist.all_reduce(tensor := torch.ones(1))
        assert tensor.item() == 2 and os.environ["LOCAL_RANK"] == "0"
        assert {str(packages / "ferryccl/lib/libferry.so")!r} in open("/proc/self/maps").read()
    """
    ferry, interpreter = tmp_path / "venv/bin/ferry", tmp_path / "venv/bin/python"
    job = [ferry, "run", "-n", 2, "--isolate", "--replace", "gloo", interpreter]
    job += python(script)[1:]
    assert "ferry: active" in run(*job, env={"PYTHONPATH": ""}).stderr
    mapped = run(ferry, "run", "--isolate", "cat", "/proc/self/maps").stdout
    assert "libferry_isolate" in mapped and f"{packages}/ferryccl/lib/nccl/libnccl.so.2" in mapped
    check_the_main_job(tmp_path / "venv")


@pytest.mark.thorough
def test_a_git_url_gives_a_package_that_runs_the_main_job(tmp_path, require):
    require(importlib.util.find_spec("scikit_build_core"), "scikit-build-core")
    require(shutil.which("git"), "git")
    # A repository of its own, as this tree may have no history, or changes that are not committed.
    tree = tmp_path / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".git", ".venv", "build", "shared"))
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *words)
    wheel = build_wheel(f"git+{tree.as_uri()}", tmp_path)
    shutil.rmtree(tree)
    install_beside_torch(wheel, tmp_path / "venv")
    check_the_main_job(tmp_path / "venv")
