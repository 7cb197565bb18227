"""Frameworks use LOCAL_RANK both to choose a card and to choose the process that works for its
host. `ferry run --isolate` makes it 0, which is right only for the card. Each framework here is
given the real local rank for the other use, or is refused."""

import functools
import inspect
import os
import sys
from typing import Any

from ferryccl import _isolation, _patches, _patching
from ferryccl._isolation import LOCAL_RANK, refusal, run_under
from ferryccl._patching import Change, Guard, takes, uses, wrap


def _expect(holds: object, framework: str) -> None:
    if not holds:
        raise refusal(f"this version of {framework}", "Ferry cannot give it the real local rank")


def _accelerate_state(original: Any, state: Any, /, *args: Any, **kwargs: Any) -> None:
    """Corrects PartialState, from which accelerate and transformers' Trainer take the local
    rank."""
    original(state, *args, **kwargs)
    _expect({"backend", "local_process_index"} <= vars(state).keys(), "accelerate")
    if state.backend is not None and state.local_process_index == 0:
        state.local_process_index = LOCAL_RANK


def _accelerate(state_class: Any, attribute: str) -> None:
    wrap(_accelerate_state)(state_class, attribute)
    _patches.apply(_patches.ACCELERATE)


def _transformers(module: Any, attribute: str) -> None:
    """Keeps all but the real local rank 0 from reading a model's weights into RAM under FSDP."""
    home = sys.modules[getattr(module, attribute).__module__]
    wrap(lambda original: original() and LOCAL_RANK == 0, home)(module, attribute)


def _deepspeed_engine(original: Any, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Refuses the set-ups in which DeepSpeed needs the real local rank. Its one `local_rank` names
    the card, and with node-local storage also the rank that writes."""
    _expect(hasattr(engine, "use_node_local_storage"), "DeepSpeed")
    if engine.use_node_local_storage():
        raise refusal("DeepSpeed's use_node_local_storage", "all ranks would write one file")
    if "OMPI_COMM_WORLD_LOCAL_RANK" in os.environ:
        raise refusal("DeepSpeed under mpirun", "it takes MPI's local rank for the card")
    return original(engine, *args, **kwargs)


def _lightning(original: Any, connector: Any, /, *args: Any, **kwargs: Any) -> None:
    """Refuses Lightning on several ranks. It takes its global rank from the local one, and a rank
    that counts one card would train alone, with no group at all."""
    why = "each of its processes needs its true LOCAL_RANK, and all the cards"
    devices = inspect.signature(original).bind(connector, *args, **kwargs).arguments.get("devices")
    if _HAS_PEERS and devices not in (1, "1", [0]):
        raise refusal("Lightning", why)
    original(connector, *args, **kwargs)
    if getattr(connector.strategy, "world_size", 1) > 1:
        raise refusal("Lightning", why)


_HAS_PEERS = LOCAL_RANK is not None and os.environ.get("WORLD_SIZE") != "1"
_reads_local_rank = functools.partial(uses, word="LOCAL_RANK")
_TRAINER = "trainer.connectors.accelerator_connector:_AcceleratorConnector"
_SERVER = "distributed.parallel_state:init_distributed_environment"

# A row has the framework's name, the target, its guard and its change. Of these modules only
# transformers' can be the first to import torch, and its function does nothing without a group.
# fmt: off
IN_ISOLATED_RANKS: list[tuple[str, str, Guard, Change]] = [
    ("accelerate", "accelerate.state:PartialState.__init__", callable, _accelerate),
    ("transformers", "transformers.modeling_utils:is_local_dist_rank_0",
     _reads_local_rank, _transformers),
    ("DeepSpeed", "deepspeed.comm.comm:get_local_rank_from_launcher",
     _reads_local_rank, wrap(lambda _: LOCAL_RANK)),
    ("DeepSpeed", "deepspeed.runtime.engine:DeepSpeedEngine._configure_with_arguments",
     _reads_local_rank, wrap(_deepspeed_engine)),
]
IN_EVERY_PROCESS: list[tuple[str, str, Guard, Change]] = [
    *(("Lightning", f"{connector}.__init__", takes("devices"), wrap(_lightning))
      for connector in ("lightning.fabric.connector:_Connector", f"lightning.pytorch.{_TRAINER}",
                        "lightning_fabric.connector:_Connector", f"pytorch_lightning.{_TRAINER}")),
    *((name, target, callable, wrap(functools.partial(run_under, name))) for name, target in [
        ("vLLM", f"vllm.{_SERVER}"),
        *(("SGLang", f"sglang.{part}.{_SERVER}") for part in ("srt", "multimodal_gen.runtime")),
        ("accelerate's notebook_launcher", "accelerate.launchers:notebook_launcher")]),
]
# fmt: on


def _apply(framework: str, target: str, guard: Guard, change: Change) -> None:
    _expect(_patching.holds(target, guard), framework)
    change(*_patching.locate(target))


def install() -> None:
    for row in IN_EVERY_PROCESS + (IN_ISOLATED_RANKS if LOCAL_RANK is not None else []):
        if not _patching.defer(row[1], action := functools.partial(_apply, *row)):
            _isolation.postponed.append(action)
