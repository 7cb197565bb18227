"""Supplies what torch lacks if it was built without a back end that is taken over."""

from datetime import timedelta
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ferryccl import _names

Backend = torch._C._distributed_c10d.Backend

_UNSET = -(2**31)  # NCCL_CONFIG_UNDEF_INT
_NCCL_TIMEOUT = timedelta(minutes=10)


class _Options(Backend.Options):  # type: ignore[misc, name-defined]
    """Derives from Backend.Options, the only type that torch's C++ code accepts in
    `split_group`."""

    def __reduce__(self) -> Any:
        inherited = ("_timeout", "group_name", "global_ranks_in_group")
        return type(self), (), (vars(self), {name: getattr(self, name) for name in inherited})


class _Absent(Backend):  # type: ignore[misc, valid-type]
    def __init__(self, *_: Any, **__: Any) -> None:
        raise RuntimeError(
            f"torch was built without {type(self).__name__}, and FERRY_REPLACE no longer names it"
        )


class ProcessGroupXCCL(_Absent):
    class Options(_Options):
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__("xccl", c10d.default_pg_timeout)
            self.is_high_priority_stream = is_high_priority_stream


class ProcessGroupNCCL(_Absent):
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    class NCCLConfig(SimpleNamespace):
        blocking = cga_cluster_size = collnet_enable = cta_policy = max_ctas = min_ctas = _UNSET
        nvls_ctas = split_share = traffic_class = _UNSET
        comm_name = net_name = None

    class Options(_Options):
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__("nccl", _NCCL_TIMEOUT)
            self.is_high_priority_stream = is_high_priority_stream
            self.config = ProcessGroupNCCL.NCCLConfig()
            self.split_from = None
            self.split_color = -2  # NCCL_SPLIT_NOCOLOR - 1


class ProcessGroupGloo(_Absent):
    class _Options(_Options):
        def __init__(self) -> None:
            super().__init__("gloo", c10d.default_pg_timeout)


CLASSES: dict[str, Any] = {
    name: globals()[class_name]
    for name, class_name in _names.CLASS_NAMES.items()
    if not hasattr(c10d, class_name)
}


def fill_in() -> None:
    """Adds the missing classes and values, but only for the names that are taken over, as scripts
    take them as a sign of what torch can do. Safe to repeat."""
    for name in _names.replaced() & CLASSES.keys():
        for module in (c10d, dist):
            vars(module).setdefault(_names.CLASS_NAMES[name], CLASSES[name])
        if name == "nccl":
            c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or _NCCL_TIMEOUT
            if not hasattr(torch._C, "_nccl_version"):
                torch.cuda.nccl.version = lambda: (0, 0, 0)


def fill_in_on_lookup(module: ModuleType, _: str) -> None:
    earlier = vars(module).get("__getattr__")

    def look_up(attribute: str) -> Any:
        if attribute in _names.CLASS_NAMES.values():
            fill_in()
        if attribute in vars(module):
            return vars(module)[attribute]
        if earlier:
            return earlier(attribute)
        raise AttributeError(f"module {module.__name__!r} has no attribute {attribute!r}")

    vars(module)["__getattr__"] = look_up


def is_xccl_available(original: Any) -> bool:
    """Says True on an XPU build while xccl is replaced. Other builds keep their answer, as scripts
    take it as a sign of which GPU there is."""
    if torch.xpu._is_compiled() and "xccl" in _names.replaced():
        fill_in()
        return True
    return bool(original())


def is_backend_available(original: Any, /, backend: str) -> bool:
    """A name that is taken over is as available as Ferry's own, alone or in a list of devices."""
    replaced = _names.replaced()
    parts = (part.rpartition(":") for part in backend.lower().split(","))
    asked = (kind + colon + ("ferry" if name in replaced else name) for kind, colon, name in parts)
    return bool(original(",".join(asked) if replaced else backend))
