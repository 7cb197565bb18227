"""Ranks with no launcher above them, which would end the others when one fails."""

import collections
import contextlib
import os
import signal
import socket
import subprocess

from programs import python

PRELUDE = """
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
rank = int(os.environ["RANK"])
"""


_port_holders = collections.deque(maxlen=16)


def free_port():
    """Reserves the port as `ferry run` does, so that no test beside this one gets it."""
    holder = socket.socket()
    holder.bind(("", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    if len(_port_holders) == _port_holders.maxlen:
        _port_holders.popleft().close()
    _port_holders.append(holder)
    return str(holder.getsockname()[1])


def script(source):
    command = python(source)
    imports, body = command[-1].split("\n", 1)
    return [*command[:-1], imports + PRELUDE + body]


@contextlib.contextmanager
def live_job(size, command, env=None, present=None, before=lambda rank: []):
    """Gives the processes, and at the end kills what is left of them and their children."""
    common = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ranks = [
        subprocess.Popen(
            [str(word) for word in (*before(rank), *command)],
            env={**os.environ, **common, "RANK": str(rank), **(env or {})},
            text=True,
            start_new_session=True,
            **pipes,
        )
        for rank in present or range(size)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGKILL)
            rank.communicate()


def hear(rank):
    line = rank.stdout.readline()
    assert line, rank.stderr.read()
    return line.strip()
