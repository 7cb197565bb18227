"""Every change that Ferry makes to torch, with a guard that says whether torch still allows it.

If a guard fails, so does registration, and _refusal.py keeps Ferry's groups from being made. An
optional patch is left out instead, as the call that needs it is then only slower, or raises."""

import threading
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ferryccl import _absent, _classes, _compatibility, _group_types, _isolation  # isort: skip
from ferryccl import _names, _new_group, _patching, _skipped_calls, _takeover  # isort: skip
from ferryccl import _derived_groups, _flight_recorder, _fsdp, _futures, _timeouts  # isort: skip
from ferryccl._patching import called_by, is_a, takes, uses, wrap

IMPORT = "during `import torch`, since a script may then import the target by name"
FIRST_GROUP = "before the first Ferry group"
MANUAL_GLOO = "when a script first constructs a replaced ProcessGroupGloo itself"
TAKEOVER = "by _takeover.py or _absent.py, once FERRY_REPLACE names a back end"
ISOLATE = "during `import torch` under --isolate"
ACCELERATE = "when an isolated rank imports accelerate"


class Patch(NamedTuple):
    target: str
    versions: range  # torch's minor versions: 9 is 2.9
    when: str
    guard: _patching.Guard
    change: _patching.Change | None  # None if `when` is TAKEOVER
    why: str
    optional: bool = False


C10D, BINDINGS = "torch.distributed.distributed_c10d:", "torch._C._distributed_c10d:"
BACKEND = BINDINGS + "Backend."
ALL = range(1000)
# _fsdp.py relies on more than a guard can see, so each new torch's FSDP2 must be read first.
KNOWN_FSDP = range(17)

# fmt: off
PATCHES = [
    Patch(C10D + "_new_process_group_helper", ALL, IMPORT,
          lambda found: takes(*_new_group.PARAMETERS)(found)
          and called_by(C10D + "init_process_group", C10D + "_new_group_with_tag")(found),
          wrap(_new_group.make), "the take-over and --isolate must see every new group"),
    *(Patch(C10D + class_name, ALL, IMPORT, partial(_classes.guard, name),
            partial(_classes.intercept, name), "scripts and older torch construct this class")
      for name, class_name in _names.CLASS_NAMES.items()),
    Patch(C10D + "_get_split_source", ALL, IMPORT, callable, wrap(_takeover.split_source),
          "torch would split a replaced group off the default one, which only NCCL can do"),
    Patch(C10D + "is_xccl_available", ALL, IMPORT, callable, wrap(_absent.is_xccl_available, dist),
          "accelerate lets each rank train alone if it hears that there is no XCCL"),
    *(Patch(module + "__getattr__", ALL, IMPORT, lambda found: not found or callable(found),
            _absent.fill_in_on_lookup, "a late FERRY_REPLACE may name a class that torch lacks")
      for module in (C10D, "torch.distributed:")),
    Patch(C10D + "_coalescing_manager", ALL, IMPORT,
          lambda found: takes("group", "device")(found) and uses(found, "pg_coalesce_state"),
          wrap(_skipped_calls.coalescing_manager, dist),
          "an exception leaves the region open, and later collectives then return without running"),
    Patch(C10D + "monitored_barrier", ALL, IMPORT, takes("group", "timeout", "wait_all_ranks"),
          wrap(_compatibility.monitored_barrier, dist),
          "older torch allows it only for a back end called gloo", optional=True),
    Patch(C10D + "is_backend_available", ALL, IMPORT, takes("backend"),
          wrap(_absent.is_backend_available, dist),
          "vLLM falls back to gloo if it hears that a replaced back end is missing"),
    Patch(C10D + "_set_pg_timeout", range(14), IMPORT, takes("timeout", "group"),
          wrap(_timeouts.set_for_group), "it passes over any back end but gloo and NCCL"),
    Patch(C10D + "_add_ephemeral_timeout_for_all_pgs", range(14), IMPORT,
          lambda found: uses(found, "ProcessGroupNCCL"), wrap(_timeouts.extend_for_all_groups),
          "older torch passes over any back end but NCCL", optional=True),
    Patch(C10D + "split_group", range(13), IMPORT, lambda found: uses(found, "_get_backend"),
          wrap(_derived_groups.split_group, dist), "it asks for a CUDA back end", optional=True),
    *(Patch(BINDINGS + name, ALL, IMPORT, callable, wrap(hook),
            "the flight recorder's dump would lack Ferry's calls", optional=True)
      for name, hook in _flight_recorder.HOOKS.items()),

    Patch("torch.distributed.c10d_logger:_get_msg_dict", ALL, FIRST_GROUP,
          called_by(C10D + "all_reduce"), wrap(_skipped_calls.on_error),
          "a rank whose collective raised in Python would pair its next call with the skipped one"),
    Patch(C10D + "_tensor_to_object", ALL, FIRST_GROUP, called_by(C10D + "broadcast_object_list"),
          wrap(_skipped_calls.unpickle), "a collective that fails to unpickle was not skipped"),
    Patch("torch.serialization:_check_save_filelike", ALL, FIRST_GROUP,
          called_by("torch.serialization:save"), wrap(_compatibility.synchronize_before_saving),
          "a stream-ordered failure could end the process after torch.save has truncated its file"),
    Patch("torch.distributed:DistBackendError", ALL, FIRST_GROUP,
          lambda found: found.__new__ is RuntimeError.__new__, _compatibility.raise_interrupts,
          "a wait that Ctrl-C ends would raise this error, and KeyboardInterrupt only afterwards"),
    *(Patch(target, ALL, FIRST_GROUP, callable, wrap(hook),
            "C++ cannot see where a script attaches a callback to a future, or waits for one")
      for target, hook in _futures.HOOKS.items()),
    *(Patch(C10D + name, ALL, FIRST_GROUP, callable, wrap(_flight_recorder.attach),
            "each failure would leave a file behind", optional=True)
      for name in ["_maybe_attach_flight_recorder"] if hasattr(c10d, name)),
    Patch(C10D + "_create_shrunk_process_group", range(10, 1000), FIRST_GROUP,
          lambda found: takes("new_backend", "metadata")(found) and uses(found, "backend_config"),
          wrap(_derived_groups.shrunk_group), "a shrunk group would lose devices, and crash DDP"),
    Patch(C10D + "ProcessGroup._get_backend", range(13), FIRST_GROUP, callable,
          wrap(_derived_groups.get_backend), "split_group asks it for CUDA's", optional=True),
    *(Patch(f"{C10D}ProcessGroup.{name}", range(14), FIRST_GROUP, callable,
            wrap(_compatibility.ask_the_backend),
            "older torch refuses it for a group of the custom type", optional=True)
      for name in ("_get_sequence_number_for_group", "_set_sequence_number_for_group")
      if hasattr(c10d.ProcessGroup, name)),
    Patch(C10D + "ProcessGroup.name", ALL, FIRST_GROUP, callable, wrap(_compatibility.group_name),
          "a group that replaces gloo would call itself custom", optional=True),
    Patch("torch.nn.parallel:DistributedDataParallel._get_ddp_logging_data", ALL, FIRST_GROUP,
          callable, wrap(_compatibility.ddp_logging_data),
          "the log would call the back end custom", optional=True),
    *(Patch(BACKEND + name, ALL, FIRST_GROUP, lambda found: not found, _compatibility.add_attribute,
            "scripts expect it, and the shim has no Python class to hold it", optional=True)
      for name in _compatibility.ATTRIBUTES),
    Patch(BACKEND + "Options", ALL, FIRST_GROUP, lambda found: found.backend and found._timeout,
          _compatibility.allow_copying, "split_group makes a deep copy of them", optional=True),
    Patch("torch.distributed.pipelining.stage:_PipelineStageBase._get_init_p2p_neighbors_ops",
          range(11), FIRST_GROUP, callable, wrap(_compatibility.pipeline_warm_up),
          "the warm-up sends an int64 into a float32, which Ferry refuses", optional=True),
    Patch(_fsdp.PACKAGE + "_fsdp_param_group:FSDPParamGroup._prefetch_unshard", KNOWN_FSDP,
          FIRST_GROUP, lambda found: uses(found, "unshard"), _fsdp.prefetch_asynchronously,
          "in host order, a prefetch would block until the card is idle", optional=True),
    Patch(_fsdp.PACKAGE + "_fsdp_param_group:foreach_reduce", KNOWN_FSDP, FIRST_GROUP,
          _fsdp.can_split_reduce, wrap(_fsdp.reduce),
          "in host order, a reduce-scatter would block until the card is idle", optional=True),
    Patch(_fsdp.PACKAGE + "_fsdp_state:FSDPState._root_post_backward_final_callback", KNOWN_FSDP,
          FIRST_GROUP, lambda found: uses(found, "_comm_ctx"), wrap(_fsdp.end_backward),
          "the last reduce-scatter must end first", optional=True),
    Patch(_fsdp.PACKAGE + "_fsdp_collectives:foreach_reduce_scatter_copy_in", KNOWN_FSDP,
          FIRST_GROUP, takes("unsharded_grads", "reduce_scatter_input", "world_size"),
          wrap(_fsdp.pack_gradients), "the gradients would be packed twice", optional=True),
    *(Patch(f"{C10D}ProcessGroup.{name}", ALL, MANUAL_GLOO, callable,
            wrap(_group_types.set_up_manually), "DDP would cast Ferry's back end to gloo's class")
      for name in ("_register_backend", "_set_default_backend")),

    *(Patch(f"{C10D}_{name.upper()}_AVAILABLE", ALL, TAKEOVER, is_a(bool), None,
            "torch refuses a back end that it was built without") for name in _names.CLASS_NAMES),
    *(Patch(f"{C10D}Backend.{name}", ALL, TAKEOVER, is_a(dict), None,
            "torch looks up here who makes a back end, and which devices it serves")
      for name in ("_plugins", "backend_capability")),
    Patch(C10D + "dist_config", range(11, 14), TAKEOVER,
          lambda found: hasattr(found, "use_torchcomms") or not _takeover.uses_torchcomms(),
          None, "TorchComms would make every group itself, whatever its name"),
    Patch(C10D + "default_pg_nccl_timeout", ALL, TAKEOVER,
          lambda _: hasattr(c10d, "default_pg_nccl_timeout"), None,
          "torch reads it for any group called nccl, and a build without NCCL has None"),
    Patch("torch.cuda.nccl:version", ALL, TAKEOVER, callable, None,
          "torch calls it for any group called nccl, and in a build without NCCL it raises"),

    Patch(C10D + "init_process_group", ALL, ISOLATE, takes("rank", "world_size"),
          wrap(_isolation.refuse_second_rank_0, dist), "a script may take LOCAL_RANK for its rank"),
    Patch("torch.multiprocessing.spawn:_wrap", ALL, ISOLATE, takes("fn", "i", "args"),
          wrap(_isolation.run_spawned), "spawned ranks start here, and must be refused"),
    *(Patch(name, ALL, ACCELERATE, takes("device_ids"), wrap(_isolation.on_device_0),
            "accelerate passes its local rank as a device index, and the rank has only device 0")
      for name in ("torch.nn.parallel:DistributedDataParallel.__init__",
                   "torch.distributed:barrier")),
]
# fmt: on

_lock = threading.Lock()
_applied: set[str] = set()


def for_this_torch(*moments: str) -> list[Patch]:
    # _build.torch_version may not exist yet, as importing _build is one way to import torch.
    major, minor = map(int, torch.__version__.split(".")[:2])
    version = minor if major == 2 else ALL[-1]
    return [patch for patch in PATCHES if patch.when in moments and version in patch.versions]


def _error(patch: Patch) -> RuntimeError:
    name, version = patch.target.replace(":", "."), torch.__version__
    return RuntimeError(f"torch {version} does not fit Ferry's patch of {name} ({patch.why})")


def check() -> None:
    """Runs the guards. This happens at registration, before anything has wrapped a target."""
    isolating = (ISOLATE, ACCELERATE) if _isolation.STATE else ()
    for patch in for_this_torch(IMPORT, FIRST_GROUP, MANUAL_GLOO, TAKEOVER, *isolating):
        if not patch.optional and not _patching.holds(patch.target, patch.guard):
            raise _error(patch)


def _apply(patch: Patch) -> None:
    try:
        if patch.change and (not patch.optional or _patching.holds(patch.target, patch.guard)):
            patch.change(*_patching.locate(patch.target))
    except Exception as error:
        raise _error(patch) from error


def apply(moment: str) -> None:
    """Applies each patch of that moment once. A patch whose module is not imported yet waits."""
    with _lock:
        for patch in for_this_torch(moment):
            if patch.target not in _applied:
                if not _patching.defer(patch.target, partial(_apply, patch)):
                    _apply(patch)
                _applied.add(patch.target)
