"""Ferry's own declarations of libfabric's ABI agree with its headers."""

import re
from pathlib import Path

import pytest
from programs import ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

HEADER = ROOT / "src/net/libfabric.h"
PARTS = ("fabric", "fi_cm", "fi_domain", "fi_endpoint", "fi_errno", "fi_rma")
# libfabric allocates these, or they are its tables, so Ferry's may end early.
MAY_END_EARLY = r"lf_(ops.*|fid_.*|info|(tx|rx|ep|domain|fabric)_attr)"


def their_name(ours):
    return re.sub(r"^lf_(fid)?", lambda found: found[1] or "fi_", ours)


def conditions(text):
    for name in set(re.findall(r"\bLF_(\w+)", text)) - {"API_VERSION"}:
        yield f"(uint64_t)LF_{name} == (uint64_t)FI_{name}"
    for ours, body in re.findall(r"^struct (lf_\w+) \{(.*?)^\};", text, re.M | re.S):
        both = f"struct {ours}", f"struct {their_name(ours)}"
        if not re.fullmatch(MAY_END_EARLY, ours):
            yield f"sizeof({both[0]}) >= sizeof({both[1]})"
        for member in filter(str.strip, body.split(";")):
            field = (re.search(r"\(\*(\w+)\)", member) or re.search(r"(\w+)(\[\d+])?$", member))[1]
            if not field.startswith("unused"):
                yield " == ".join(f"offsetof({each}, {field})" for each in both)
                yield " == ".join(f"sizeof((({each} *)0)->{field})" for each in both)


def complaints(text, folder):
    lines = [*(f"#include <rdma/{part}.h>" for part in PARTS), text.replace("#pragma once", "")]
    lines += [f'_Static_assert({each}, "{each}");' for each in conditions(text)]
    (program := folder / "check.c").write_text("\n".join(lines))
    options = ["-fsyntax-only", "-w", "-I", ROOT / "src", "-I", ROOT / "include"]
    return run("cc", *options, program, status=None).stderr


def test_declarations_match_and_a_mistake_is_caught(tmp_path, require):
    require(Path("/usr/include/rdma/fabric.h").exists(), "libfabric's headers")
    text = HEADER.read_text()
    assert not (said := complaints(text, tmp_path)), said
    wrong = text.replace("LF_ENABLE = 6", "LF_ENABLE = 7").replace("unused[6]", "unused[5]")
    said = complaints(wrong, tmp_path)
    assert "FI_ENABLE" in said and "offsetof(struct lf_cq_err_entry, err)" in said
