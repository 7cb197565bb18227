"""The committed SPIR-V: what Intel's compiler makes of it, and its results on a CPU."""

import os
import re
import shutil

import pytest
from level_zero import UNPACKED, installed
from matrix import thorough
from programs import BUILD, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side, pytest.mark.xdist_group("spirv")]

KERNELS = ROOT / "src/device/kernels"
SPIRV = KERNELS / "kernels.spv"
ENTRIES = {"ferry_collective", "ferry_meeting", "ferry_messages"}
CARDS = ["bmg-g21", "bmg-g31"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Keeps what is slow to compile for the next test."""
    return tmp_path_factory.mktemp("spirv")


@pytest.fixture
def translate(require, tmp_path):
    """Compiles OpenCL C as `make kernels` does."""
    for tool in ("clang-15", "llvm-spirv-15"):
        require(shutil.which(tool), tool)

    def module_of(source):
        module = tmp_path / f"{source.stem}.spv"
        run("make", "-C", ROOT, "spirv", f"SPIRV_SOURCE={source}", f"SPIRV={module}")
        return module

    return module_of


def test_the_committed_spirv_is_what_the_source_gives(translate):
    is_current = translate(KERNELS / "spirv.cl").read_bytes() == SPIRV.read_bytes()
    assert is_current, "run `make kernels`, and commit the result"


def test_the_spirv_is_valid_and_forbids_contraction(require):
    require(shutil.which("spirv-val"), "spirv-tools")
    run("spirv-val", "--target-env", "opencl2.2", SPIRV)
    text = run("spirv-dis", SPIRV).stdout
    entries = dict(re.findall(r'OpEntryPoint Kernel (%\w+) "(\w+)"', text))
    assert set(entries.values()) == ENTRIES
    assert set(re.findall(r"OpExecutionMode (%\w+) ContractionOff", text)) == set(entries)
    assert "OpAtomic" not in text


# ---- Intel's compiler ----


def option(name):
    """Gives the value of a constant of spirv_options.h."""
    header = (KERNELS / "spirv_options.h").read_text()
    return re.search(rf'SPIRV_{name}[\s\\=]+("[^"]*"|\d+)', header)[1].strip('"')


def compile_for(card, module, dump, options):
    """Gives each kernel's instructions, and what the binary tells the driver about it."""
    libraries = installed(UNPACKED / "ocloc/usr/lib/x86_64-linux-gnu")
    if not dump.exists():
        dump.mkdir()
        (ocloc,) = (UNPACKED / "ocloc/usr/bin").glob("ocloc*")
        run(
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, ocloc, "compile"),
            *("-spirv_input", "-file", module, "-device", card, "-options", options),
            *("-out_dir", dump),
            env={"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(dump)},
        )
    (info,) = dump.glob("*.zeinfo")
    kernels = {}
    for listing in dump.glob("*.asm"):
        name = listing.read_text().split()[1]
        if not name.startswith("Intel_"):
            facts = re.search(rf"^  - name: +{name}\n((?:    .*\n)+)", info.read_text(), re.M)[1]
            kernels[name] = (re.sub(r"^//.*\n", "", listing.read_text(), flags=re.M), facts)
    return kernels


@pytest.fixture(params=CARDS)
def kernels(request, folder):
    compiled = compile_for(request.param, SPIRV, folder / request.param, option("BUILD_OPTIONS"))
    assert set(compiled) == ENTRIES
    return compiled


def number(facts, key):
    return int(re.search(rf"\b{key}: +(\d+)", facts)[1])


def test_host_memory_is_reached_uncached_in_whole_units_with_no_atomics(kernels):
    for code, _ in kernels.values():
        uncached = set(re.findall(r"(\w+)\.ugm\.(\w+)\.a64\.uc\.uc", code))
        assert uncached == {
            ("load", "d64"),
            ("load", "d64x2"),
            ("store", "d64"),
            ("store", "d32x4"),
        }
        assert "fence.ugm.invalidate.gpu" in code
        assert "atomic" not in code


def test_a_meeting_has_no_cached_store(kernels):
    code, _ = kernels["ferry_meeting"]
    assert {store[-6:] for store in re.findall(r"store\.ugm\S*", code)} == {".uc.uc"}


def test_the_driver_is_told_of_indirect_access(kernels):
    """Otherwise it ignores zeKernelSetIndirectAccess, and may leave the buffers evicted."""
    for _, facts in kernels.values():
        assert number(facts, "indirect_stateless_count") > 0


def test_a_whole_launch_fits_a_card_with_no_memory_for_lanes(kernels):
    """A B60 has 20 Xe cores, each with 64 threads and 128 KiB. A launch has up to 32 blocks."""
    for name, (_, facts) in kernels.items():
        lanes = int(option(f"{name.removeprefix('ferry_').upper()}_LANES"))
        assert not re.search(r"private_|spill|scratch|stack_calls", facts)
        assert number(facts, "grf_count") == 128
        assert 2 * lanes <= 64 * number(facts, "simd_size")
        assert 2 * number(facts, "slm_size") <= 128 << 10


def roundings_unlike_the_cpu(code):
    """Names what would give other bits. A correctly rounded division is made of `madm`."""
    faults = set()
    keeps_denormals = 0x4C0
    mode = re.search(r"\bor \S+ +cr0\.0\S* +\S+ +(0x\w+)", code)
    if not mode or int(mode[1], 16) & keeps_denormals != keeps_denormals:
        faults.add("flushes")
    # Integers are divided with floats, between two switches of the rounding mode.
    to_nearest = "".join(re.split(r"\bxor \S+ +cr0\.0\S* +\S+ +0x30:.*", code)[::2])
    if re.search(r"\b(mad|mac) .*:d?f\b", to_nearest):
        faults.add("fuses")
    if re.search(r"\bmath\.(inv|fdiv) ", to_nearest):
        faults.add("approximates")
    return faults


def test_the_reductions_round_as_the_cpu_does(kernels):
    code, _ = kernels["ferry_collective"]
    for opcode in ("add", "mul"):
        for kind in ("f", "df"):
            assert re.search(rf"\b{opcode} .*:{kind}\b", code)
    assert roundings_unlike_the_cpu(code) == set()


@pytest.mark.parametrize(
    ("expression", "options", "faults"),
    [
        ("a[1] / a[2]", None, set()),
        ("a[1] / a[2]", "", {"approximates"}),
        ("fma(a[1], a[2], a[3])", None, {"fuses"}),
        ("a[1] + a[2]", "-cl-denorms-are-zero", {"flushes"}),
    ],
)
def test_a_planted_rounding_is_seen(translate, tmp_path, expression, options, faults):
    """None stands for Ferry's options."""
    source = tmp_path / "planted.cl"
    source.write_text(f"kernel void planted(global float *a) {{ a[0] = {expression}; }}")
    options = option("BUILD_OPTIONS") if options is None else options
    code, _ = compile_for(CARDS[0], translate(source), tmp_path / "dump", options)["planted"]
    assert roundings_unlike_the_cpu(code) == faults


# ---- Running it: see tests/c/spirv ----


@pytest.fixture
def program(require, translate, folder):
    require(shutil.which("spirv-link"), "spirv-tools")
    runtime, binary = installed(UNPACKED / "opencl/lib/libintelocl.so"), folder / "cpu.bin"
    command = [BUILD / "tests/c/spirv/test_spirv", runtime, binary]
    if not binary.exists():
        builtins = translate(ROOT / "tests/c/spirv/builtins.cl")
        # The linker wants one version, which is in the second word.
        builtins.write_bytes(SPIRV.read_bytes()[:8] + builtins.read_bytes()[8:])
        run("spirv-link", "--target-env", "spv1.2", SPIRV, builtins, "-o", folder / "cpu.spv")
        run(*command, "compile", folder / "cpu.spv")
    return command


@pytest.mark.parametrize(
    ("scenario", "ranks", "min_calls"),
    [
        ("checked_reductions", 2, 100),
        ("stepped_reductions", 2, 100),
        ("stepped_reductions", 3, 100),
        ("long_checked_reductions", 3, 100),
        ("every_kind", 3, 100),
        ("late_peer", 2, 5),
        ("killed_peer", 2, 5),
        ("spin_limit", 2, 25),
        ("out_of_turn", 2, 3),
        ("wrong_owner", 2, 3),
        *thorough(
            ("checked_reductions", 3, 100),
            ("long_checked_reductions", 2, 100),
            ("every_kind", 2, 100),
        ),
    ],
)
def test_the_spirv_between_processes(program, scenario, ranks, min_calls):
    assert int(run(*program, scenario, ranks).stdout.split()[0]) >= min_calls


def test_a_launch_ends_only_when_all_of_its_blocks_have(require, program):
    require(len(os.sched_getaffinity(0)) > 1, "a core for each of two blocks")
    assert run(*program, "slow_block", 1).stdout == "1 calls\n"
