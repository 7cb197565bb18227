"""The library's compiled objects."""

import json
import shlex
from pathlib import Path

from programs import BUILD, ROOT


def library_objects():
    """Gives (source, object) pairs, with the source's path from the root, as in "src/net/ip.c".

    They come from CMake's list of commands, as the build folder keeps the objects of deleted
    sources. A source that is compiled several times is in several pairs.
    """
    root, pairs = ROOT.resolve(), []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        if source.is_relative_to(root / "src"):
            output = Path(entry["directory"], words[words.index("-o") + 1])
            pairs.append((str(source.relative_to(root)), output))
    sources = {str(path.relative_to(root)) for path in root.glob("src/**/*.c")}
    assert {source for source, _ in pairs} == sources, "the build is stale; run `make c-tests`"
    return pairs
