"""Patches Ray when it is imported, and loads Ferry's libnccl.so.2 if FERRY_LIBNCCL is "on". Ray's
driver may never import torch, and the library must come before torch, so ferryccl.pth runs this as
Python starts. That is also why it loads nothing that is not needed."""

import os
import sys


class _RayWatcher:
    """A finder that finds nothing."""

    has_seen_ray = False

    def note_ray(self) -> None:
        if not self.has_seen_ray:
            self.has_seen_ray = True
            from ferryccl import _ray

            _ray.install()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "ray":
            self.note_ray()


if os.environ.get("FERRY_LIBNCCL") == "on":
    from ferryccl import _libnccl

    _libnccl.load()

_watcher = _RayWatcher()
sys.meta_path.insert(0, _watcher)
if "ray" in sys.modules:
    _watcher.note_ray()
