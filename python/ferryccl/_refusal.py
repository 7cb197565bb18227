"""After a failed registration, keeps a group that should be Ferry's off the real back end.

This may follow any fault in the rest of the package, or any change in torch, so it relies on little
of either."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ferryccl import _names


def _guard(function: Callable[..., Any], cause: Exception, name: str = "") -> Callable[..., Any]:
    """With no `name`, the function's argument `backend` says what it makes."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        backend = name or inspect.signature(function).bind(*args, **kwargs).arguments.get("backend")
        asked, replaced = _names.in_backend_string(backend or "undefined"), _names.replaced()
        may_be_any = "undefined" in asked or replaced - _names.REPLACEABLE
        if asked & replaced or (replaced and may_be_any):
            raise RuntimeError(
                f"Ferry could not take over {', '.join(sorted(replaced))}: {cause!r}. "
                "To run without Ferry, set FERRY_REPLACE=none."
            ) from cause
        return function(*args, **kwargs)

    return guarded


def install(cause: Exception) -> None:
    # The public function refuses before the ranks meet, and every other group passes the helper.
    dist.init_process_group = _guard(dist.init_process_group, cause)
    if helper := getattr(dist.distributed_c10d, "_new_process_group_helper", None):
        dist.distributed_c10d._new_process_group_helper = _guard(helper, cause)
    for name, class_name in _names.CLASS_NAMES.items():
        if real := vars(dist).get(class_name):
            real.__init__ = _guard(real.__init__, cause, name)
