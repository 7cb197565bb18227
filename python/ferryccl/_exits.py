"""Lets an Intel card go idle at those ends of a Python process that libferry's exit handler sees
too late, or never. The card may be reset otherwise."""

import atexit
import functools
import multiprocessing.util
import sys
import time

import torch

from ferryccl import _library


def _let_card_go_idle(has_failed: bool) -> None:
    """A process that has failed ends its kernels first, as their peers may never come."""
    if not torch.xpu.is_initialized():
        return
    if has_failed:
        _library.load().ferry_prepare_exit()
    torch.xpu.synchronize()
    time.sleep(0.1)


def _at_worker_exit() -> None:
    """A forked worker ends in os._exit."""
    error = sys.exc_info()[1]
    is_clean = error is None or (isinstance(error, SystemExit) and error.code in (None, 0))
    _let_card_go_idle(has_failed=not is_clean)


def _after_uncaught_exception() -> None:
    """After a KeyboardInterrupt, Python ends by the signal. After any exception it first destroys
    the graphs, which may wait for their replays. At a prompt, the last exception ended nothing."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        _let_card_go_idle(has_failed=True)


@functools.cache
def watch(pid: int) -> None:
    """`pid` keys the cache, since a fork inherits the cache but no finalizer."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method(True) != "spawn":
        multiprocessing.util.Finalize(None, _at_worker_exit, exitpriority=0)
    else:
        atexit.register(_after_uncaught_exception)
