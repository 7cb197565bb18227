"""Checks and applies a patch, whose target is "module:attribute" or "module:Class.attribute"."""

import contextlib
import functools
import importlib.abc
import inspect
import sys
from collections.abc import Callable
from typing import Any

Guard = Callable[[Any], object]  # takes the target's value, or None if it is missing
Change = Callable[[Any, str], None]  # takes the target's owner and the attribute's name
_on_import: dict[str, list[Callable[[], None]]] = {}


def locate(target: str) -> tuple[Any, str]:
    module, path = target.split(":")
    *owners, attribute = path.split(".")
    return functools.reduce(getattr, owners, sys.modules[module]), attribute


def holds(target: str, guard: Guard) -> bool:
    with contextlib.suppress(Exception):
        return bool(guard(getattr(*locate(target), None)))
    return False


def wrap(hook: Callable[..., Any], *exporters: Any) -> Change:
    """Sends the target's calls to `hook(original, ...)`, also where `exporters` offer it."""

    def change(owner: Any, attribute: str) -> None:
        original = getattr(owner, attribute)
        patched = functools.wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs))
        for holder in (owner, *exporters):
            setattr(holder, attribute, patched)

    return change


def is_a(kind: type) -> Guard:
    return lambda found: isinstance(found, kind)


def takes(*parameters: str) -> Guard:
    return lambda function: inspect.signature(function).parameters.keys() >= {*parameters}


def uses(function: Any, word: str) -> bool:
    """Whether `word` is a name or a constant in the code of `function`, or of one that it wraps."""
    code, inner = function.__code__, getattr(function, "__wrapped__", None)
    return word in code.co_names + code.co_consts or bool(inner and uses(inner, word))


def called_by(*callers: str) -> Guard:
    """Makes a guard that these functions call the target by name, as its patch needs them to."""
    return lambda found: all(uses(getattr(*locate(each)), found.__name__) for each in callers)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in _on_import:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # the modules of a zip file share their loader
                    for action in _on_import[name]:
                        action()

            spec.loader.exec_module = execute_and_patch
        return spec


def defer(target: str, action: Callable[[], None]) -> bool:
    """Has `action` run once the target's module is imported. Gives False if it is there already."""
    if (name := target.partition(":")[0]) in sys.modules:
        return False
    if not _on_import:
        sys.meta_path.insert(0, _Finder())
    _on_import.setdefault(name, []).append(action)
    return True
