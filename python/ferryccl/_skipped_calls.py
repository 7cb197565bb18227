"""Tells Ferry of a collective that raised in torch's own Python code, and so never reached it. If
that happened on one rank only, its next call must not pair with the others' earlier one."""

import contextlib
import functools
import sys
import traceback
from typing import Any

import torch.distributed as dist
from torch.distributed import c10d_logger

from ferryccl import _compatibility

COLLECTIVES = ("all_", "barrier", "broadcast", "gather", "reduce", "scatter")


def note(group: Any, error: BaseException) -> None:
    """Counts an error once, however many of torch's functions it passes through."""
    if not _compatibility.has_ferry(group) or getattr(error, "_ferry_has_noted", False):
        return
    from ferryccl import _backend

    vars(error)["_ferry_has_noted"] = True
    _backend.refuse(group, str(error) or repr(error))


def _came_after_the_call(error: BaseException) -> bool:
    """An object collective unpickles what it has received last of all."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "_tensor_to_object" for frame, _ in frames)


def _group_among(arguments: list[Any]) -> Any:
    for argument in arguments:
        if isinstance(argument, dist.ProcessGroup):
            return argument
        if type(argument) is int and argument == dist.GroupMember.NON_GROUP_MEMBER:
            return None
    return dist.group.WORLD


def install() -> None:
    """torch calls this function when one of its own raises. That reaches a collective however it
    was imported, and costs a call that succeeds nothing."""
    original = c10d_logger._get_msg_dict

    @functools.wraps(original)
    def note_and_describe(name: str, /, *args: Any, **kwargs: Any) -> Any:
        error = sys.exc_info()[1]
        if error and name.lstrip("_").startswith(COLLECTIVES) and not _came_after_the_call(error):
            with contextlib.suppress(Exception):  # the program must get its own error
                note(_group_among([*args, *kwargs.values()]), error)
        return original(name, *args, **kwargs)

    c10d_logger._get_msg_dict = note_and_describe
