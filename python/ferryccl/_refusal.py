"""After a failed registration, refuses the groups that need Ferry's patches.

This may follow any fault in the rest of the package, or any change in torch, so it relies on little
of either, and is the one change to torch that is not in the table of _patches.py."""

import inspect
import os
from functools import partial
from typing import Any

import torch.distributed as dist

from ferryccl import _names, _patching


def _refuse(cause: Exception, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function`, unless the group needs Ferry. With no `name`, the back end is taken from
    the function's argument `backend`."""
    backend = name or inspect.signature(function).bind(*args, **kwargs).arguments.get("backend")
    asked, replaced = _names.in_backend_string(backend or "undefined"), _names.replaced()
    may_be_any = "undefined" in asked or replaced - _names.REPLACEABLE
    if asked & replaced or (replaced and may_be_any):
        raise RuntimeError(
            f"Ferry could not take over {', '.join(sorted(replaced))}: {cause!r}. "
            "To run without Ferry, set FERRY_REPLACE=none."
        ) from cause
    if "ferry" in asked or os.environ.get("FERRY_ISOLATE"):
        raise RuntimeError(f"Ferry cannot register with PyTorch: {cause!r}") from cause
    return function(*args, **kwargs)


def install(cause: Exception) -> None:
    # The public function refuses before the ranks connect. Every other group has a BackendConfig.
    _patching.wrap(partial(_refuse, cause, ""))(dist, "init_process_group")
    for name, class_name in [("", "BackendConfig"), *_names.CLASS_NAMES.items()]:
        if real := vars(dist).get(class_name):
            _patching.wrap(partial(_refuse, cause, name))(real, "__init__")
