"""Warns, once a job, that it made groups and none of them was Ferry's.

That is known only at the end, so rank 0 warns as it exits, or its watcher does if it is killed or
calls `os._exit`. The job's processes on a host agree through one abstract socket name. The first to
make a group binds it, and only that one may warn. A process that makes a Ferry group sends a
datagram there, which cancels the warning. No failure here may reach the program."""

import atexit
import contextlib
import hashlib
import os
import re
import select
import socket
import subprocess
import sys

from ferryccl import _library, _names

_used_ferry = False
_other_names: set[str] = set()
_claim: socket.socket | None = None
_watcher_pipe: int | None = None


def _address() -> str:
    """Gives the job's socket name. Any user can list such names, so no guessable token goes in."""
    token = os.environ.get("FERRY_JOB_TOKEN", "")
    is_random = re.fullmatch("run-[0-9a-f]{27}.", token)  # as `ferry run` makes it
    job = hashlib.sha256(token.encode()).hexdigest()[:32] if is_random else os.getpid()
    return f"\0ferry-usage-{job}"


def _try_to_claim() -> socket.socket | None:
    global _claim
    if not _claim:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            claim = on_failure.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            claim.bind(_address())
            on_failure.pop_all()
            _claim = claim
    return _claim


def _cancel() -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"!", socket.MSG_DONTWAIT, _claim.getsockname() if _claim else _address())


def _warning() -> str:
    names = ", ".join(map(repr, sorted(_other_names)))
    line = f"ferry: not used: the process groups were made on {names}, and none on Ferry."
    if _other_names & _names.replaced():
        return f"{line} FERRY_REPLACE was set after they were made.\n"
    if more := _other_names & _names.REPLACEABLE:
        wanted = ",".join(sorted(more | _names.replaced()))
        return f"{line} To change that, use `ferry run --replace {wanted}`.\n"
    return f"{line}\n"


def _start_watcher(claim: socket.socket) -> None:
    global _watcher_pipe
    script = _library.PACKAGE / "_usage_watcher.py"
    reader, _watcher_pipe = os.pipe()
    with open(reader, "rb") as ends_with_this_process:
        subprocess.run(
            [sys.executable, "-I", "-S", script, str(claim.fileno()), _warning()],
            stdin=ends_with_this_process,
            stdout=subprocess.DEVNULL,
            pass_fds=[claim.fileno()],
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
            start_new_session=True,  # launchers kill a rank's whole process group
            timeout=10,
        )


def _warn_at_exit() -> None:
    with contextlib.suppress(Exception):
        if _other_names and _names.replaced() and not _used_ferry and (claim := _try_to_claim()):
            cancellations = select.poll()
            cancellations.register(claim, select.POLLIN)
            if not cancellations.poll(0):
                _cancel()  # so that the watcher does not warn as well
                sys.stderr.write(_warning())


def _forget_in_child() -> None:
    """Closes a forked child's copies. Its pipe would hold the warning back until it ended too."""
    global _claim, _watcher_pipe
    if _claim:
        _claim.close()
    if _watcher_pipe is not None:
        os.close(_watcher_pipe)
    _claim = _watcher_pipe = None
    _other_names.clear()


atexit.register(_warn_at_exit)
os.register_at_fork(after_in_child=_forget_in_child)


def note_ferry_group() -> None:
    global _used_ferry
    if not _used_ferry and (_claim or _names.replaced()):
        _try_to_claim()
        _cancel()
    _used_ferry = True


def note_other_group(names: set[str], rank: int | None) -> None:
    """Records a group that is not Ferry's. `rank` is this process's rank in the default group if
    there is one, and else in the new group."""
    if _used_ferry or rank != 0 or os.environ.get("RANK", "0") != "0":
        return
    _other_names.update(names)
    with contextlib.suppress(Exception):
        if _watcher_pipe is None and _names.replaced() and (claim := _try_to_claim()):
            _start_watcher(claim)
