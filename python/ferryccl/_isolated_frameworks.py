"""Frameworks use LOCAL_RANK both to choose a card and to choose the process that works for its
host. `ferry run --isolate` makes it 0, which is right only for the card. Each framework here is
given the real local rank for the other use, or is refused."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from ferryccl import _imports


def refusal(what: str, why: str) -> RuntimeError:
    return RuntimeError(
        f"ferry: --isolate does not work with {what}: {why}. "
        "Use `ferry run` without --isolate, which also cures the mirror."
    )


def _expect(holds: object, framework: str) -> None:
    if not holds:
        raise refusal(f"this version of {framework}", "Ferry cannot give it the real local rank")


def _reads_local_rank(function: Any) -> bool:
    return inspect.isfunction(function) and "LOCAL_RANK" in function.__code__.co_consts


def _with_card_0(function: Callable[..., Any], local_rank: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def on_the_only_card(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device_ids") == [local_rank]:
            kwargs["device_ids"] = [0]
        if kwargs.get("output_device") == local_rank:
            kwargs["output_device"] = 0
        return function(*args, **kwargs)

    return on_the_only_card


def _accelerate(module: ModuleType, local_rank: int) -> None:
    """All of accelerate and of transformers' Trainer take the local rank from PartialState."""
    state: Any = getattr(module, "PartialState", None)
    _expect(state, "accelerate")
    original = state.__init__

    @functools.wraps(original)
    def with_real_index(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _expect({"backend", "local_process_index"} <= vars(self).keys(), "accelerate")
        if self.backend is not None and self.local_process_index == 0:
            self.local_process_index = local_rank

    state.__init__ = with_real_index
    # Where it takes that index for a card's.
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    ddp.__init__ = _with_card_0(ddp.__init__, local_rank)
    dist.barrier = _with_card_0(dist.barrier, local_rank)


def _transformers(module: ModuleType, local_rank: int) -> None:
    """Under FSDP, only local rank 0 reads the model's weights into host RAM."""
    original: Any = getattr(module, "is_local_dist_rank_0", None)
    _expect(_reads_local_rank(original), "transformers")
    for holder in (module, sys.modules[original.__module__]):
        vars(holder)["is_local_dist_rank_0"] = lambda: original() and local_rank == 0


def _deepspeed_comm(module: ModuleType, local_rank: int) -> None:
    _expect(_reads_local_rank(getattr(module, "get_local_rank_from_launcher", None)), "DeepSpeed")
    vars(module)["get_local_rank_from_launcher"] = lambda: local_rank


def _deepspeed_engine(module: ModuleType, _: int) -> None:
    """Its one `local_rank` names the card, and with node-local storage the checkpoint's writer."""
    engine: Any = getattr(module, "DeepSpeedEngine", None)
    original: Any = getattr(engine, "_configure_with_arguments", None)
    _expect(_reads_local_rank(original) and hasattr(engine, "use_node_local_storage"), "DeepSpeed")

    @functools.wraps(original)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.use_node_local_storage():
            raise refusal("DeepSpeed's use_node_local_storage", "all ranks would write one file")
        if "OMPI_COMM_WORLD_LOCAL_RANK" in os.environ:
            raise refusal("DeepSpeed under mpirun", "it takes MPI's local rank for the card")
        return original(self, *args, **kwargs)

    engine._configure_with_arguments = checked


def _lightning(module: ModuleType, local_rank: int | None) -> None:
    """It takes its global rank from the local one. A rank that counts one card would also train
    alone, with no group at all."""
    connector: Any = vars(module).get("_Connector") or vars(module).get("_AcceleratorConnector")
    _expect(connector and "devices" in inspect.signature(connector).parameters, "Lightning")
    original = connector.__init__
    has_peers = local_rank is not None and os.environ.get("WORLD_SIZE") != "1"
    why = "each of its processes needs its true LOCAL_RANK, and all the cards"

    @functools.wraps(original)
    def for_one_device_only(self: Any, *args: Any, **kwargs: Any) -> None:
        devices = inspect.signature(original).bind(self, *args, **kwargs).arguments.get("devices")
        if has_peers and devices not in (1, "1", [0]):
            raise refusal("Lightning", why)
        original(self, *args, **kwargs)
        if getattr(self.strategy, "world_size", 1) > 1:
            raise refusal("Lightning", why)

    connector.__init__ = for_one_device_only


# None of these modules but transformers' can be the first to import torch, and that one's function
# does nothing until there is a group. Lightning is also refused in the process that launches.
PATCHES: dict[str, Callable[[ModuleType, Any], None]] = {
    "accelerate.state": _accelerate,
    "transformers.modeling_utils": _transformers,
    "deepspeed.comm.comm": _deepspeed_comm,
    "deepspeed.runtime.engine": _deepspeed_engine,
    "lightning.fabric.connector": _lightning,
    "lightning_fabric.connector": _lightning,
    "lightning.pytorch.trainer.connectors.accelerator_connector": _lightning,
    "pytorch_lightning.trainer.connectors.accelerator_connector": _lightning,
}


def install(local_rank: int | None) -> None:
    """`local_rank` is the real one, or None in a process that was not isolated."""

    def apply(module: ModuleType) -> None:
        PATCHES[module.__name__](module, local_rank)

    for name, patch in PATCHES.items():
        if local_rank is not None or patch is _lightning:
            _imports.when_imported(name, apply)
