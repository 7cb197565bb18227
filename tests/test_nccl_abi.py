"""nccl/abi.h agrees with NVIDIA's headers, and the library exports what NVIDIA's does.

Each declaration becomes assertions in C++. One that is not understood fails the test.
"""

import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest
from nccl_libraries import BUILT, nvidias_folder
from programs import BUILD, ROOT, run
from test_declarations import holds, own_lines, stands_for

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]
HEADER = ROOT / "nccl/abi.h"
# NVIDIA's library exports this, and no header has it.
UNDECLARED = {"ncclResetDebugInitInternal"}
# The wheel lacks some of the CUDA headers that nccl.h includes, and needs only these of them.
CUDA = {
    "cuda_runtime.h": "#include <stddef.h>\n"
    "typedef struct CUstream_st *cudaStream_t; typedef struct CUevent_st *cudaEvent_t;",
    "cuda_fp16.h": "",
}
# Two functions that Linux's library exports are declared for Windows only.
PREAMBLE = """
#define NCCL_OS_LINUX
#include <nccl.h>
#include <nccl_device/impl/comm__types.h>
struct ncclGinOutboxHandle;
struct ncclGinInboxA2AHandle;
#define NCCL_OS_WINDOWS
#include <nccl_device/host.h>
#include <alike.hpp>
"""


def ours(text):
    """Renames NCCL's names, so that both headers fit in one program."""
    return re.sub(r"\b(?=nccl|NCCL_)", "our_", text)


def structure_checks(name, body):
    fields = re.findall(r"(\w+)(?:\[[^]]*\])*\s*[,;]", body)
    yield stands_for(ours(name), name)
    # A struct that starts with its size may be declared in part.
    relation = "<=" if fields[0] == "size" else "=="
    yield holds(f"sizeof({ours(name)}) {relation} sizeof({name})", name)
    yield holds(f"alignof({ours(name)}) == alignof({name})", f"the alignment of {name}")
    for field in fields:
        own, theirs = f"decltype({ours(name)}::{field})", f"decltype({name}::{field})"
        same_place = f"offsetof({ours(name)}, {field}) == offsetof({name}, {field})"
        yield holds(f"{same_place} && alike<{own}, {theirs}>()", f"{name}.{field}")


def checks(declaration):
    if found := re.fullmatch(r"#define (\w+) (.*)", declaration):
        yield holds(f"int64_t({found[2]}) == int64_t({found[1]})", found[1])
        return
    yield f"{ours(declaration)};"
    if found := re.fullmatch(r"typedef struct (\w+) \*(\w+)", declaration):
        yield stands_for(f"struct {ours(found[1])}", f"std::remove_pointer_t<{found[2]}>")
    elif found := re.fullmatch(r"typedef struct \w+ (\w+)", declaration):
        yield stands_for(ours(found[1]), found[1])
    elif found := re.fullmatch(r"typedef \w+ (\w+)", declaration):
        yield holds(f"std::is_same_v<{ours(found[1])}, {found[1]}>", found[1])
    elif found := re.fullmatch(r"typedef enum \{(.*)\} (\w+)", declaration):
        yield stands_for(ours(found[2]), found[2])
        yield holds(f"sizeof({ours(found[2])}) == sizeof({found[2]})", found[2])
        for name in re.findall(r"(?:^|,)\s*(\w+)", found[1]):
            yield holds(f"int64_t({ours(name)}) == int64_t({name})", name)
    elif found := re.fullmatch(r"typedef struct \{(.*)\} (\w+)", declaration):
        for tag in re.findall(r"struct (nccl\w+) \*", found[1]):
            yield stands_for(ours(tag), tag)
        yield from structure_checks(found[2], found[1])
    elif found := re.fullmatch(r"[\w *]+?\b(nccl\w+)\(.*\)", declaration):
        if found[1] not in UNDECLARED:
            yield holds(f"same_call(&{ours(found[1])}, &{found[1]})", found[1])
    else:
        yield f"#error unchecked: {declaration}"


# alike() lets any two integers of one size pass, but two parameters could then change places.
SAME_CALL = """
template <typename Ours, typename Theirs> constexpr bool same_type() {
    if constexpr (std::is_arithmetic_v<Ours> || std::is_enum_v<Ours>)
        return std::is_same_v<typename VendorsOf<Ours>::Type, Theirs>;
    return alike<Ours, Theirs>();
}
template <typename A, typename... Ours, typename B, typename... Theirs>
constexpr bool same_call(A (*)(Ours...), B (*)(Theirs...)) {
    if constexpr (sizeof...(Ours) == sizeof...(Theirs))
        return same_type<A, B>() && (same_type<Ours, Theirs>() && ...);
    return false;
}
"""


def complaints(text, folder):
    for name, content in (CUDA | {"ours.h": text}).items():
        (folder / name).write_text(content)
    code = " ".join(" ".join(own_lines(folder / "ours.h")).split())
    lines = [PREAMBLE, SAME_CALL]
    for declaration in re.findall(r"((?:[^;{]|\{[^}]*\})+);", code):
        lines += checks(declaration.strip())
    (folder / "check.cpp").write_text("\n".join(lines))
    folders = ["-I", folder, "-isystem", nvidias_folder() / "include", "-I", ROOT / "tests/ze"]
    options = ["-std=c++17", "-fsyntax-only", "-Wno-deprecated-declarations"]
    done = run("c++", *options, *folders, folder / "check.cpp", status=None)
    return done.stderr if done.returncode else ""


def test_declarations_match(tmp_path):
    assert not (said := complaints(HEADER.read_text(), tmp_path)), said


# What is right, a mistake in its place, and what the complaint must say.
MISTAKES = [
    ("NCCL_UNIQUE_ID_BYTES 128", "NCCL_UNIQUE_ID_BYTES 64", "NCCL_UNIQUE_ID_BYTES differs"),
    ("ncclMax,\n    ncclMin,", "ncclMin,\n    ncclMax,", "ncclMin differs"),
    ("int splitShare, trafficClass;", "", "ncclConfig_t.commName differs"),
    ("int nRanks, rank, stride;", "int nRanks, rank;", "ncclTeam_t differs"),
    ("ncclMemAlloc(void **memory, size_t", "ncclMemAlloc(void **memory, int", "MemAlloc differs"),
    ("ncclRedOpDestroy(ncclRedOp_t", "ncclRedOpDestroy(ncclDataType_t", "RedOpDestroy differs"),
    ("ncclGetUniqueId(ncclUniqueId *", "ncclGetUniqueId(ncclUniqueId ", "GetUniqueId differs"),
    ("ncclCommAbort(ncclComm_t", "ncclCommAbort(ncclWindow_t", "ncclCommAbort differs"),
    ("typedef uint32_t", "extern int ncclNew;\ntypedef uint32_t", "unchecked: extern int"),
]


def test_mistakes_are_caught(tmp_path):
    text = HEADER.read_text()
    for right, wrong, _ in MISTAKES:
        assert right in text
        text = text.replace(right, wrong, 1)
    said = complaints(text, tmp_path)
    assert [complaint for *_, complaint in MISTAKES if complaint not in said] == []


def symbols(which, *libraries):
    lines = run("nm", "-D", f"--{which}-only", *libraries).stdout.splitlines()
    return {words[-1] for line in lines if len(words := line.split()) > 1}


def test_the_exported_names_are_nvidias():
    assert symbols("defined", BUILT) == symbols("defined", nvidias_folder() / "lib/libnccl.so.2")


def test_every_name_that_torch_binds_is_exported():
    nvidias_folder()  # without it, this torch is not built for CUDA
    libraries = Path(importlib.util.find_spec("torch").origin).parent.glob("lib/*.so")
    bound = {name for name in symbols("undefined", *libraries) if re.match("p?nccl", name)}
    assert "ncclAllReduce" in bound and bound <= symbols("defined", BUILT)


def test_the_library_loads_beside_a_libferry_that_lacks_its_functions(tmp_path):
    soname = re.search(r"\[(libferry.*?)]", run("readelf", "-d", BUILT).stdout)[1]
    run("cc", "-shared", "-x", "c", os.devnull, f"-Wl,-soname,{soname}", "-o", tmp_path / soname)
    env = {"LD_PRELOAD": str(BUILT), "LD_LIBRARY_PATH": str(tmp_path)}
    assert str(tmp_path / soname) in run("cat", "/proc/self/maps", env=env).stdout


def test_the_library_has_nccls_soname_and_needs_no_driver():
    dynamic = run("readelf", "-d", BUILT).stdout
    assert "soname: [libnccl.so.2]" in dynamic and "[libferry.so" in dynamic
    assert not re.search(r"\[lib(cuda|stdc)", dynamic)


def test_an_id_from_nvidias_library_is_named():
    script = """import ctypes, sys
nvidia, ferry = map(ctypes.CDLL, sys.argv[1:])
assert nvidia.ncclGetUniqueId(made := ctypes.create_string_buffer(128)) == 0
assert ferry.ferry_comm_create_from_id(ctypes.byref(ctypes.c_void_p()), 2, made, 1, None) != 0
ferry.ferry_last_error.restype = ctypes.c_char_p
print(ferry.ferry_last_error().decode())"""
    libraries = [nvidias_folder() / "lib/libnccl.so.2", BUILD / "libferry.so"]
    done = run(sys.executable, "-c", script, *libraries, env={"NCCL_SOCKET_IFNAME": "=lo"})
    assert "NVIDIA's NCCL made the unique id" in done.stdout
