"""What torch's Python code expects of a back end beyond its C++ interface."""

import copyreg
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _groups, _timeouts

Backend = torch._C._distributed_c10d.Backend


def _options(backend: Any) -> Any:
    return Backend.Options(backend.name(), _timeouts.of(backend))


# The attributes that Ferry adds to its back ends. Each function takes one and gives the value.
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "options": _options,
    "_set_default_timeout": lambda backend: backend.set_timeout,
    "_add_ephemeral_timeout": lambda backend: partial(_timeouts.extend, backend),
    # gloo's static methods, which make a device that Ferry ignores.
    "create_device": lambda _: dist.ProcessGroupGloo.create_device,
    "create_default_device": lambda _: dist.ProcessGroupGloo.create_default_device,
    # These do nothing: Ferry's split involves only its members, and its abort needs no group.
    "perform_nocolor_split": lambda _: lambda *_: None,
    "_group_start": lambda _: lambda *_: None,
    "_group_end": lambda _: lambda *_: None,
}


def add_attribute(owner: Any, attribute: str) -> None:
    def for_ferry_only(backend: Any) -> Any:
        if not _groups.is_ferry(backend):
            raise AttributeError(attribute)
        return ATTRIBUTES[attribute](backend)

    setattr(owner, attribute, property(for_ferry_only))


def allow_copying(*_: Any) -> None:
    copyreg.pickle(Backend.Options, lambda given: (type(given), (given.backend, given._timeout)))


def _new_error(was_interrupted: int, arguments: tuple[Any, ...]) -> Any:
    """Gives KeyboardInterrupt in place of an error that is made while Ctrl-C is waiting.

    Before 3.12, Python constructs an error from C++ only when it is looked at. If the constructor
    then raises, pybind11 reports a mismatch, so it returns the interrupt, which may come back here
    as its own argument. Python 3.10 would still match that by the error's class, so it must raise.
    """
    error_class, *args = arguments
    if args and isinstance(args[0], KeyboardInterrupt):
        return args[0]
    if not was_interrupted:
        return RuntimeError.__new__(error_class, *args)
    if sys.version_info < (3, 11):
        raise KeyboardInterrupt(*args)
    return KeyboardInterrupt(*args)


def raise_interrupts(owner: Any, attribute: str) -> None:
    from ferryccl import _backend

    getattr(owner, attribute).__new__ = _backend.catching_interrupts(_new_error)


def monitored_barrier(
    original: Any, /, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> Any:
    target = group or dist.group.WORLD
    if "cpu" not in _groups.ferry_backends(target):
        return original(group, timeout, wait_all_ranks)
    if timeout is None:
        timeout = dist.distributed_c10d.default_pg_timeout
    elif isinstance(timeout, int | float):
        timeout = timedelta(seconds=timeout)
    return target.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)


def ask_the_backend(original: Any, group: Any, /) -> Any:
    """Passes a call about sequence numbers on, whatever the group's type."""
    if group._get_backend_name() == "custom":
        for backend in _groups.ferry_backends(group).values():
            return getattr(backend, original.__name__)()
    return original(group)


def group_name(original: Any, group: Any, /) -> str:
    """Gives "gloo" for a group that has the custom type only because gloo is taken over."""
    name: str = original(group)
    backends = _groups.ferry_backends(group).values() if name == "custom" else ()
    return "gloo" if {backend.name() for backend in backends} == {"gloo"} else name


def ddp_logging_data(original: Any, model: Any, /) -> Any:
    """Names the back end in DDP's log, and adds what the log has for gloo."""
    data = original(model)
    backend = _groups.ferry_backends(model.process_group).get(model.device_type)
    if backend is not None and data.get("backend_name") == "custom":
        data["backend_name"] = backend.name()
        if backend.name() == "gloo":
            for variable in ("GLOO_SOCKET_IFNAME", "GLOO_DEVICE_TRANSPORT"):
                data[variable.lower()] = os.environ.get(variable, "N/A")
            data["gloo_num_threads"] = 2  # gloo's default, and the shim's completion threads
    return data


def pipeline_warm_up(original: Any, stage: Any) -> Any:
    operations = original(stage)
    for operation in operations:
        operation.tensor = operation.tensor.float()
    return operations


def synchronize_before_saving(check: Any, file: Any) -> None:
    """Waits for the GPU before torch.save truncates its file. torch itself waits only afterwards,
    when a stream-ordered failure would end the process with the old checkpoint lost."""
    check(file)
    if isinstance(file, (str, os.PathLike)) and torch.cuda.is_initialized():
        for card in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
            torch.cuda.current_stream(card).synchronize()
