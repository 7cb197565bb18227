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
_PARAMETERS = ["fsdp_params", "unsharded_grads", "device", "all_reduce_group", "all_reduce_hook"]
_PARAMETERS += ["reduce_scatter_group", "reduce_scatter_stream", "reduce_scatter_comm"]
# A script's own classes may not expect to be asynchronous.
_TORCHS_COMMS = ("Default", "ProcessGroupAlloc")

_signature = functools.cache(inspect.signature)


def _is_compiled() -> bool:
    """Compiled autograd may call FSDP2's hooks eagerly, but runs no callback at its end."""
    return bool(
        torch.compiler.is_compiling() or torch._dynamo.compiled_autograd.in_compiled_autograd_region
    )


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


class _Asynchronous:
    """Stands in for an all-gather. FSDP2 waits for its Work before it reads the result."""

    def __init__(self, comm: Any) -> None:
        self._comm, self.allocate = comm, comm.allocate

    def __call__(self, **arguments: Any) -> Any:
        return self._comm(**arguments | {"async_op": True})


def _prefetch(original: Any, target: Any, pass_type: str) -> None:
    comm, group = target._all_gather_comm, getattr(target.mesh_info, "shard_process_group", None)
    if _is_compiled() or not _is_host_ordered(group, comm, target.device):
        original(target, pass_type)
        return
    target._all_gather_comm = _Asynchronous(comm)
    try:
        original(target, pass_type)
    finally:
        target._all_gather_comm = comm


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

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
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
_ending: set[tuple[int, int]] = set()  # the keys whose pass is in FSDP2's last callback


def _key(stream: Any) -> tuple[int, int]:
    return torch._C._current_graph_task_id(), id(stream)


def _finish_latest(key: tuple[int, int]) -> None:
    if reduction := _latest.pop(key, None):
        reduction.finish()


def _may_finish_later(arguments: dict[str, Any], parameters: Any) -> bool:
    """Hooks and HSDP make further collectives, whose place among the others must not move. An
    offloaded gradient is not ready until FSDP2 itself has waited for its copy."""
    packing = parameters.get("prepare_reduce_scatter_inputs")
    return (
        torch._C._current_graph_task_id() != -1
        and arguments["all_reduce_group"] is None
        and arguments["all_reduce_hook"] is None
        and (not packing or arguments.get(packing.name, packing.default) is packing.default)
        and not any(
            each.offload_to_cpu or each.sharded_param._post_accumulate_grad_hooks
            for each in arguments["fsdp_params"]
        )
        and _is_host_ordered(
            arguments["reduce_scatter_group"], arguments["reduce_scatter_comm"], arguments["device"]
        )
    )


def reduce(original: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_compiled():
        return original(*args, **kwargs)
    signature = _signature(original)
    arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
    stream = arguments["reduce_scatter_stream"]
    _finish_latest(key := _key(stream))
    if key in _ending or not _may_finish_later(arguments, signature.parameters):
        return original(*args, **kwargs)
    reduction = _latest[key] = _Reduction(original, arguments)
    reduction.start()
    # FSDP2's own callback may belong to another pass, as with reentrant checkpoints.
    torch.autograd.Variable._execution_engine.queue_callback(reduction.finish)
    # FSDP2 takes the input only to keep it alive, which the call's Work does here.
    event = stream.record_event()
    known = {torch.Event: event, torch.Stream: stream}
    return tuple(known.get(kind) for kind in signature.return_annotation.__args__)


def can_split_reduce(found: Any) -> bool:
    results = _signature(found).return_annotation.__args__
    return bool(_patching.takes(*_PARAMETERS)(found)) and results.count(torch.Event) == 2


def pack_gradients(original: Any, gradients: Any, packed: torch.Tensor, world_size: int) -> None:
    """Spares the second pass torch's kernel for meta tensors, which is slow."""
    if not packed.is_meta:
        original(gradients, packed, world_size)


def end_backward(original: Any, state: Any) -> None:
    """FSDP2's last callback, and a script's after it, expect every gradient to be set."""
    if _is_compiled():
        original(state)
        return
    key = _key(state._comm_ctx.reduce_scatter_stream)
    _finish_latest(key)
    _ending.add(key)
    try:
        original(state)
    finally:
        _ending.discard(key)
