"""Makes ProcessGroupXCCL, ProcessGroupNCCL and ProcessGroupGloo give Ferry's back end.

Each real class gets a new metaclass and otherwise stays as it is. That reaches every name bound to
it, even one that was imported before FERRY_REPLACE was set."""

import numbers
from datetime import timedelta
from typing import Any

from torch.distributed import distributed_c10d as c10d

from ferryccl import _absent, _groups, _takeover

Metaclass: Any = type(_absent.Backend)


def _read_arguments(
    store: Any,
    rank: int,
    size: int,
    options: Any = None,
    device_id: Any = None,
    *,
    timeout: Any = None,
    enable_reconfigure: bool = False,
) -> tuple[Any, int, int, timedelta | None]:
    """Parses the arguments of any of the real constructors. The fourth may be a timeout."""
    given = getattr(options, "_timeout", options) if timeout is None else timeout
    if isinstance(given, numbers.Real):
        given = timedelta(seconds=float(given))
    if not isinstance(given, timedelta | None):
        raise TypeError(f"expected a back end's Options, a timedelta or seconds, not {given!r}")
    return store, rank, size, given


def guard(name: str, real: Any) -> bool:
    """A class may be missing only if torch says that it was built without that back end."""
    return isinstance(real, Metaclass) if real else not vars(c10d)[f"_{name.upper()}_AVAILABLE"]


def intercept(name: str, module: Any, class_name: str) -> None:
    class Interceptor(Metaclass):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if not _takeover.replaces_class(
                name, kwargs.get("rank", args[1] if args[1:] else None)
            ):
                return super().__call__(*args, **kwargs)
            if cls is not target:
                raise RuntimeError(
                    f"Ferry cannot take over {cls.__name__}, a subclass of {target.__name__}. "
                    f"To run it without Ferry, leave {name} out of FERRY_REPLACE."
                )
            store, rank, size, timeout = _read_arguments(*args, **kwargs)
            if timeout is None:
                timeout = c10d._get_default_timeout(name)
            return _takeover.create(name, store, rank, size, timeout)

        def __instancecheck__(cls, backend: Any) -> bool:
            if cls is target and _groups.is_ferry(backend):
                return bool(backend.name() == name)
            return bool(super().__instancecheck__(backend))

    target = _absent.CLASSES.get(name) or getattr(module, class_name)
    target.__class__ = Interceptor
