"""Copies every packet of an interface to stdout, until its stdin ends."""

import select
import socket
import sys

EVERY_PROTOCOL, SO_RCVBUFFORCE = socket.htons(3), 33


def main(interface):
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, EVERY_PROTOCOL)
    tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
    tap.bind((interface, 0))
    print(flush=True)
    packets = []
    while tap in select.select([0, tap], [], [])[0]:
        packets.append(tap.recv(1 << 17))
    sys.stdout.buffer.write(b"".join(packets))


if __name__ == "__main__":
    main(sys.argv[1])
