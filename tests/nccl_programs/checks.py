"""What the rank scripts share. Each is run as `SCRIPT FOLDER`, and the ranks meet there."""

import faulthandler
import os
import pickle
import sys
import time
import traceback
from pathlib import Path

import numpy as np

RANK, SIZE = int(os.environ["RANK"]), 2
PEER = 1 - RANK
FOLDER = Path(sys.argv[1])
POISON = 96
# One for the kernels, and one for the copy engines.
COUNTS = (1001, (1 << 20) + 3)
SECONDS_A_CHECK = 30
_faults = []


def values(count, of=RANK, salt=0):
    """Whole numbers from 1 to 7 that differ by rank and position, and are exact in any type."""
    return np.random.default_rng([of, salt]).integers(1, 8, count).astype(np.float32)


def everyones(count, salt=0):
    return np.stack([values(count, of, salt) for of in range(SIZE)])


def expect(holds, what):
    """Notes a fault and goes on, so that the ranks stay in step for the later checks."""
    if not holds:
        _faults.append(what)
        print(f"wrong: {what}", flush=True)


def expect_same(actual, wanted, what, tolerance=0):
    actual, wanted = np.ravel(actual), np.ravel(wanted)
    if actual.size != wanted.size:
        expect(False, f"{what}: {actual.size} values, not {wanted.size}")
    elif (wrong := np.flatnonzero(~(abs(actual - wanted) <= tolerance))).size:
        at = wrong[0]
        first = f"value {at} is {actual[at]}, not {wanted[at]}"
        expect(False, f"{what}: {wrong.size} of {actual.size} differ; {first}")


def tell(news, content=None):
    draft = FOLDER / f"draft of {RANK}"
    draft.write_bytes(pickle.dumps(content))
    draft.rename(FOLDER / news)


def hear(news):
    while not (FOLDER / news).exists():
        time.sleep(0.005)
    return pickle.loads((FOLDER / news).read_bytes())


def run(*checks):
    faulthandler.enable()
    for check in checks:
        faulthandler.dump_traceback_later(SECONDS_A_CHECK, exit=True)
        began, known = time.monotonic(), len(_faults)
        try:
            check()
        except Exception:
            expect(False, traceback.format_exc())
        verdict = "passed" if len(_faults) == known else "FAILED"
        print(f"{check.__name__} {verdict} in {time.monotonic() - began:.1f} s", flush=True)
        if _faults and check is checks[0]:  # the start, which all others need
            break
    if _faults:
        sys.exit(1)
    print("all passed", flush=True)
