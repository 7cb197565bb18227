"""A program that was compiled against version 0.1's header runs on today's library."""

import re

import pytest
from programs import BUILD, FERRY, ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

OLD, NEW = ROOT / "tests/c/abi/ferry_0_1.h", ROOT / "include/ferry.h"


def test_an_old_program_runs():
    program = BUILD / "tests/c/old_program"
    assert "[libferry.so.0.1]" in run("readelf", "-d", program).stdout
    lines = run(FERRY, "run", "-n", 3, program).stdout.splitlines()
    assert sorted(lines) == [f"rank {rank} is right" for rank in range(3)]


def test_constants_and_members_keep_their_values_and_places(tmp_path):
    header = OLD.read_text()
    values = re.findall(r"#define (FERRY_\w+) \(?-?\d", header)
    for body in re.findall(r"typedef enum \w+ \{(.*?)\}", header, re.S):
        values += re.findall(r"FERRY_\w+", body)
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.S):
        for declaration in body.split(";")[:-1]:
            member = re.search(r"(?<=\(\*)\w+|\w+$", declaration)[0]
            values += [f"offsetof({struct}, {member})", f"sizeof((({struct} *)0)->{member})"]
    values.append("sizeof(ferry_store)")  # it has no size member, so it can never grow
    lines = "".join(f'printf("{value} %ld\\n", (long)({value}));\n' for value in values)
    (tmp_path / "values.c").write_text(f"#include <stdio.h>\nint main(void) {{\n{lines}}}\n")

    def values_under(path):
        run("cc", "-include", path, tmp_path / "values.c", "-o", tmp_path / "values")
        return run(tmp_path / "values").stdout.splitlines()

    assert "offsetof(ferry_config, parent) 64" in values_under(OLD)
    assert values_under(NEW) == values_under(OLD)


def test_functions_keep_their_types(tmp_path):
    old = re.findall(r"^FERRY_API [^;]*;", OLD.read_text(), re.M)
    names = [re.search(r"(\w+)\(", declaration)[1] for declaration in old]
    uses = "".join(f"typedef __typeof__({name}) {name}_exists;\n" for name in names)
    (tmp_path / "both.c").write_text(uses + "\n".join(old))
    run("cc", "-fsyntax-only", "-Werror", "-include", NEW, tmp_path / "both.c")
    assert len(names) == 38
