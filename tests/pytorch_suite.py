"""Runs the distributed_test that torch's wheel holds, under the name gloo, on 2 ranks.

pytorch_suite.py REPORT.json cpu|cuda [PATTERN]

Under `ferry run --replace gloo` it tests Ferry, and otherwise gloo itself.
"""

import json
import os
import re
import sys
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
# The suite asks whether there are cards before it forks, and this way of asking survives a fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch._dynamo
import torch.multiprocessing
from torch.testing._internal import common_distributed
from torch.testing._internal.distributed import distributed_test

common_distributed.TIMEOUT_DEFAULT = 60


class Cases(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(torch.multiprocessing.get_context(self.start_method).Process)


def main(report, device, pattern=""):
    Cases.start_method = "fork" if device == "cpu" else "spawn"
    names = [n for n in unittest.defaultTestLoader.getTestCaseNames(Cases) if re.search(pattern, n)]
    outcomes = {}
    for name in names:
        result = unittest.TestResult()
        Cases(name).run(result)
        failures = result.errors + result.failures
        outcomes[name] = failures[0][1] if failures else "skipped" if result.skipped else "passed"
    with open(report, "w") as file:
        json.dump(outcomes, file, indent=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
