"""Tells the shim what C++ cannot see of its futures: where the program attaches a callback, and
when it waits. c10d/backlog.hpp says how that orders the collectives of callbacks."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ferryccl import _shim


class _Origin(NamedTuple):
    """The work that a future follows."""

    work_id: int
    is_collective: bool
    path: tuple[object, ...]  # a mark for each callback between the work's future and this one
    latest_path: list[object]  # that of the work's newest future, which all its futures share


# Ferry's futures and their descendants, if they were incomplete when they were made.
_origins: weakref.WeakKeyDictionary[Any, _Origin] = weakref.WeakKeyDictionary()


def _origin_if_pending(future: Any) -> _Origin | None:
    return None if future.done() else _origins.get(future)


def from_work(original: Any, work: Any, /) -> Any:
    take = _shim.load().ferry_c10d_take_future
    take()  # forgets a future that C++ has asked for
    future = original(work)
    if (signed_id := take()) and not future.done():
        _origins[future] = _Origin(abs(signed_id), signed_id > 0, (), [])
    return future


class _InPlace:
    """A callback that holds a place in a backlog until it has run."""

    def __init__(self, callback: Callable[[Any], Any], place: int) -> None:
        self._callback, self._place = callback, place
        # Ctrl-C can end a call before its first line, and torch then only drops the callback.
        self._leave = weakref.finalize(self, _shim.load().ferry_c10d_leave_callback, place)
        self._leave.atexit = False

    def __call__(self, future: Any) -> Any:
        try:
            _shim.load().ferry_c10d_enter_callback(self._place)
            return self._callback(future)
        finally:
            self._leave()


def _child_of(origin: _Origin) -> _Origin:
    origin.latest_path[:] = path = (*origin.path, object())
    return origin._replace(path=path)


def attach(original: Any, future: Any, callback: Any, /) -> Any:
    """Gives a callback on a collective's future its place among the thread's collectives. One on a
    message's future gets none, as it would hold them up until the message came."""
    origin = _origin_if_pending(future)
    if not origin:
        return original(future, callback)
    is_ordered = origin.is_collective and callable(callback)
    # torch runs a tree of callbacks depth first. So one that is added to an earlier branch would
    # run ahead of the later branch's, and could not wait for them there.
    if is_ordered and list(origin.path) != origin.latest_path[: len(origin.path)]:
        with contextlib.suppress(Exception):
            future.wait()
        return original(future, callback)
    place = is_ordered and _shim.load().ferry_c10d_place_callback(origin.work_id)
    child = original(future, _InPlace(callback, place) if place else callback)
    origin = _child_of(origin)
    if child is not None:
        _origins[child] = origin
    return child


def collect_all(original: Any, futures: Any, /) -> Any:
    origins = [_origins.get(future) for future in futures if future and not future.done()]
    whole = original(futures)
    if origins and all(origin and origin.is_collective for origin in origins):
        _origins[whole] = _child_of(max(filter(None, origins), key=lambda each: each.work_id))
    return whole


def wait(original: Any, future: Any, /) -> Any:
    """Waits in libferry first, which only then knows that a thread needs the call."""
    if origin := _origin_if_pending(future):
        failure = ctypes.create_string_buffer(1024)
        try:
            _shim.check(_shim.load().ferry_c10d_finish(origin.work_id, failure, len(failure)))
        except KeyboardInterrupt as interrupt:
            # As with any other wait, the interrupt says what the call was waiting for.
            interrupt.args = interrupt.args or (failure.value.decode(errors="replace"),)
            raise
    return original(future)


HOOKS: dict[str, Callable[..., Any]] = {
    "torch._C._distributed_c10d:Work.get_future": from_work,
    "torch._C._distributed_c10d:Work.get_future_result": from_work,
    "torch._C:Future.then": attach,
    "torch._C:Future.add_done_callback": attach,
    "torch._C:Future.wait": wait,
    "torch._C:_collect_all": collect_all,
}
