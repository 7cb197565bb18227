"""Lets FSDP2's backward pass compute while its collectives run in host order.

FSDP2 makes synchronous calls in side streams, and counts on them to return at once. In host order
each would block until the card had run dry. So a prefetched all-gather becomes asynchronous, and a
reduce-scatter is waited for one layer later. The calls and their order stay the same, so each rank
decides by itself."""

import functools
import inspect
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ferryccl import _groups, _patching, _shim

PACKAGE = "torch.distributed.fsdp._fully_shard."
PARAM_GROUP = PACKAGE + "_fsdp_param_group:FSDPParamGroup."
_PARAMETERS = ["fsdp_params", "unsharded_grads", "device", "all_reduce_group", "all_reduce_hook"]
_PARAMETERS += ["reduce_scatter_group", "reduce_scatter_stream", "reduce_scatter_comm"]
# A script's own classes may not expect to be asynchronous.
_TORCHS_COMMS = ("Default", "ProcessGroupAlloc")

_signature = functools.cache(inspect.signature)


def _is_host_ordered(group: Any, comm: Any, device: torch.device) -> bool:
    kind = type(comm)
    if not (kind.__module__.startswith(PACKAGE) and kind.__name__.startswith(_TORCHS_COMMS)):
        return False
    backend = _groups.ferry_backends(group).get(device.type)
    if backend is None or group.size() == 1:
        return False
    address = _shim.address_of(backend)
    return bool(_shim.load().ferry_c10d_is_host_ordered(address, str(device).encode()))


# ---- All-gather ----


def _prefetch(original: Any, target: Any, pass_type: str) -> None:
    """Turns FSDP2's own asynchronous mode on for one call."""
    if torch.compiler.is_compiling() or target.unshard_async_op:
        original(target, pass_type)
        return
    group = getattr(target.mesh_info, "shard_process_group", None)
    target.unshard_async_op = _is_host_ordered(group, target._all_gather_comm, target.device)
    try:
        original(target, pass_type)
    finally:
        target.unshard_async_op = False


def prefetch_asynchronously(owner: Any, attribute: str) -> None:
    _patching.wrap(_prefetch)(owner, attribute)
    setattr(owner, attribute, staticmethod(getattr(owner, attribute)))


# ---- Reduce-scatter ----


class _Started(Exception):
    """Ends the first pass through foreach_reduce."""


class _Reduction:
    """Runs foreach_reduce twice, and stands in for its reduce-scatter.

    The first pass packs the gradients and ends when the call has started. The second gets meta
    tensors in place of the gradients, waits for the call, and goes on to cast and accumulate the
    result. So torch's own code does all the work, and none of it sees an unfinished result."""

    def __init__(self, original: Any, arguments: dict[str, Any]) -> None:
        self._original, self._arguments = original, arguments
        self._comm = arguments.pop("reduce_scatter_comm")
        self._streams = torch.get_device_module(arguments["device"])
        self._compute_stream = self._streams.current_stream()
        self._work: Any = None

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Any:
        if self._work is None:
            return self._comm.allocate(size, dtype=dtype, device=device)
        if tuple(size) == self._output.shape:
            return self._output
        return torch.empty(size, dtype=dtype, device="meta")

    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, **rest: Any
    ) -> None:
        if self._work is not None:
            self._work.wait()
            return
        self._work = self._comm(output_tensor, input_tensor, **rest, async_op=True)
        self._output = output_tensor
        raise _Started

    def start(self) -> None:
        gradients = self._arguments["unsharded_grads"]
        shapes = [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in gradients]
        try:
            self._original(**self._arguments, reduce_scatter_comm=self)
        except _Started:
            self._arguments["unsharded_grads"] = shapes

    def finish(self) -> None:
        """Leaves the gradients ready for the current stream. A second call does nothing."""
        if not (arguments := self._arguments):
            return
        self._arguments = {}
        with self._streams.stream(self._compute_stream):
            self._original(**arguments, reduce_scatter_comm=self)
        self._streams.current_stream().wait_stream(arguments["reduce_scatter_stream"])
        self._work = self._output = None


# Each model's latest reduction in each backward pass, which keeps it alive. So a pass that raises
# leaves no gradient for the next.
_latest: weakref.WeakValueDictionary[tuple[int, int], _Reduction] = weakref.WeakValueDictionary()


def _key(stream: Any) -> tuple[int, int]:
    return torch._C._current_graph_task_id(), id(stream)


def _finish_latest(stream: Any) -> None:
    if reduction := _latest.pop(_key(stream), None):
        reduction.finish()


def _may_finish_later(arguments: dict[str, Any], parameters: Any) -> bool:
    """Hooks and HSDP make further collectives, whose place among the others must not move."""
    packing = parameters.get("prepare_reduce_scatter_inputs")
    return (
        torch._C._current_graph_task_id() != -1
        and arguments["all_reduce_group"] is None
        and arguments["all_reduce_hook"] is None
        and (not packing or arguments.get(packing.name, packing.default) is packing.default)
        and not any(
            each.sharded_param._post_accumulate_grad_hooks for each in arguments["fsdp_params"]
        )
        and _is_host_ordered(
            arguments["reduce_scatter_group"], arguments["reduce_scatter_comm"], arguments["device"]
        )
    )


def reduce(original: Any, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return original(*args, **kwargs)
    signature = _signature(original)
    arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
    stream = arguments["reduce_scatter_stream"]
    _finish_latest(stream)
    if not _may_finish_later(arguments, signature.parameters):
        return original(*args, **kwargs)
    reduction = _latest[_key(stream)] = _Reduction(original, arguments)
    reduction.start()
    torch.autograd.Variable._execution_engine.queue_callback(reduction.finish)
    # FSDP2 takes the input only to keep it alive, which the call's Work does here.
    event = stream.record_event()
    known = {torch.Event: event, torch.Stream: stream}
    return tuple(known.get(kind) for kind in signature.return_annotation.__args__)


def can_split_reduce(found: Any) -> bool:
    results = _signature(found).return_annotation.__args__
    return (
        bool(_patching.takes(*_PARAMETERS)(found))
        and results.count(torch.Event) == 2
        and _patching.holds(PARAM_GROUP + "finalize_backward", callable)
    )


def pack_gradients(original: Any, gradients: Any, packed: torch.Tensor, world_size: int) -> None:
    """Spares the second pass torch's kernel for meta tensors, which is slow."""
    if not packed.is_meta:
        original(gradients, packed, world_size)


def finalize_backward(original: Any, param_group: Any) -> None:
    if not torch.compiler.is_compiling():
        _finish_latest(param_group.comm_ctx.reduce_scatter_stream)
    original(param_group)
