"""_usage_watcher.py SOCKET LINE: prints LINE if rank 0 ends without running its exit handlers.

Standard input ends when rank 0 does. A datagram at the descriptor SOCKET cancels the line."""

import os
import select
import sys

if __name__ == "__main__" and os.fork() == 0:  # so that rank 0 has no child that it did not make
    claim = int(sys.argv[1])
    poll = select.poll()
    for descriptor in (sys.stdin.fileno(), claim):
        poll.register(descriptor, select.POLLIN)
    if claim not in dict(poll.poll()):
        sys.stderr.write(sys.argv[2])
