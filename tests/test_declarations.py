"""Ferry's own Level Zero and CUDA declarations agree with the vendors' headers.

Each declaration becomes assertions in C++. One that is not understood fails the test.
"""

import re
from functools import cache

import pytest
from level_zero import HEADERS, UNPACKED, installed
from programs import ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]


class LevelZero:
    header = ROOT / "src/device/ze_driver.h"
    folder = HEADERS
    options = ()
    includes = (
        "level_zero/ze_api.h",
        "level_zero/loader/ze_loader.h",
        "level_zero/driver_experimental/zex_driver.h",
    )

    @staticmethod
    def name(ours):
        if ours.startswith("L0_"):
            return ours.replace("L0_HANDLE", "ZEL_HANDLE").replace("L0_", "ZE_")
        return f"{ours}_t"

    @staticmethod
    def handle(ours):
        return f"{ours}_handle_t"

    @staticmethod
    def function(field, symbols):
        return field, []


class Cuda:
    header = ROOT / "src/device/cuda_driver.h"
    folder = UNPACKED / "cuda/include"
    # With this, cuda.h declares every version of a function under the symbol that is exported.
    options = ("-D__CUDA_API_VERSION_INTERNAL",)
    includes = ("cuda.h",)

    @staticmethod
    def name(ours):
        return CUDA_NAMES.get(ours, f"no_name_in_cuda_h_for_{ours}")

    handle = name

    @staticmethod
    def function(field, symbols):
        symbol = symbols[field]
        plain = re.sub(r"_v\d+$", "", symbol)
        is_wanted = symbol in CUDA_12_SYMBOLS or symbol == current_cuda_symbols().get(plain, plain)
        return symbol, [holds(int(is_wanted), f"the version of {field}")]


@cache
def current_cuda_symbols() -> dict[str, str]:
    """A function has several versions, and cuda.h maps its plain name to the current one."""
    macros = run("cc", "-E", "-dM", installed(Cuda.folder) / "cuda.h").stdout
    return dict(re.findall(r"^#define (cu\w+) (?:\w+\()?(cu\w+)", macros, re.M))


# Drivers for CUDA 12.0 lack the current versions of these, and newer drivers export both.
CUDA_12_SYMBOLS = {
    "cuStreamGetCaptureInfo_v2",
    "cuStreamUpdateCaptureDependencies",
    "cuGraphAddDependencies",
    "cuGraphRemoveDependencies",
}

CUDA_NAMES = {
    "cu_result": "CUresult",
    "cu_pointer": "CUdeviceptr",
    "cu_block": "CUmemGenericAllocationHandle",
    "cu_context": "CUcontext",
    "cu_stream": "CUstream",
    "cu_event": "CUevent",
    "cu_module": "CUmodule",
    "cu_function": "CUfunction",
    "cu_graph": "CUgraph",
    "cu_node": "CUgraphNode",
    "cu_replay": "CUgraphExec",
    "cu_uuid": "CUuuid",
    "cu_location": "CUmemLocation",
    "cu_allocation_properties": "CUmemAllocationProp",
    "cu_access": "CUmemAccessDesc",
    "cu_launch_value": "CUlaunchAttributeValue",
    "cu_launch_attribute": "CUlaunchAttribute",
    "cu_launch_config": "CUlaunchConfig",
    "CU_SUCCESS": "CUDA_SUCCESS",
    "CU_OUT_OF_MEMORY": "CUDA_ERROR_OUT_OF_MEMORY",
    "CU_NOT_READY": "CUDA_ERROR_NOT_READY",
    "CU_ALREADY_REGISTERED": "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
    "CU_CAPTURE_INVALIDATED": "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
    "CU_NON_BLOCKING_STREAM": "CU_STREAM_NON_BLOCKING",
    "CU_EVENT_WITHOUT_TIMING": "CU_EVENT_DISABLE_TIMING",
    "CU_REGISTER_PORTABLE": "CU_MEMHOSTREGISTER_PORTABLE",
    "CU_REGISTER_MAPPED": "CU_MEMHOSTREGISTER_DEVICEMAP",
    "CU_WAIT_CYCLIC_AT_LEAST": "CU_STREAM_WAIT_VALUE_GEQ",
    "CU_WRITE_AFTER_FENCE": "CU_STREAM_WRITE_VALUE_DEFAULT",
    "CU_NOT_CAPTURING": "CU_STREAM_CAPTURE_STATUS_NONE",
    "CU_CAPTURING": "CU_STREAM_CAPTURE_STATUS_ACTIVE",
    "CU_CAPTURE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
    "CU_ADD_DEPENDENCIES": "CU_STREAM_ADD_CAPTURE_DEPENDENCIES",
    "CU_SET_DEPENDENCIES": "CU_STREAM_SET_CAPTURE_DEPENDENCIES",
    "CU_JIT_MOST_REGISTERS": "CU_JIT_MAX_REGISTERS",
    "CU_ATTRIBUTE_INTEGRATED": "CU_DEVICE_ATTRIBUTE_INTEGRATED",
    "CU_ATTRIBUTE_PCI_BUS": "CU_DEVICE_ATTRIBUTE_PCI_BUS_ID",
    "CU_ATTRIBUTE_PCI_DEVICE": "CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID",
    "CU_ATTRIBUTE_PCI_DOMAIN": "CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID",
    "CU_ATTRIBUTE_GENERATION": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "CU_LAUNCH_EARLY": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "CU_LAUNCH_SYNC_DOMAIN": "CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN",
    "CU_SYNC_DOMAIN_REMOTE": "CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE",
    "CU_ALLOCATION_PINNED": "CU_MEM_ALLOCATION_TYPE_PINNED",
    "CU_LOCATION_DEVICE": "CU_MEM_LOCATION_TYPE_DEVICE",
    "CU_ACCESS_READ_WRITE": "CU_MEM_ACCESS_FLAGS_PROT_READWRITE",
}
# Ferry's own functions and variables, which no vendor declares.
OWN = r"extern struct \w+ \w+|(ferry_result |const char \*)(ze|cuda)_[a-z_]+\(.*\)"


def holds(condition, subject):
    return f'static_assert({condition}, "{subject} differs");'


def stands_for(ours, theirs):
    return f"template <> struct VendorsOf<{ours}> {{ using Type = {theirs}; }};"


def structure_checks(ours, theirs, body):
    fields = re.findall(r"(\w+)(?:\[[^]]*\])*\s*[,;]", body)
    yield stands_for(ours, theirs)
    yield holds(f"sizeof({ours}) == sizeof({theirs})", ours)
    for field in fields:
        yield holds(f"offsetof({ours}, {field}) == offsetof({theirs}, {field})", f"{ours}.{field}")
        yield holds(f"alike<decltype({ours}::{field}), decltype({theirs}::{field})>()", field)
    # The compiler's warning finds a missing field that would hide in padding.
    yield f"{theirs} whole_{ours} = {{{'{}, ' * len(fields)}}};"


def function_checks(vendor, table, body, symbols):
    for member in filter(str.strip, body.split(";")):
        found = re.fullmatch(r"[\w\s*]+\(\*\(?(\w+)\)?\)\(.*\)\s*", member)
        if not found:
            yield f"#error unchecked: {member}"
            continue
        field = found[1]
        theirs, more = vendor.function(field, symbols)
        yield holds(f"alike<decltype({table}::{field}), decltype(&{theirs})>()", field)
        yield from more


def checks(vendor, declaration, symbols):
    if found := re.fullmatch(r"typedef struct (\w+) \*(\w+)", declaration):
        tag, ours = found.groups()
        yield stands_for(f"struct {tag}", f"std::remove_pointer_t<{vendor.handle(ours)}>")
        yield holds(f"alike<{ours}, {vendor.handle(ours)}>()", ours)
    elif found := re.fullmatch(r"typedef [\w ]+ (\w+)", declaration):
        yield holds(f"alike<{found[1]}, {vendor.name(found[1])}>()", found[1])
    elif found := re.fullmatch(r"enum \{(.*)\}", declaration):
        for ours in re.findall(r"(?:^|,)\s*(\w+)", found[1]):
            yield holds(f"int64_t({ours}) == int64_t({vendor.name(ours)})", ours)
    elif found := re.fullmatch(r"union (\w+) \{.*\}", declaration):
        ours, theirs = found[1], vendor.name(found[1])
        yield stands_for(ours, theirs)
        yield holds(f"sizeof({ours}) == sizeof({theirs})", ours)
    elif found := re.fullmatch(r"struct (\w+) \{(.*)\}", declaration):
        ours, body = found.groups()
        if "(*" in body:
            yield from function_checks(vendor, ours, body, symbols)
        else:
            yield from structure_checks(ours, vendor.name(ours), body)
    else:
        yield f"#error unchecked: {declaration}"


def own_lines(header):
    """The header once preprocessed, less what it includes and its macros that take arguments."""
    inside = False
    folders = ["-I", ROOT / "src", "-I", ROOT / "include"]
    for line in run("cc", "-E", "-dD", *folders, header).stdout.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            inside = marker[1] == str(header)
        elif inside and not re.match(r"#define \w+\(|#undef|#pragma", line):
            yield f"{line};" if line.startswith("#") else line


def complaints(vendor, text, folder):
    header, program = folder / "ours.h", folder / "check.cpp"
    header.write_text(text)
    symbols = dict(re.findall(r"\bX\((\w+), (cu\w+)", text))
    code = " ".join(" ".join(own_lines(header)).split())
    lines = [f"#include <{name}>" for name in (*vendor.includes, "alike.hpp")]
    for declaration in map(str.strip, re.findall(r"((?:[^;{]|\{[^}]*\})+);", code)):
        if not re.fullmatch(OWN, declaration):
            lines += [f"{declaration};", *checks(vendor, declaration, symbols)]
    program.write_text("\n".join(lines))
    folders = ["-isystem", installed(vendor.folder), "-I", ROOT / "tests/ze"]
    options = ["-std=c++17", "-fsyntax-only", "-Werror=missing-field-initializers"]
    done = run("c++", *options, *vendor.options, *folders, program, status=None)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("vendor", [LevelZero, Cuda])
def test_declarations_match(vendor, tmp_path):
    assert not (said := complaints(vendor, vendor.header.read_text(), tmp_path)), said


# What is right, a mistake in its place, and what the complaint must say. The mistakes are made all
# at once, as the compiler reports each.
MISTAKES = {
    LevelZero: [
        ("L0_EVENT_SCOPE_FLAG_HOST = 4", "L0_EVENT_SCOPE_FLAG_HOST = 2", "FLAG_HOST differs"),
        ("index, signal, wait;", "index, wait, signal;", "ze_event_desc.signal differs"),
        ("uint64_t totalSize;", "uint32_t totalSize;", "totalSize differs"),
        ("size_t maxMemoryFill", "void *maxMemoryFill", "maxMemoryFillPatternSize differs"),
        ("uint32_t flags, count;", "uint32_t flags;", "missing initializer"),
        (
            "Synchronize, ze_event, uint64_t",
            "Synchronize, ze_event, uint32_t",
            "Synchronize differs",
        ),
        ("X(zeMemFree, ze_context, void *)", "X(zeMemFree, void *)", "zeMemFree differs"),
        ("X(zeEventDestroy, ze_event)", "X(zeEventDestroy, ze_device)", "zeEventDestroy differs"),
        ("ze_device, uint8_t *)", "ze_device, uint32_t *)", "zeDeviceCanAccessPeer differs"),
        ("(ze_driver, void *, size_t)", "(ze_driver, void *, int)", "ExternalPointer differs"),
        ("struct ze_loader {", "int zeNew(void);\nstruct ze_loader {", "unchecked: int zeNew"),
        ("struct ze_extensions", "#define L0_NEW 1\nstruct ze_extensions", "unchecked: #define"),
    ],
    Cuda: [
        ("CU_NOT_READY = 600,", "CU_NOT_READY = 601,", "CU_NOT_READY differs"),
        ("CU_SUCCESS = 0,", "CU_SUCCESS = 0, CU_NEW,", "no_name_in_cuda_h_for_CU_NEW"),
        ("unsigned long long cu_block", "unsigned cu_block", "cu_block differs"),
        ("int type, id;", "int id, type;", "cu_location.id differs"),
        ("cuMemFree_v2,", "cuMemFree,", "memory_free differs"),
        ("cuEventDestroy_v2,", "cuEventDestroy,", "the version of event_destroy differs"),
        ("cuGraphAddDependencies,", "cuGraphAddDependencies_v2,", ": graph_add_edges differs"),
        ("cuEventQuery, cu_event", "cuEventQuery, cu_stream", "event_query differs"),
    ],
}


@pytest.mark.parametrize("vendor", MISTAKES)
def test_mistakes_are_caught(vendor, tmp_path):
    text = vendor.header.read_text()
    for right, wrong, _ in MISTAKES[vendor]:
        assert right in text
        text = text.replace(right, wrong, 1)
    said = complaints(vendor, text, tmp_path)
    assert [complaint for *_, complaint in MISTAKES[vendor] if complaint not in said] == []
