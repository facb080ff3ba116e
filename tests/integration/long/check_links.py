"""Machines, as network namespaces, whose links to each other are cut while those to the coordinator stay."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from cluster import command_config, undisturbed
from support import GPT2, qa_rows, read_jsonl, result_bytes, until, write_jsonl

COORDINATOR = "198.18.0.1"  # in the range set aside for tests
ADDRESSES = {name: f"198.18.0.{10 + i}" for i, name in enumerate(["north", "east", "south", "west"])}


def run(command):
    subprocess.run(command.split(), check=True)


@pytest.fixture(scope="module", autouse=True)
def machines():
    run("mount -t tmpfs none /run")
    run("ip link add switch up type bridge")
    run(f"ip address add {COORDINATOR}/24 dev switch")
    for name, address in ADDRESSES.items():
        run(f"ip netns add {name}")
        run(f"ip link add to-{name} type veth peer eth0 netns {name}")
        run(f"ip link set to-{name} master switch up")
        run(f"ip -n {name} address add {address}/24 dev eth0")
        run(f"ip -n {name} link set eth0 up")


def isolate(names, on):
    """Isolated ports of a switch reach all others, but not each other. Their packets vanish, unanswered."""
    for name in names:
        run(f"bridge link set dev to-{name} isolated {'on' if on else 'off'}")


def start(cluster, name, *options):
    return cluster.worker(name, "--peer-listen", "0.0.0.0:0", *options, prefix=["ip", "netns", "exec", name])


def test_a_cut_between_two_workers_moves_their_gradients_to_the_relay_and_back(cluster):
    training = {"max_steps": 400, "batch_size": 256, "micro_batch_size": 64, "data_parallel": 3}
    stage = {"name": "s", "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(256))}, "training": training}
    config = {"experiment": {"base_model": GPT2, "output_dir": "out"}, "progressive_stages": [stage]}
    cluster.start("--listen", f"{COORDINATOR}:0")
    leader = start(cluster, "north")
    number = cluster.submit(config)
    leader.says("train s: started")
    start(cluster, "east")
    start(cluster, "south")

    def await_links(**expected):
        def are_so():
            assert cluster.job(number, "train s")["status"] == "running", cluster.workers()
            found = cluster.workers()
            return all(
                (found[name]["peers_linked"], found[name]["peers_relayed"]) == counts
                for name, counts in expected.items()
            )

        until(are_so, f"the links {expected}")
        return cluster.job(number, "train s")["progress"]["done"]

    await_links(north=(2, 0))
    isolate(["north", "east"], True)
    cut_step = await_links(north=(1, 1))
    assert "(1 of 2 relayed)" in cluster.call("workers").stdout
    until(lambda: cluster.job(number, "train s")["progress"]["done"] > cut_step + 30)
    isolate(["north", "east"], False)
    await_links(north=(2, 0))
    assert cluster.finish(number)["jobs"]["retried"] == 0
    assert "the link to east at 198.18.0.11" in leader.log() and "the link to south" not in leader.log()
    # Of four micro-batches, it takes both helpers to be given three.
    assert any(line["helped_micro_batches"] == 3 for line in read_jsonl("out/metrics.jsonl")[cut_step:][:30])
    assert result_bytes() == undisturbed(config)


@pytest.mark.parametrize("fault", ["cut", "slow", "firewall"])
def test_a_blob_arrives_though_the_workers_links_fail(cluster, fault):
    data = os.urandom(12 << 20)
    Path("data.bin").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()
    config = command_config("true", "{n}", files=["data.bin"], parameters={"n": [1, 2, 3, 4]})
    cluster.start("--listen", f"{COORDINATOR}:0")
    isolate(ADDRESSES, fault == "firewall")
    for name in ADDRESSES:
        run(f"tc qdisc replace dev to-{name} root tbf rate 16mbit burst 64kb latency 20ms")
        start(cluster, name, "--allow-commands")
    number = cluster.submit(config)
    parts = [Path(f"{name}-cache/blobs/{digest}.part") for name in ADDRESSES]
    until(lambda: all(part.exists() and part.stat().st_size > 1 << 20 for part in parts))
    if fault == "cut":
        isolate(ADDRESSES, True)
    for name in list(ADDRESSES)[:2] if fault == "slow" else []:
        run(f"tc -n {name} qdisc replace dev eth0 root tbf rate 400kbit burst 16kb latency 20ms")
    assert cluster.finish(number)["jobs"]["retried"] == 0
    assert all(part.with_suffix("").read_bytes() == data for part in parts)
    for name in ADDRESSES:
        run(f"tc -n {name} qdisc replace dev eth0 root pfifo")
