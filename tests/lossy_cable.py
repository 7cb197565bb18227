"""Carries packets between two interfaces, late, out of order and not all of them.

It ends with its stdin, and prints how many it dropped. The kernel's netem is often missing.
"""

import fcntl
import heapq
import os
import random
import select
import struct
import sys
import time

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
LOSS, JITTER = 0.02, 0.001


def make_end(name):
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name, IFF_TUN | IFF_NO_PI))
    return end


def main(delay):
    ends = [make_end(b"end0"), make_end(b"end1")]
    chance, under_way, dropped = random.Random(1), [], 0
    print(flush=True)
    while True:
        patience = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        ready = select.select([0, *ends], [], [], patience)[0]
        if 0 in ready:
            print(dropped)
            return
        for end in ready:
            packet, due = os.read(end, 65536), time.monotonic() + delay + chance.random() * JITTER
            if chance.random() < LOSS:
                dropped += 1
            else:
                heapq.heappush(under_way, (due, ends[end == ends[0]], packet))
        while under_way and under_way[0][0] <= time.monotonic():
            try:
                os.write(*heapq.heappop(under_way)[1:])
            except OSError:  # that end is not up yet
                dropped += 1


if __name__ == "__main__":
    main(float(sys.argv[1]))
