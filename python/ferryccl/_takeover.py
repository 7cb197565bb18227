"""Makes other back ends' names mean Ferry. Groups keep the name that the script gave, as torch and
the libraries above it decide things by that name.

The hooks are in place from `import torch` on, and FERRY_REPLACE decides as each group is made."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from ferryccl import _absent, _classes, _compatibility, _gloo_type, _library, _names, _usage

_announced = False
_ever_replaced: set[str] = set()
# For each name that was last used for a Ferry group, the devices that the real back end serves.
_real_devices: dict[str, list[str]] = {}
# While torch makes a group, which of its names mean Ferry.
_taken_in_new_group: ContextVar[set[str] | None] = ContextVar("taken", default=None)


def builtins_are_plugins() -> bool:
    """From torch 2.14 on."""
    return hasattr(c10d.Backend, "_ensure_backend_registered")


def names_by_device(group: Any) -> dict[str, str]:
    """The back end that the script asked for, for each kind of device."""
    return dict(c10d.BackendConfig(c10d._world.pg_map[group][0]).get_device_backend_map())


def _say(line: str, rank: int | None) -> None:
    if rank == 0:
        sys.stderr.write(f"ferry: {line}\n")
        sys.stderr.flush()


def _announce(what: str, rank: int | None) -> None:
    """Once a job: each process's first group decides."""
    global _announced
    if not _announced:
        _say(f"active, in place of {what}", rank)
    _announced = True


def _is_by_hand() -> bool:
    """False while torch makes a group."""
    return _taken_in_new_group.get() is None


def _create(name: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from ferryccl import _backend

    _announce(name, rank)
    if name == "gloo" and _is_by_hand():
        _gloo_type.drop_in_hand_built_groups(_is_by_hand)
    return _backend.create(name, store, rank, size, timeout)


def _job_rank(group_rank: int | None) -> int | None:
    return c10d.get_rank() if c10d.is_initialized() else group_rank


def _replaced_now() -> set[str]:
    replaced = _names.replaced()
    if not replaced <= _names.REPLACEABLE:
        _library.setting("FERRY_REPLACE")  # raises, and lists the valid names
    _ever_replaced.update(replaced)
    _absent.fill_in()
    return replaced


def _give_back(names: set[str], rank: int | None) -> None:
    """For names that FERRY_REPLACE may have held earlier, and does not now."""
    for name in sorted(names & _ever_replaced):
        _say(
            f"FERRY_REPLACE no longer names {name}, so new groups of that name are not Ferry's",
            rank,
        )
        _ever_replaced.remove(name)
        if name in _real_devices:
            c10d.Backend.backend_capability[name] = _real_devices.pop(name)


def _class_is_taken(name: str, group_rank: int | None) -> bool:
    """Inside torch the group's own names decide: "nccl2" shares a class with "nccl", and the debug
    wrapper adds a gloo back end to any group."""
    if (taken := _taken_in_new_group.get()) is not None:
        return name in taken
    if name in _replaced_now():
        return True
    _give_back({name}, _job_rank(group_rank))
    _usage.note_other_group({name}, _job_rank(group_rank))
    return False


def _device_present() -> str:
    """Asking can start a driver, so it must wait until the script makes a group for a GPU."""
    return next((kind for kind in ("xpu", "cuda") if getattr(torch, kind).is_available()), "cpu")


def _set_devices(name: str, devices: list[str]) -> None:
    """This outlasts the group's making, as torch looks a bare name up again for `split_group`."""
    _real_devices.setdefault(name, c10d.Backend.backend_capability.get(name, devices))
    c10d.Backend.backend_capability[name] = devices


@contextlib.contextmanager
def _restoring(table: dict[str, Any], key: str) -> Iterator[None]:
    earlier = {key: table[key]} if key in table else {}
    try:
        yield
    finally:
        table.pop(key, None)
        table.update(earlier)


@contextlib.contextmanager
def _taking(names: set[str]) -> Iterator[None]:
    """Only while one group is made. Scripts take the availability flags as a sign of which GPU
    there is, and oneCCL's bindings may register "ccl" at any time."""
    with contextlib.ExitStack() as undo:

        def patch(attribute: str, value: Any) -> None:
            undo.enter_context(_restoring(vars(c10d), attribute))
            setattr(c10d, attribute, value)

        undo.callback(_taken_in_new_group.reset, _taken_in_new_group.set(names))
        for name in names:
            is_builtin = name in _names.CLASS_NAMES
            if is_builtin:
                patch(f"_{name.upper()}_AVAILABLE", True)
            # Older torch calls a built-in back end's class, whatever is registered.
            if builtins_are_plugins() or not is_builtin:
                undo.enter_context(_restoring(c10d.Backend._plugins, name.upper()))
                more = {"_backend_type": c10d.Backend.backend_type_map[name]} if is_builtin else {}
                devices = c10d.Backend.backend_capability[name]
                creator = functools.partial(_create, name)
                c10d.Backend.register_backend(name, creator, devices=devices, **more)
        if names:
            # Ferry splits nothing off the default group, and NCCL's options accept only NCCL there.
            patch("_get_split_source", lambda *_, **__: None)
        yield


def _turn_off_torchcomms(rank: int | None) -> None:
    """In torch 2.11 to 2.13, TorchComms would make every group itself, whatever its name."""
    if getattr(c10d, "_use_torchcomms_enabled", bool)():
        c10d.dist_config.use_torchcomms = False
        _say("turned TorchComms (TORCH_DISTRIBUTED_USE_TORCHCOMMS) off, as it bypasses Ferry", rank)


def _check_that_it_is_ferry(group: Any, taken: set[str]) -> None:
    """The hooks depend on torch's private code, which a new release may change."""
    for kind, name in names_by_device(group).items():
        if name in taken:
            backend = group._get_backend(torch.device(kind))
            if not _compatibility.is_ferry(getattr(backend, "wrapped_pg", backend)):
                raise RuntimeError(
                    f"Ferry could not take over {name}: torch {torch.__version__} made a "
                    f"{type(backend).__name__}. To run without Ferry, set FERRY_REPLACE=none."
                )


def _intercept_new_groups() -> None:
    helper = c10d._new_process_group_helper
    signature = inspect.signature(helper)

    @functools.wraps(helper)
    def with_take_over(*args: Any, **kwargs: Any) -> Any:
        replaced = _replaced_now()
        call = signature.bind(*args, **kwargs)
        rank = _job_rank(call.arguments["group_rank"])
        backend = str(call.arguments["backend"])
        asked = _names.in_backend_string(backend)
        if backend == c10d.Backend.UNDEFINED and _ever_replaced:
            device = _device_present()
            asked = {c10d.Backend.default_device_backend_map[device]}
            if replaced and device == "cpu":
                backend = call.arguments["backend"] = "gloo" if "gloo" in replaced else "ferry"
                asked = {backend}
                _announce("the default back end", call.arguments["group_rank"])
        taken = asked & replaced
        _give_back(asked - taken, rank)
        if "ccl" in taken:
            _set_devices("ccl", ["cpu", "cuda", "xpu"])  # oneCCL's bindings serve the CPU too
        elif backend in taken - {"gloo"}:
            # Not the CPU as well as a GPU, which would move barriers and objects to the host.
            _set_devices(backend, [_device_present()])
        if replaced or "ferry" in asked:
            _turn_off_torchcomms(rank)

        with _taking(taken):
            group, store = helper(*call.args, **call.kwargs)

        if taken or "ferry" in asked:
            _usage.note_ferry_group()  # also in a rank that is no member
        elif group in c10d._world.pg_map:
            config = c10d._world.pg_backend_config.get(group, backend)
            _usage.note_other_group(_names.in_backend_string(config), rank)
        if replaced and type(group) is c10d.ProcessGroup:
            _check_that_it_is_ferry(group, taken)
            if "gloo" in replaced:
                _gloo_type.drop(group, names_by_device(group))
        return group, store

    c10d._new_process_group_helper = with_take_over


def install() -> None:
    _ever_replaced.update(_names.replaced())
    _absent.install()
    _classes.install(_class_is_taken, _create)
    _intercept_new_groups()
