"""The one wrapper of the function through which torch makes every named group."""

import inspect
from typing import Any

from torch.distributed import distributed_c10d as c10d

from ferryccl import _group_types, _groups, _isolation, _names, _takeover, _usage

_DESCRIPTION = ("group_name", "group_desc", "global_ranks_in_group", "timeout")  # as in NewGroup
PARAMETERS = ("group_size", "group_rank", "backend", *_DESCRIPTION)


def make(helper: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(helper).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    _isolation.check_rank(given["group_size"])

    replaced = _takeover.replaced_now()
    given["backend"], asked = _takeover.prepare(given["backend"], replaced, given["group_rank"])
    taken = asked & replaced
    facts = [given[name] for name in _DESCRIPTION]
    new_group = _groups.NewGroup._make([*facts, taken, str(given["backend"])])

    with _takeover.making(new_group):
        group, store = helper(*call.args, **call.kwargs)
        # torch gives a number to a rank that is no member, and a subclass for a Python back end.
        is_plain = type(group) is c10d.ProcessGroup
        if is_plain and not _takeover.BUILTINS_ARE_PLUGINS:
            _group_types.define(group)

    if taken or "ferry" in asked:
        _usage.note_ferry_group()  # also in a rank that is no member
    elif group in c10d._world.pg_map:
        config = c10d._world.pg_backend_config.get(group, given["backend"])
        rank = _takeover.global_rank(given["group_rank"])
        _usage.note_other_group(_names.in_backend_string(config), rank)
    if is_plain and replaced:
        _takeover.verify(group, taken)
        if "gloo" in replaced:
            _group_types.drop_gloo(group, _groups.names_by_device(group))
    if is_plain:
        _group_types.match_device(group)
    return group, store
