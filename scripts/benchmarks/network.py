"""Machines as network namespaces on one switch, with limited links and counters. It needs root, ip and tc."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SUBNET = "198.18.0"  # in the range set aside for tests


def isolate() -> None:
    """Starts the program again in namespaces of its own, so that it touches no network and leaves nothing."""
    if os.getpid() != 1:
        unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child", "--"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])
    run("mount -t tmpfs none /run")
    run("ip link set lo up")
    run("ip link add switch up type bridge")


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@dataclass
class Machine:
    name: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Of a command that is to run on it."""
        return ["ip", "netns", "exec", self.name]

    def traffic(self) -> tuple[int, int]:
        """The bytes that it has sent and received."""
        line = next(
            row for row in Path("/proc/net/dev").read_text().splitlines() if f"to-{self.name}:" in row
        )
        fields = line.partition(":")[2].split()
        return int(fields[0]), int(fields[8])


def add_machine(number: int, megabits: float = 0) -> Machine:
    """Its link carries that much each way, or with 0 all that it can."""
    name = f"m{number}"
    machine = Machine(name, f"{SUBNET}.{number + 1}")
    run(f"ip netns add {name}")
    run(f"ip link add to-{name} type veth peer eth0 netns {name}")
    run(f"ip link set to-{name} master switch up")
    run(f"ip -n {name} address add {machine.address}/24 dev eth0")
    run(f"ip -n {name} link set eth0 up")
    run(f"ip -n {name} link set lo up")
    if megabits:
        limit = f"root tbf rate {megabits}mbit burst 128kb latency 20ms"
        run(f"tc qdisc add dev to-{name} {limit}")
        run(f"tc -n {name} qdisc add dev eth0 {limit}")
    return machine
