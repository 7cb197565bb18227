"""The back ends that can be taken over, and those that are. FERRY_REPLACE is read at each use, as
notebooks and Ray set it after `import torch`."""

import os

CLASS_NAMES = {"xccl": "ProcessGroupXCCL", "nccl": "ProcessGroupNCCL", "gloo": "ProcessGroupGloo"}
REPLACEABLE = {*CLASS_NAMES, "ccl"}


def replaced() -> set[str]:
    """The names in FERRY_REPLACE, misspelt ones included."""
    value = os.environ.get("FERRY_REPLACE")
    return set(value.split(",")) - {"none"} if value else set()


def in_backend_string(backend: object) -> set[str]:
    """The names in a string such as "nccl" or "xpu:xccl,cpu:gloo"."""
    return {part.rpartition(":")[2] for part in str(backend).lower().split(",")}
