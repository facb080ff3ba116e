"""Three machines, as network namespaces that cannot see each other's files, and a cable that is pulled."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

from cluster import long_config, send, undisturbed
from support import MODELS, result_bytes, until

STEPS = 1500
COORDINATOR = "198.18.0.1"  # in the range set aside for tests


def ip(*args):
    subprocess.run(["ip", *args], check=True)


def add_machine(name, address):
    """Returns the prefix that runs a command on it. There, the models and the others' folders are hidden."""
    ip("netns", "add", name)
    ip("link", "add", f"to-{name}", "type", "veth", "peer", "eth0", "netns", name)
    ip("link", "set", f"to-{name}", "master", "switch", "up")
    ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
    ip("-n", name, "link", "set", "eth0", "up")
    Path(name).mkdir()
    confine = (
        f'hostname {name} && mount -t tmpfs none {MODELS} && mount --bind {name} . && cd "$PWD" && exec "$@"'
    )
    return ["ip", "netns", "exec", name, "unshare", "--mount", "--uts", "sh", "-c", confine, "sh"]


def test_a_partition_and_kills_across_machines_change_no_byte(cluster):
    config = long_config(STEPS)
    expected = undisturbed(config)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link", "add", "switch", "up", "type", "bridge")
    ip("address", "add", f"{COORDINATOR}/24", "dev", "switch")
    machines = {name: add_machine(name, f"198.18.0.{10 + i}") for i, name in enumerate(["east", "west"])}

    def start_worker(name):
        shutil.copy(cluster.worker_join, name)
        return cluster.worker(name, join="worker.join", prefix=machines[name])

    listen = ["--listen", f"{COORDINATOR}:0"]
    run = cluster.start(*listen).submit(config)
    east = start_worker("east")
    assert not Path(f"/proc/{east.pid}/cwd/state").exists()
    executor = cluster.hold_at(east, run, "train talk", 100)
    west = start_worker("west")

    ip("link", "set", "to-east", "nomaster")
    cut = time.monotonic()
    send(executor, signal.SIGCONT)
    until(lambda: cluster.job(run, "train talk")["worker"] == "west")
    moved_s = time.monotonic() - cut
    print(f"\nThe job moved {moved_s:.1f} s after its worker was cut off.")
    assert moved_s < 15

    executor = cluster.hold_at(west, run, "train judge", 100)
    ip("link", "set", "to-east", "master", "switch")
    until(lambda: "east" in cluster.workers())
    assert cluster.job(run, "train talk")["worker"] == "west"

    cluster.coordinator.end()
    send(executor, signal.SIGCONT)
    west.end()
    cluster.start(*listen)
    start_worker("west")
    assert cluster.finish(run)["jobs"]["retried"] >= 2
    assert cluster.log(run).count("resuming after step") >= 2
    assert result_bytes() == expected
