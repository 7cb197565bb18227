"""The library runs on its callers' threads, whose stacks may be small, so its frames must be."""

import pytest
from objects import library_objects
from programs import run

pytestmark = [pytest.mark.cpu, pytest.mark.side_by_side]

MAX_BYTES = 16 * 1024


def large_frames(objects):
    """Gives source and function for each frame that -fstack-usage finds too large or unbounded."""
    found = set()
    for source, path in objects:
        for line in path.with_suffix(".su").read_text().splitlines():
            place, size, kind = line.split("\t")
            if int(size) > MAX_BYTES or kind == "dynamic":
                # The compiler names its copies of a function as in "name.constprop".
                found.add((source, place.rpartition(":")[2].partition(".")[0]))
    return found


def test_no_frame_is_large():
    assert large_frames(library_objects()) == set()


def test_the_check_on_a_made_up_object(tmp_path):
    sizes = {"small": MAX_BYTES - 512, "large": MAX_BYTES + 1, "unbounded": "n"}
    functions = [f"void {f}(int n) {{ char a[{size}]; use(a); }}" for f, size in sizes.items()]
    (source := tmp_path / "a.c").write_text("\n".join(["void use(char *);", *functions]))
    run("cc", "-O2", "-fstack-usage", "-c", source, "-o", tmp_path / "a.o")
    assert large_frames([("a.c", tmp_path / "a.o")]) == {("a.c", "large"), ("a.c", "unbounded")}
