"""Sends garbage to each port that opens in this network namespace, and leaves connections hanging.

It ends with its stdin, and prints how many connections it made to how many ports.
"""

import collections
import contextlib
import random
import select
import socket
import sys
from pathlib import Path

LISTENING = "0A"
# The start of a request to libfabric's tcp provider, which promises data that never comes.
UNFINISHED = bytes([3, 0, 0, 40]) + bytes(28)


def ports():
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == LISTENING:
                yield int(fields[1].rpartition(":")[2], 16)


def main(address):
    chance, hanging, made = random.Random(1), collections.deque(maxlen=300), collections.Counter()
    print(flush=True)
    while not select.select([0], [], [], 0.001)[0]:
        for port in ports():
            for words in (b"", UNFINISHED, chance.randbytes(chance.choice([1, 40, 1076, 5000]))):
                with contextlib.suppress(OSError):
                    hanging.append(socket.create_connection((address, port), timeout=0.1))
                    hanging[-1].send(words)
                    made[port] += 1
    print(made.total(), len(made))


if __name__ == "__main__":
    main(sys.argv[1])
