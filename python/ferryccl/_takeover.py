"""Makes other back ends' names mean Ferry. Groups keep the name that the script gave, as torch and
the libraries above it decide things by that name. FERRY_REPLACE is read as each group is made."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _absent, _groups, _libnccl, _library, _names, _usage

# From 2.14 on, torch makes its own back ends through `register_backend` too.
BUILTINS_ARE_PLUGINS = hasattr(c10d.Backend, "_ensure_backend_registered")

_announced = False
_ever_replaced = _names.replaced()
# For each name that was last used for a Ferry group, the devices that the real back end serves.
_real_devices: dict[str, list[str]] = {}
# For each entry that `_restoring` covers, its earlier value once for each thread that is inside.
_saved: dict[str, list[Any]] = {}
_lock = threading.Lock()


def _log(line: str, rank: int | None) -> None:
    if rank == 0:
        sys.stderr.write(f"ferry: {line}\n")
        sys.stderr.flush()


def _announce(what: str, rank: int | None) -> None:
    """Prints that Ferry is active, for a process's first group only, so a job says it once."""
    global _announced
    if not _announced:
        direct_calls = f"; {_libnccl.describe()}" if what == "nccl" else ""
        _log(f"active, in place of {what}{direct_calls}", rank)
    _announced = True


def create(name: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from ferryccl import _backend

    _announce(name, rank)
    return _backend.create(name, store, rank, size, timeout, _groups.being_made.get())


def global_rank(group_rank: int | None) -> int | None:
    return c10d.get_rank() if c10d.is_initialized() else group_rank


def replaced_now() -> set[str]:
    replaced = _names.replaced()
    if not replaced <= _names.REPLACEABLE:
        _library.setting("FERRY_REPLACE")  # raises, and lists the valid names
    _ever_replaced.update(replaced)
    _absent.fill_in()
    return replaced


def _give_back(names: set[str], rank: int | None) -> None:
    """Gives back to torch those of `names` that FERRY_REPLACE held earlier."""
    for name in sorted(names & _ever_replaced):
        line = f"FERRY_REPLACE no longer names {name}, so new groups of that name are not Ferry's"
        _log(line, rank)
        _ever_replaced.discard(name)
        if name in _real_devices:
            c10d.Backend.backend_capability[name] = _real_devices.pop(name)


def replaces_class(name: str, group_rank: int | None) -> bool:
    """Whether constructing the class of that back end gives Ferry. While torch makes a group, that
    group's own names decide: "nccl2" shares a class with "nccl", and the debug wrapper adds a gloo
    back end to any group."""
    if group := _groups.being_made.get():
        return name in group.replaced
    if name in replaced_now():
        return True
    _give_back({name}, global_rank(group_rank))
    _usage.note_other_group({name}, global_rank(group_rank))
    return False


def _device_present() -> str:
    """Gives the kind of GPU that the machine has, or "cpu". Asking can start a driver, so it must
    wait until the script makes a group for a GPU."""
    return next((kind for kind in ("xpu", "cuda") if getattr(torch, kind).is_available()), "cpu")


def _set_devices(name: str, devices: list[str]) -> None:
    """Sets the devices that a name serves. They stay set, as `split_group` looks them up again."""
    _real_devices.setdefault(name, c10d.Backend.backend_capability.get(name, devices))
    c10d.Backend.backend_capability[name] = devices


def uses_torchcomms() -> bool:
    return getattr(c10d, "_use_torchcomms_enabled", bool)()


def prepare(backend: Any, replaced: set[str], group_rank: int | None) -> tuple[Any, set[str]]:
    """Gives the back end to pass to torch and the names in it, also if the script named none."""
    rank, asked = global_rank(group_rank), _names.in_backend_string(backend)
    if str(backend) == c10d.Backend.UNDEFINED and _ever_replaced:
        device = _device_present()
        asked = {c10d.Backend.default_device_backend_map[device]}
        if replaced and device == "cpu":
            backend = "gloo" if "gloo" in replaced else "ferry"
            asked = {backend}
            _announce("the default back end", group_rank)
    taken = asked & replaced
    _give_back(asked - taken, rank)
    if "ccl" in taken:
        _set_devices("ccl", ["cpu", "cuda", "xpu"])  # oneCCL's bindings serve the CPU too
    elif str(backend) in taken - {"gloo"}:
        # Serving the CPU as well as a GPU would move barriers and objects to the host.
        _set_devices(str(backend), [_device_present()])
    if (replaced or "ferry" in asked) and uses_torchcomms():
        c10d.dist_config.use_torchcomms = False
        _log("turned TorchComms (TORCH_DISTRIBUTED_USE_TORCHCOMMS) off, as it bypasses Ferry", rank)
    return backend, asked


@contextlib.contextmanager
def _restoring(table: dict[str, Any], key: str) -> Iterator[None]:
    """Restores a table's entry afterwards. If threads overlap here, the last to leave does so."""
    with _lock:
        saved = _saved.setdefault(key, [])
        saved.append(saved[0] if saved else table.get(key))
    try:
        yield
    finally:
        with _lock:
            earlier = saved.pop()
            if not saved and earlier is None:
                table.pop(key, None)
            elif not saved:
                table[key] = earlier


@contextlib.contextmanager
def making(group: _groups.NewGroup) -> Iterator[None]:
    """Replaces the group's back ends only while it is made. Scripts take the availability flags
    as a sign of which GPU there is, and oneCCL's bindings may register "ccl" at any time."""
    with contextlib.ExitStack() as undo:
        undo.callback(_groups.being_made.reset, _groups.being_made.set(group))
        for name in group.replaced:
            if is_builtin := name in _names.CLASS_NAMES:
                undo.enter_context(_restoring(vars(c10d), flag := f"_{name.upper()}_AVAILABLE"))
                setattr(c10d, flag, True)
            # Older torch calls a built-in back end's class, whatever is registered.
            if BUILTINS_ARE_PLUGINS or not is_builtin:
                undo.enter_context(_restoring(c10d.Backend._plugins, name.upper()))
                more = {"_backend_type": c10d.Backend.backend_type_map[name]} if is_builtin else {}
                devices = c10d.Backend.backend_capability[name]
                creator = functools.partial(create, name)
                c10d.Backend.register_backend(name, creator, devices=devices, **more)
        yield


def split_source(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    group = _groups.being_made.get()
    return None if group and group.replaced else original(*args, **kwargs)


def verify(group: Any, taken: set[str]) -> None:
    """Checks that the finished group is Ferry's, as no guard can foresee every change in torch."""
    for kind, name in _groups.names_by_device(group).items():
        if name in taken:
            backend = group._get_backend(torch.device(kind))
            if not _groups.is_ferry(getattr(backend, "wrapped_pg", backend)):
                raise RuntimeError(
                    f"Ferry could not take over {name}: torch {torch.__version__} made a "
                    f"{type(backend).__name__}. To run without Ferry, set FERRY_REPLACE=none."
                )
