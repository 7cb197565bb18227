"""What the tests under a sanitizer share."""

import functools
import platform

from programs import run


@functools.cache
def fixed_addresses():
    """What goes before a sanitized command. Older sanitizers cannot cope with as much address
    randomness as newer kernels give."""
    fixed = ["setarch", platform.machine(), "-R"]
    return fixed if run(*fixed, "true", status=None).returncode == 0 else []
