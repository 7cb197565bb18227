"""Hosts on one machine: network namespaces, joined by a bridge in one more. Needs root.

The namespaces have no names and no way out, and end with this process.
"""

import os
import shutil
import subprocess

INTERFACE = "eth0"


def is_possible() -> bool:
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return False
    return subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


class Namespace:
    def __init__(self) -> None:
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout and self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.path = f"/proc/{self.pid}/ns/net"
        self.prefix = ["nsenter", f"--net={self.path}"]
        self.ip("link set lo up")

    def run(self, *command: str, stdin: str = "") -> str:
        words = [*self.prefix, *command]
        return subprocess.check_output(words, input=stdin, text=True)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(commands))

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()


def address_of(host: int) -> str:
    return f"198.18.0.{host + 1}"


class Network:
    def __init__(self, hosts: int) -> None:
        self.switch = Namespace()
        self.hosts = [Namespace() for _ in range(hosts)]
        self.lay_cables()
        for number, host in enumerate(self.hosts):
            address = f"address add {address_of(number)}/24 dev {INTERFACE}"
            host.ip(address, f"link set {INTERFACE} up")

    def lay_cables(self) -> None:
        self.switch.ip("link add switch up type bridge")
        for number, host in enumerate(self.hosts):
            other_end = f"peer name {INTERFACE} netns {host.pid}"
            self.switch.ip(f"link add port{number} up master switch type veth {other_end}")

    def cut(self, host: int) -> None:
        """Silently: the host's own interface stays up."""
        self.switch.ip(f"link set port{host} nomaster")

    def mend(self, host: int) -> None:
        self.switch.ip(f"link set port{host} master switch")

    def limit_rate(self, gigabits: float) -> None:
        bucket = ["tbf", "rate", f"{gigabits}gbit", "burst", "256kb", "latency", "20ms"]
        for host in self.hosts:
            host.run("tc", "qdisc", "add", "dev", INTERFACE, "root", *bucket)

    def bytes_sent(self, host: int) -> int:
        counts = self.hosts[host].run("cat", "/proc/net/dev").partition(f"{INTERFACE}:")[2]
        return int(counts.split()[8])

    def close(self) -> None:
        for namespace in (*self.hosts, self.switch):
            namespace.close()


def variables(layout: str, rank: int) -> dict[str, str]:
    """A launcher's. `layout` has each rank's host, as in "0011"."""
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(len(layout)),
        "LOCAL_RANK": str(layout[:rank].count(layout[rank])),
        "LOCAL_WORLD_SIZE": str(layout.count(layout[rank])),
        "MASTER_ADDR": address_of(int(layout[0])),
        "MASTER_PORT": "29500",
    }
