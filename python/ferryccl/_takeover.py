"""Makes other back ends' names mean Ferry. Groups keep the name that the script gave, as torch and
the libraries above it decide things by that name."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.cuda.nccl
from torch.distributed import distributed_c10d as c10d

from ferryccl import _backend, _compatibility, _library, _registration

CLASS_NAMES = {"xccl": "ProcessGroupXCCL", "nccl": "ProcessGroupNCCL", "gloo": "ProcessGroupGloo"}

_announced = False


def _announce(what: str, rank: int) -> None:
    """Once a job: each process's first group decides."""
    global _announced
    if rank == 0 and not _announced:
        print(f"ferry: active, in place of {what}", file=sys.stderr, flush=True)
    _announced = True


def _create(name: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    _announce(name, rank)
    return _backend.create(name, store, rank, size, timeout)


class _Options:
    """For a torch that was built without the back end."""

    _timeout = c10d.default_pg_timeout


def _stand_in(name: str) -> type:
    """A class that torch can call, and test back ends against, as it does the real one."""

    class StandIn(type):
        def __call__(
            cls, store: Any, rank: int, size: int, options: Any = None, **more: Any
        ) -> Any:
            given = more.get("timeout", options)
            timeout = getattr(given, "_timeout", given) or c10d.default_pg_timeout
            return _create(name, store, rank, size, timeout)

        def __instancecheck__(cls, backend: Any) -> bool:
            if _compatibility.is_ferry(backend):
                return bool(backend.name() == name)
            return isinstance(backend, real)

        def __getattr__(cls, attribute: str) -> Any:
            return getattr(real, attribute)

    real = getattr(c10d, CLASS_NAMES[name], None) or type("Absent", (), {"Options": _Options})
    return StandIn(CLASS_NAMES[name], (), {})


def _fill_in_for_absent_nccl() -> None:
    """torch asks these of any group that is called nccl, on an Intel GPU too."""
    if not hasattr(torch._C, "_nccl_version"):
        torch.cuda.nccl.version = lambda: (0, 0, 0)
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or timedelta(minutes=10)


def _replace(name: str) -> None:
    if name == "nccl":
        _fill_in_for_absent_nccl()
    if _registration.builtins_are_plugins():
        c10d.Backend.register_backend(
            name,
            functools.partial(_create, name),
            devices=c10d.Backend.backend_capability[name],
            _backend_type=c10d.Backend.backend_type_map[name],
        )
    else:
        setattr(c10d, CLASS_NAMES[name], _stand_in(name))


def _device_present() -> str:
    """Asking can start a driver, so it must wait until the script makes a group for a GPU."""
    return next((kind for kind in ("xpu", "cuda") if getattr(torch, kind).is_available()), "cpu")


@contextlib.contextmanager
def _claiming_to_be_built(names: list[str]) -> Iterator[None]:
    """Only for the moment, since scripts take these flags as a sign of which GPU there is."""
    flags = {flag: getattr(c10d, flag) for flag in (f"_{n.upper()}_AVAILABLE" for n in names)}
    vars(c10d).update(dict.fromkeys(flags, True))
    try:
        yield
    finally:
        vars(c10d).update(flags)


def _drop_gloo_type(group: Any) -> None:
    """DDP's logger casts the back end of a group of that type to gloo's class, unchecked."""
    if group._get_backend_name() != "gloo":
        return
    custom = c10d.ProcessGroup.BackendType.CUSTOM
    for kind, name in _registration.names_by_device(group).items():
        if name == "gloo":
            device = torch.device(kind)
            group._register_backend(device, custom, group._get_backend(device))
    group._set_default_backend(custom)


def _intercept_new_groups(names: list[str], refusal: ValueError | None) -> None:
    helper = c10d._new_process_group_helper
    signature = inspect.signature(helper)

    @functools.wraps(helper)
    def for_this_machine(*args: Any, **kwargs: Any) -> Any:
        if refusal:
            raise refusal
        call = signature.bind(*args, **kwargs)
        asked = str(call.arguments["backend"])
        if asked in names and asked != "gloo":
            # Not the CPU as well as a GPU, which would move barriers and objects to the host.
            c10d.Backend.backend_capability[asked] = [_device_present()]
        elif asked == c10d.Backend.UNDEFINED and _device_present() == "cpu":
            call.arguments["backend"] = "gloo" if "gloo" in names else "ferry"
            _announce("the default back end", call.arguments["group_rank"])
        with _claiming_to_be_built(names):
            group, store = helper(*call.args, **call.kwargs)
        if "gloo" in names and type(group) is c10d.ProcessGroup:
            _drop_gloo_type(group)
        return group, store

    c10d._new_process_group_helper = for_this_machine


def install() -> None:
    try:
        chosen = _library.setting("FERRY_REPLACE").split(",")
    except ValueError as refusal:
        # Raising now would break `import torch`, and saying nothing would run the wrong back end.
        _intercept_new_groups([], refusal)
        return
    names = [name for name in CLASS_NAMES if name in chosen]
    for name in names:
        _replace(name)
    if names:
        _intercept_new_groups(names, None)
