"""Ferry as a torch.distributed back end. Installing it is enough: torch loads it by itself."""

import contextlib
import sys


def register() -> None:
    """Makes "ferry" a back end, and takes over the names in FERRY_REPLACE, which is read again
    whenever a group is made. Safe to repeat."""
    import torch.distributed

    if torch.distributed.is_available():
        # Python has not run _startup if the package is outside site-packages.
        from ferryccl import _registration, _startup  # noqa: F401

        _registration.register()


def autoload() -> None:
    """Runs inside `import torch`, which must succeed whatever happens here."""
    try:
        register()
    except Exception as error:
        print(f"ferry: cannot register with PyTorch: {error!r}", file=sys.stderr)
        with contextlib.suppress(Exception):
            from ferryccl import _refusal

            _refusal.install(error)
