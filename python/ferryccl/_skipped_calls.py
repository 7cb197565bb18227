"""Tells Ferry of a collective that raised in torch's own Python code, and so never reached it. If
that happened on one rank only, its next call must not pair with the others' earlier one."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from ferryccl import _groups, _shim

COLLECTIVES = ("all_", "barrier", "broadcast", "gather", "reduce", "scatter")


def _report(group: Any, error: BaseException) -> None:
    """Counts an error once, however many of torch's functions it passes through."""
    if _groups.has_ferry(group) and "_ferry_handled" not in vars(error):
        vars(error)["_ferry_handled"] = True
        reason, shim = (str(error) or repr(error)).encode(errors="replace"), _shim.load()
        if not shim.ferry_c10d_take_own_error(reason):
            for backend in set(_groups.ferry_backends(group).values()):
                shim.ferry_c10d_refuse(_shim.address_of(backend), reason)


def _group_among(arguments: list[Any]) -> Any:
    for argument in arguments:
        if isinstance(argument, dist.ProcessGroup):
            return argument
        if type(argument) is int and argument == dist.GroupMember.NON_GROUP_MEMBER:
            return None
    return dist.group.WORLD


def on_error(describe: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Reports a collective that raised. This patches the step at which torch describes a failed
    call for its log, which reaches a collective however it was imported and costs nothing on
    success."""
    error = sys.exc_info()[1]
    if error and name.lstrip("_").startswith(COLLECTIVES):
        with contextlib.suppress(Exception):  # the program must get its own error
            _report(_group_among([*args, *kwargs.values()]), error)
    return describe(name, *args, **kwargs)


def unpickle(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except Exception as error:
        vars(error)["_ferry_handled"] = True
        raise


@contextlib.contextmanager
def coalescing_manager(
    original: Any, /, group: Any = None, device: Any = None, *args: Any, **kwargs: Any
) -> Iterator[Any]:
    """Closes a region that an exception leaves, such as that of a refused batch of sends."""
    with original(group, device, *args, **kwargs) as region:
        try:
            yield region
        except BaseException as error:
            if _groups.has_ferry(group := group or dist.group.WORLD):
                if dist.distributed_c10d._world.pg_coalesce_state.pop(group, None):
                    _report(group, error)
                if device:
                    # A call that failed in the back end has closed the back end's region already.
                    with contextlib.suppress(RuntimeError):
                        group._end_coalescing(device)
            raise
