"""What torch's Python code expects of a back end beyond its C++ interface. `install` runs when the
first Ferry group is made."""

import copyreg
import functools
import os
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ferryccl import _build, _imports

Backend = torch._C._distributed_c10d.Backend

names_in_use: set[str] = set()


def is_ferry(backend: Any) -> bool:
    """The shim has no Python class of its own, while the back ends that it stands in for do."""
    return type(backend) is Backend and backend.name() in names_in_use


def has_ferry(group: Any) -> bool:
    return isinstance(group, dist.ProcessGroup) and any(
        is_ferry(group._get_backend(device)) for device in group._device_types
    )


def _nothing_to_do(*_: Any) -> None:
    pass


def _warn_of_fixed_timeout(_: timedelta) -> None:
    warnings.warn("Ferry does not extend timeouts; set a longer one for the group", stacklevel=2)


def _add_to_backends(attribute: str, getter: Callable[[Any], Any]) -> None:
    def for_ferry_only(backend: Any) -> Any:
        if not is_ferry(backend):
            raise AttributeError(attribute)
        return getter(backend)

    if not hasattr(Backend, attribute):
        setattr(Backend, attribute, property(for_ferry_only))


def allow_monitored_barrier() -> None:
    """Older torch allows it only for a back end called gloo. This runs at registration, as a script
    may import the function by name before it makes a group."""
    original = c10d.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> Any:
        target = group or dist.group.WORLD
        cpu = torch.device("cpu")
        on_cpu = isinstance(target, dist.ProcessGroup) and cpu in target._device_types
        if not (on_cpu and is_ferry(target._get_backend(cpu))):
            return original(group, timeout, wait_all_ranks)
        if isinstance(timeout, int | float):
            timeout = timedelta(seconds=timeout)
        return target.monitored_barrier(
            c10d.default_pg_timeout if timeout is None else timeout, wait_all_ranks=wait_all_ranks
        )

    dist.monitored_barrier = c10d.monitored_barrier = monitored_barrier


def _mend_pipeline_warm_up(stage: Any) -> None:
    """It sends an int64 into a float32, which Ferry would refuse like any other misfit."""
    original = stage._PipelineStageBase._get_init_p2p_neighbors_ops

    @functools.wraps(original)
    def with_equal_sizes(self: Any) -> Any:
        operations = original(self)
        for operation in operations:
            operation.tensor = operation.tensor.float()
        return operations

    stage._PipelineStageBase._get_init_p2p_neighbors_ops = with_equal_sizes


def _settle_before_saving() -> None:
    """torch.save truncates its file before it waits for the GPU. If a stream-ordered call then
    failed and ended the process, the checkpoint that was there would be lost."""
    check = torch.serialization._check_save_filelike

    @functools.wraps(check)
    def check_and_settle(file: Any) -> None:
        check(file)
        if isinstance(file, (str, os.PathLike)) and torch.cuda.is_initialized():
            for card in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
                torch.cuda.current_stream(card).synchronize()

    torch.serialization._check_save_filelike = check_and_settle


def install() -> None:
    _add_to_backends("options", lambda backend: Backend.Options(backend.name()))
    # split_group makes a deep copy of them.
    copyreg.pickle(Backend.Options, lambda given: (type(given), (given.backend, given._timeout)))
    _add_to_backends("_set_default_timeout", lambda backend: backend.set_timeout)
    _add_to_backends("_add_ephemeral_timeout", lambda _: _warn_of_fixed_timeout)
    # NCCL's own: a split here involves only its members, and aborting needs no group.
    for attribute in ("perform_nocolor_split", "_group_start", "_group_end"):
        _add_to_backends(attribute, lambda _: _nothing_to_do)
    _settle_before_saving()
    if _build.torch_version() < (2, 11):
        _imports.when_imported("torch.distributed.pipelining.stage", _mend_pipeline_warm_up)
        _imports.act_on_earlier_imports()
