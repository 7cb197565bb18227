"""Calls go downward: between folders as docs/design.md orders them, and with no cycle among files.

A call is any use of another file's function or variable, as the objects' symbols show it.
"""

import graphlib
import re
from pathlib import PurePath

import pytest
from objects import library_objects
from programs import ROOT, run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]


def rows_of_folders(design):
    """Returns the row of each folder of src/ in the table under "Layout", counted from the top."""
    section = design.partition("\n## Layout\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\|(.*?)\|", section, re.M)
    return {
        folder: row
        for row, cell in enumerate(first_cells)
        for folder in re.findall(r"`(src/[^`]+)/`", cell)
    }


def calls_between(objects):
    """Returns the symbols that a source takes from another, by caller and callee."""
    owners, uses = {}, set()
    for source, path in objects:
        for line in run("nm", "--extern-only", "--portability", path).stdout.splitlines():
            symbol, kind = line.split()[:2]
            if kind in "Uvw":
                uses.add((source, symbol))
            else:
                owners[symbol] = source
    calls = {}
    for source, symbol in sorted(uses):
        if owners.get(symbol, source) != source:
            calls.setdefault((source, owners[symbol]), []).append(symbol)
    return calls


def folder_of(source):
    return str(PurePath(source).parent)


def fault_in(calls, rows):
    """Describes one call that does not go downward or one cycle, or returns None."""
    order = graphlib.TopologicalSorter()
    for (caller, callee), symbols in calls.items():
        above, below = folder_of(caller), folder_of(callee)
        if above != below and rows[above] >= rows[below]:
            return f"{caller} uses {', '.join(symbols)} of {callee}, which is not below it"
        order.add(callee, caller)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return "these call each other: " + " -> ".join(error.args[1])
    return None


def complaint(objects, design):
    rows, folders = rows_of_folders(design), {folder_of(source) for source, _ in objects}
    if folders != rows.keys():
        return f"the table and the sources differ in {', '.join(sorted(folders ^ rows.keys()))}"
    return fault_in(calls_between(objects), rows)


def test_calls_go_downward():
    assert complaint(library_objects(), (ROOT / "docs/design.md").read_text()) is None


MADE_UP_DESIGN = """
## Layout

| Folder | Job |
|---|---|
| `cli/`, `src/top/` | Calls `src/low/` |
| `src/left/`, `src/right/` | Share a row |
| `src/low/` | Calls nothing |

## Next

| `src/new/` | Is in another table |
"""
# Each file defines the function that it is named after, and calls those listed.
MADE_UP = {"top/a": "bc", "left/b": "d", "right/c": "", "low/d": "e", "low/e": "f", "low/f": ""}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"low/f": "c"}, "src/low/f.c uses c of src/right/c.c, which is not below it"),
        ({"left/b": "c"}, "src/left/b.c uses c of src/right/c.c, which is not below it"),
        ({"low/f": "d"}, "src/low/d.c -> src/low/e.c"),
        ({"new/g": ""}, "differ in src/new"),
    ],
    ids=["good", "up", "across", "cycle", "unlisted"],
)
def test_the_check_on_made_up_objects(change, expected, tmp_path):
    objects = []
    for file, callees in (MADE_UP | change).items():
        name = PurePath(file).name
        body = "".join(f"void {callee}(void); {callee}();" for callee in callees)
        (source := tmp_path / f"{name}.c").write_text(f"void {name}(void) {{ {body} }}")
        run("cc", "-c", source, "-o", source.with_suffix(".o"))
        objects.append((f"src/{file}.c", source.with_suffix(".o")))
    found = complaint(objects, MADE_UP_DESIGN)
    assert expected in found if expected else found is None


def files_of_src_included_by(sources):
    """Returns the included files of src/, whether found beside the source or on the path."""
    src, found = ROOT.resolve() / "src", set()
    for source in sources:
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.M):
            paths = [(folder / name).resolve() for folder in (source.parent, src)]
            found |= {p.relative_to(src) for p in paths if p.is_file() and p.is_relative_to(src)}
    return set(map(str, found))


def test_includes_are_found_however_they_are_spelt(tmp_path):
    lines = ['#include "ferry.h"', "# include <base/error.h>", '#include "../src/base/text.h"']
    (source := tmp_path / "a.c").write_text("\n".join(lines))
    assert files_of_src_included_by([source]) == {"base/error.h", "base/text.h"}


def test_the_shim_includes_nothing_of_src():
    sources = list((ROOT / "c10d").rglob("*pp"))
    assert sources and not files_of_src_included_by(sources)


def test_the_command_includes_only_base_and_the_inspection_header():
    sources = [*(ROOT / "cli").rglob("*.[ch]"), ROOT / "src/inspect/inspect.h"]
    included = files_of_src_included_by(sources)
    assert {name for name in included if not name.startswith("base/")} == {"inspect/inspect.h"}


def test_the_nccl_layer_includes_nothing_of_ferrys_but_the_public_header():
    sources = list((ROOT / "nccl").glob("*.[ch]"))
    text = "".join(source.read_text() for source in sources)
    quoted = set(re.findall(r'^\s*#\s*include\s*"(.+?)"', text, re.M))
    assert quoted - {source.name for source in sources} == {"ferry.h"}
    assert not files_of_src_included_by(sources)
