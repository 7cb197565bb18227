"""Patches Ray when it is imported. Ray's driver may never import torch, so ferryccl.pth runs this
as Python starts. That is also why it loads nothing until then."""

import sys


class _RayWatcher:
    """A finder that finds nothing."""

    has_seen_ray = False

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "ray" and not self.has_seen_ray:
            self.has_seen_ray = True
            from ferryccl import _ray

            _ray.install()


sys.meta_path.insert(0, _RayWatcher())
