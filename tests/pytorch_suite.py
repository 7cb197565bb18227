"""Runs the distributed_test that torch's wheel holds, under the name gloo, on 2 ranks.

pytorch_suite.py REPORT.json cpu|cuda [PATTERN]

Under `ferry run --replace gloo` it tests Ferry, and otherwise gloo itself. With cuda, both ranks
use card 0, and a test that insists on another card counts as skipped.
"""

import contextlib
import json
import multiprocessing
import os
import re
import sys
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import one_card
import torch._dynamo

os.environ.update(BACKEND="gloo", WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
ON_CUDA = sys.argv[2] == "cuda"
if ON_CUDA:
    one_card.pretend()
    sys.modules["numba"] = None  # the suite would start CUDA through it
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

# The suite reads all that as it is imported.
from torch.testing._internal import common_distributed  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402

common_distributed.TIMEOUT_DEFAULT = 40
# Forking saves each test the import of torch, but this process must then never start CUDA.
FORK = multiprocessing.get_context("fork")
torch.cuda.is_available = lambda: False


class Cases(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(FORK.Process)

    @classmethod
    def _run(cls, *args, **kwargs):
        if ON_CUDA:
            one_card.start()
        with one_card.OnCard0() if ON_CUDA else contextlib.nullcontext():
            super()._run(*args, **kwargs)


def outcome_of(name):
    result = unittest.TestResult()
    Cases(name).run(result)
    failure = "".join(text for _, text in result.errors + result.failures)
    lacks_card = re.search("invalid device ordinal|Invalid device id|device >= 0", failure)
    return "skipped" if result.skipped or lacks_card else failure or "passed"


def main(report, _, pattern=""):
    names = [n for n in unittest.defaultTestLoader.getTestCaseNames(Cases) if re.search(pattern, n)]
    workers = max(len(os.sched_getaffinity(0)) // 2, 2)
    with ProcessPoolExecutor(workers, FORK) as pool:
        outcomes = {}
        for name, outcome in zip(names, pool.map(outcome_of, names), strict=True):
            outcomes[name] = outcome
            Path(report).write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
