"""The PyTorch tests again, on a shim that is built with ASan and UBSan."""

import re
import sys
import zlib
from pathlib import Path

import pytest
from programs import BUILD, FERRY, ROOT, python, run
from sanitizers import fixed_addresses

pytestmark = [pytest.mark.cpu, pytest.mark.thorough]

COMPILER = "c++ -fsanitize=address,undefined -fno-sanitize-recover=all -g1"
# The shim's name in the cache does not depend on the compiler, so the folder's name does.
CACHE = BUILD / f"shim-asan-{zlib.crc32(COMPILER.encode()):08x}"

ON_CPU = [
    f"tests/test_{name}.py"
    for name in ("collectives", "tensors", "work", "order", "failures", "interrupts")
]
# Only a device reaches the shim's events, streams and copy-backs.
ON_XPU = ["tests/test_xpu.py", "tests/test_xpu_suite.py"]


@pytest.fixture
def sanitized(tmp_path, require):
    """Runs a command. Gives its result, and the sanitizers' reports from all processes below it."""
    runtime = run("c++", "-print-file-name=libasan.so").stdout.strip()
    require(Path(runtime).is_absolute(), "g++ with libasan")
    env = {"CXX": COMPILER, "FERRY_CACHE_DIR": str(CACHE)}
    run(sys.executable, "-m", "ferryccl", "build", env=env, timeout=900)
    # Reports go to files, as a test may expect its rank to fail. UBSan's own goes to stderr, so it
    # aborts, which ASan reports. Python and torch free little at exit, so leaks are not looked for.
    log = f"log_path={tmp_path}/report"
    env |= {
        # ASan looks for __cxa_throw at the start, when Python has not loaded the C++ library. That
        # has no path here, as the tests on Level Zero bring a newer one.
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": f"{log} handle_abort=1 detect_leaks=0 allocator_may_return_null=1",
        "UBSAN_OPTIONS": f"{log} abort_on_error=1 print_stacktrace=1",
    }

    def run_sanitized(*command):
        settings = [f"{name}={value}" for name, value in env.items()]
        done = run(*fixed_addresses(), "env", *settings, *command, status=None, timeout=1800)
        texts = [path.read_text(errors="replace") for path in tmp_path.glob("report.*")]
        return done, "".join(text for text in texts if "ERROR: " in text)

    return run_sanitized


def test_a_fault_in_a_ranks_shim_is_reported(sanitized):
    """torch is not instrumented, so only the shim can trip over a poisoned reference count."""
    source = """
        import ctypes
        dist.init_process_group("ferry")
        tensor = torch.ones(4)
        poison = ctypes.CDLL(None)["__asan_poison_memory_region"]
        poison(ctypes.c_void_p(tensor._cdata), ctypes.c_size_t(16))
        dist.all_reduce(tensor)
    """
    done, reports = sanitized(FERRY, "run", "-n", 1, *python(source))
    assert done.returncode != 0 and "use-after-poison" in reports, done.stderr
    assert re.search(r"#\d+ .* in ferry::.*/c10d/\w+\.[ch]pp:\d+", reports), reports
    for shim in CACHE.glob("*.so"):
        assert "__ubsan_handle_" in run("nm", "-D", "--undefined-only", shim).stdout


def test_undefined_behaviour_is_reported_even_if_its_output_is_lost(sanitized, tmp_path):
    (source := tmp_path / "add.cpp").write_text('extern "C" int add(int n) { return n + n; }')
    run(*COMPILER.split(), "-shared", "-fPIC", source, "-o", tmp_path / "add.so")
    script = f"import ctypes, os; os.close(2); ctypes.CDLL('{tmp_path}/add.so').add(2**30)"
    assert "__ubsan_handle_" in sanitized(sys.executable, "-c", script)[1]


@pytest.mark.parametrize("tests", [ON_CPU, ON_XPU], ids=["cpu", "xpu"])
def test_pytorch_tests(sanitized, tests, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = ["-q", "-m", "not thorough", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner"]
    done, reports = sanitized(sys.executable, "-m", "pytest", *options, *tests)
    assert not reports, reports
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
