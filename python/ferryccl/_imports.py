"""Acts on another package's module once it has been imported, without importing it."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]

_postponed: dict[str, Action] = {}


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # the modules of a zip file share their loader
                    self.actions[name](module)

            loader.exec_module = execute_and_act
        return spec


_finder = _Finder()


def when_imported(name: str, action: Action) -> None:
    """Inside `import torch`, a module that is there already may be the one that is
    importing torch, and so half made; its action waits for `act_on_earlier_imports`."""
    if name in sys.modules:
        _postponed[name] = action
        return
    _finder.actions[name] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def act_on_earlier_imports() -> None:
    for name, action in list(_postponed.items()):
        action(sys.modules[name])
        del _postponed[name]
