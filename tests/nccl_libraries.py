"""Ferry's libnccl.so.2, and NVIDIA's, which comes with torch's CUDA wheels."""

import importlib.util
import os
from pathlib import Path

import pytest
from programs import BUILD, run

BUILT = BUILD / "nccl/libnccl.so.2"
# A program that links NCCL. It prints the file that each way of calling NCCL leads to.
CALLER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
int ncclGetVersion(int *version);
static void print_file(void *function) {
    Dl_info found;
    puts(dladdr(function, &found) ? found.dli_fname : "none");
}
int main(void) {
    print_file((void *)ncclGetVersion);
    print_file(dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclGetVersion"));
    return ncclGetVersion(&(int){0});
}
"""


def nvidias_folder():
    """Skips for want of it, except in CI, which must have everything."""
    nvidia = importlib.util.find_spec("nvidia")
    for folder in nvidia.submodule_search_locations if nvidia else []:
        if (Path(folder) / "nccl/include/nccl.h").exists():
            return Path(folder) / "nccl"
    (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the nvidia-nccl wheel")


def another_nccl(folder, name="libnccl.so.2"):
    """Builds a library that has NCCL's soname, and is not Ferry's."""
    (folder := folder / "other").mkdir(exist_ok=True)
    (folder / "nccl.c").write_text("int ncclGetVersion(int *version) { return *version = 0; }")
    options = ["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2"]
    run("cc", *options, folder / "nccl.c", "-o", folder / name)
    return folder / name


def direct_caller(folder, *options):
    """Builds CALLER with an RPATH to another NCCL, as torch has. That outranks LD_LIBRARY_PATH."""
    other = another_nccl(folder)
    (folder / "caller.c").write_text(CALLER)
    linking = [other, f"-Wl,--disable-new-dtags,-rpath,{other.parent}", "-ldl"]
    run("cc", "-fPIE", "-pie", *options, folder / "caller.c", *linking, "-o", folder / "caller")
    return folder / "caller"


def folders_called(done):
    """The folders of the libraries that CALLER has reached."""
    lines = done.stdout.splitlines()
    assert len(lines) == 2
    return {Path(line).parent for line in lines}
