"""What `cmake --install` gives, as a program outside the tree sees it."""

import shlex
import shutil

import pytest
from nccl_libraries import CALLER, direct_caller, folders_called
from programs import BUILD, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
SOURCES = {"C": ROOT / "examples/all_reduce.c", "CXX": ROOT / "tests/consumer/all_reduce.cpp"}
COMPILERS = {"C": ["cc", "-std=c11"], "CXX": ["c++", "-std=c++11"]}
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
EXPORTED = (ROOT / "tests/exported_symbols.txt").read_text().split()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def libraries(prefix):
    return next(prefix.rglob("libferry.a")).parent


@pytest.fixture
def version(prefix):
    return run(prefix / "bin/ferry", "--version").stdout.split()[1]


def global_names(library):
    table = ["-D"] if library.suffix == ".so" else []
    lines = run("nm", *table, "-g", "--defined-only", library).stdout.splitlines()
    return sorted(words[2] for line in lines if len(words := line.split()) == 3)


def check_program(prefix, program, is_shared, env=None):
    lines = run(prefix / "bin/ferry", "run", "-n", 3, program, env=env).stdout.splitlines()
    assert sorted(lines) == [f"rank {rank}: sums 3 3 5, highest rank 2" for rank in range(3)]
    assert ("[libferry.so." in run("readelf", "-d", program).stdout) == is_shared


def configure(prefix, folder, language, version, status=0):
    project = shutil.copytree(ROOT / "tests/consumer", folder / "project")
    options = [f"-DLANGUAGE={language}", f"-DSOURCE={shutil.copy(SOURCES[language], folder)}"]
    options += [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED_VERSION={version}"]
    return run("cmake", "-S", project, "-B", folder / "build", *options, status=status)


@pytest.mark.parametrize("name", ["libferry.so", "libferry.a"])
def test_the_exported_symbols_are_the_committed_ones(libraries, name):
    assert global_names(libraries / name) == EXPORTED


def test_the_library_never_changes_the_environment(libraries):
    """That would race with any getenv in the program's other threads."""
    listing = run("nm", "-D", "--undefined-only", libraries / "libferry.so").stdout
    imported = {line.split()[-1].partition("@")[0] for line in listing.splitlines()}
    assert "getenv" in imported
    assert not imported & {"setenv", "putenv", "unsetenv", "clearenv"}


def test_the_shared_library_has_a_version(libraries, version):
    assert (libraries / "libferry.so").resolve().name == f"libferry.so.{version}"
    soname = "libferry.so.0.1"
    assert f"soname: [{soname}]" in run("readelf", "-d", libraries / soname).stdout


@pytest.mark.parametrize("language", SOURCES)
@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "static"])
def test_with_pkg_config(prefix, libraries, version, tmp_path, require, language, is_shared):
    require(shutil.which("pkg-config"), "pkg-config")
    query = ["pkg-config", "--cflags", "--libs", f"ferry = {version}"]
    first = [] if is_shared else ["-l:libferry.a", "-Wl,--as-needed"]
    env = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(run(*query, *([] if is_shared else ["--static"]), env=env).stdout)
    program = tmp_path / "program"
    run(*COMPILERS[language], *STRICT, SOURCES[language], *first, *flags, "-o", program)
    check_program(prefix, program, is_shared, {"LD_LIBRARY_PATH": str(libraries)})


@pytest.mark.parametrize("language", SOURCES)
def test_with_cmake(prefix, version, tmp_path, language):
    configure(prefix, tmp_path, language, version)
    run("cmake", "--build", tmp_path / "build")
    check_program(prefix, tmp_path / "build/shared", is_shared=True)
    check_program(prefix, tmp_path / "build/static", is_shared=False)


def test_cmake_refuses_a_library_that_is_too_old(prefix, version, tmp_path):
    assert f"version: {version}" in configure(prefix, tmp_path, "C", "0.99", status=1).stderr


def test_a_program_may_use_every_internal_name(prefix, libraries, tmp_path):
    internal = set(global_names(BUILD / "libferry_internal.a")) - set(EXPORTED)
    assert "log_line" in internal
    (tmp_path / "names.c").write_text("".join(f"int {name} = 1;\n" for name in internal))
    sources = [SOURCES["C"], tmp_path / "names.c", libraries / "libferry.a"]
    run("cc", "-I", prefix / "include", *sources, "-pthread", "-ldl", "-lm", "-o", tmp_path / "a")
    check_program(prefix, tmp_path / "a", is_shared=False)


def test_the_command_finds_its_preload_library(prefix):
    rank = ["env", "LOCAL_RANK=1", "sh", "-c", "echo $LOCAL_RANK $FERRY_LOCAL_RANK"]
    assert run(prefix / "bin/ferry", "run", "--isolate", *rank).stdout == "0 1\n"


def test_libnccl_is_found_only_when_asked_for(prefix, libraries, tmp_path):
    ferry, caller = prefix / "bin/ferry", direct_caller(tmp_path)
    assert run(ferry, "env", "--libnccl").stdout == f"{libraries}/ferry/libnccl.so.2\n"
    assert not list(libraries.glob("libnccl*"))
    assert folders_called(run(ferry, "run", caller)) == {libraries / "ferry"}
    assert f"{libraries}/libferry.so." in run(ferry, "run", "cat", "/proc/self/maps").stdout


def test_a_program_may_link_libnccl_by_its_path(libraries, tmp_path):
    (tmp_path / "caller.c").write_text(CALLER)
    linking = [libraries / "ferry/libnccl.so.2", f"-Wl,-rpath,{libraries}/ferry", "-ldl"]
    run("cc", "-fPIE", "-pie", tmp_path / "caller.c", *linking, "-o", tmp_path / "caller")
    assert folders_called(run(tmp_path / "caller")) == {libraries / "ferry"}
