"""Build ids, and a library that has another."""

import re

from programs import BUILD, run


def build_id(build):
    return int(re.search(r"0x\w+", (build / "build_id.c").read_text())[0], 16)


def derive_build_id(tree):
    """As any build of that tree does, but compiling nothing else."""
    if not (tree / "build/Makefile").exists():
        run("cmake", "-S", tree, "-B", tree / "build", "-G", "Unix Makefiles")
    run("make", "-C", tree / "build", "cmake_check_build_system", "build_id.o")
    return build_id(tree / "build")


def another_build(folder, number=2):
    """Gives the path of a libferry that differs only in its build id."""
    (folder / "id.c").write_text(f"const unsigned build_id = {number};")
    rest = ["-Wl,--whole-archive", BUILD / "libferry_internal.a", "-Wl,--no-whole-archive"]
    library = folder / "libferry.so"
    options = ["-shared", "-fPIC", "-pthread", "-Wl,--allow-multiple-definition"]
    run("cc", *options, folder / "id.c", *rest, "-ldl", "-lm", "-o", library)
    return str(library)
