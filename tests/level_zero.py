"""Running a program on the software Level Zero driver, or on Intel's own with no card."""

import functools
import os

import pytest
from programs import BUILD, ROOT, run

UNPACKED = BUILD / "level-zero"
HEADERS = UNPACKED / "debian/usr/include"
SOFTWARE_DRIVER = BUILD / "tests/ze/libsoftze.so"
RESIDENCY_SHIM = BUILD / "tests/ze/libresidency.so"
VIOLATION = 86
VALIDATION = {"ZE_ENABLE_VALIDATION_LAYER": "1", "ZE_ENABLE_PARAMETER_VALIDATION": "1"}


def installed(path):
    """Skips for want of `path`, except in CI, which must have everything."""
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs {path.name}: run tests/ze/install.sh, then make c-tests")
    return path


def library_path(*folders):
    inherited = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return ":".join([*map(str, folders), *inherited])


def software_driver(cards=2, **more):
    """The environment for the software driver, beneath Intel's loader. `more` adds variables."""
    return {
        "LD_LIBRARY_PATH": library_path(installed(UNPACKED / "loader")),
        "ZE_ENABLE_ALT_DRIVERS": str(installed(SOFTWARE_DRIVER)),
        "SOFTZE_CARDS": str(cards),
        **VALIDATION,
        **{name: str(value) for name, value in more.items()},
    }


def real_driver(*command, residency=False, libraries=()):
    """The command line and environment for Intel's driver, posing as two B60s that move no data.

    The driver needs a newer libc, so the command starts through that libc's dynamic linker. A
    child that it forks keeps the driver; a program that it executes needs the same prefix.
    zeVirtualMemMap and zeContextMakeMemoryResident succeed only with `residency`.
    `libraries` are further folders to load from.
    """
    system = UNPACKED / "debian/usr/lib/x86_64-linux-gnu"
    driver = RESIDENCY_SHIM if residency else system / "libze_intel_gpu.so.1"
    env = {
        "ZE_ENABLE_ALT_DRIVERS": str(installed(driver)),
        "NEOReadDebugKeys": "1",
        "SetCommandStreamReceiver": "1",
        "UseAubStream": "0",
        "UseExternalAllocatorForSshAndDsh": "0",
        "ProductFamilyOverride": "bmg-g21",
        "ForceDeviceId": "0xe211",
        "HardwareInfoOverride": "5x4x8",
        "CreateMultipleRootDevices": "2",
        **VALIDATION,
    }
    folders = ":".join(map(str, [system, *libraries]))
    return [system / "ld-linux-x86-64.so.2", "--library-path", folders, *command], env


def sycl_program_fixture(source, *flags):
    """A fixture that gives a function from a SYCL runtime to tests/ze's `source`, built for it."""

    @pytest.fixture(scope="module")
    def program_for(tmp_path_factory):
        @functools.cache
        def compiled(runtime):
            program = tmp_path_factory.mktemp(runtime.name) / "program"
            run(
                *["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-o", program],
                *["-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", "-isystem", runtime / "include"],
                ROOT / "tests/ze" / source,
                *[BUILD / "tests/ze/libsums.a", BUILD / "libferry_internal.a", *flags],
                *[*runtime.glob("lib/libsycl.so.*"), "-Wl,--allow-shlib-undefined"],
            )
            return program

        return compiled

    return program_for
