"""Workers that listen for each other: blobs and gradients that leave the coordinator out."""

import hashlib
import random
import re
import signal
import socket
from pathlib import Path

import pytest
from cluster import Meter, command_config, send, undisturbed
from support import GPT2, drover, qa_rows, read_jsonl, result_bytes, until, write_config, write_jsonl

LINKED = ["--peer-listen", "127.0.0.1:0"]
MIB = 1 << 20


def start_workers(cluster, names, *options, **keys):
    workers = [cluster.worker(name, *options, wait=False, **keys) for name in names]
    for worker in workers:
        worker.says("joined the coordinator")
    return workers


def test_twelve_workers_cost_the_coordinator_little_more_than_one_copy_of_a_model(cluster):
    weights = Path(GPT2, "model.safetensors").read_bytes()
    names = [f"w{i}" for i in range(12)]
    stage = {
        "name": "s",
        "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(4))},
        "training": {"max_steps": 1},
    }
    config = {"experiment": {"base_model": GPT2}, "progressive_stages": [stage]}
    config["grid"] = {"progressive_stages.0.training.learning_rate": [0.001 * (i + 1) for i in range(12)]}
    with Meter(cluster.start().worker_join) as meter:
        start_workers(cluster, names, *LINKED, join=meter.join)
        run = cluster.submit(config)
        cluster.call("wait", run)
        assert len(weights) < meter.from_coordinator <= 2.5 * len(weights)
    digest = hashlib.sha256(weights).hexdigest()
    assert all(Path(f"{name}-cache/blobs", digest).read_bytes() == weights for name in names)
    assert cluster.log(run).count("from other workers") >= 11


def checksum_on(cluster, name):
    """Runs a job on that worker, which fails unless data.bin arrives whole. Returns its log."""
    digest = hashlib.sha256(Path("data.bin").read_bytes()).hexdigest()
    check = f"sha256sum data.bin | grep -q {digest}"
    run = cluster.submit(command_config("sh", "-c", check, files=["data.bin"], labels={"is": name}))
    assert cluster.finish(run)["jobs"]["retried"] == 0
    return cluster.log(run)


@pytest.mark.parametrize("fault", ["corrupt", "evicted", "killed", "frozen"])
def test_a_bad_source_costs_only_time(cluster, fault):
    data = random.Random(0).randbytes(3 * MIB + 5)
    Path("data.bin").write_bytes(data)
    cluster.start()
    source, *_ = (
        cluster.worker(name, *LINKED, "--allow-commands", "--label", f"is={name}") for name in "abc"
    )
    checksum_on(cluster, "a")
    entry = Path("a-cache/blobs", hashlib.sha256(data).hexdigest())
    if fault == "corrupt":
        entry.write_bytes(data[:MIB] + b"rot" + data[MIB + 3 :])
    elif fault == "evicted":
        entry.unlink()
    else:
        send(source.pid, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    checksum_on(cluster, "b")
    assert cluster.workers()["a"]["unreachable"] == (fault in ("killed", "frozen"))
    assert "fetched 3.0 MiB (3.0 MiB from other workers)" in checksum_on(cluster, "c")


def shared_stage(steps, **keys):
    training = {"max_steps": steps, "batch_size": 64, "micro_batch_size": 8, "data_parallel": 4}
    stage = {
        "name": "s",
        "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(200))},
        "training": training,
        **keys,
    }
    return {"experiment": {"base_model": GPT2, "output_dir": "out"}, "progressive_stages": [stage]}


def test_full_fine_tuning_is_shared_over_links_to_the_same_bytes(cluster):
    config = shared_stage(40, finetuning_type="full")
    with Meter(cluster.start().worker_join) as meter:
        start_workers(cluster, "abcd", *LINKED, join=meter.join)
        cluster.finish(cluster.submit(config))
    lines = read_jsonl("out/metrics.jsonl")
    assert sum(line["helped_micro_batches"] for line in lines) > 0
    assert meter.from_coordinator < 2.5 * Path(GPT2, "model.safetensors").stat().st_size
    assert result_bytes() == undisturbed(config)


def test_workers_with_and_without_links_and_slots_make_one_team(cluster):
    config = shared_stage(40)
    cluster.start().worker("a", *LINKED, "--slots", 2, "--threads", 2)
    cluster.worker("b", "--peer-listen", "0.0.0.0:0")
    cluster.worker("c")
    workers = cluster.workers()
    assert workers["a"]["peer_address"].startswith("127.0.0.1:") and workers["c"]["peer_address"] is None
    assert workers["b"]["peer_address"].startswith(socket.gethostname())
    table = cluster.call("workers").stdout
    assert workers["a"]["peer_address"] in table and re.search(r"^c .* relay$", table, re.MULTILINE)
    cluster.finish(cluster.submit(config))
    assert sum(line["helped_micro_batches"] for line in read_jsonl("out/metrics.jsonl")) > 0
    assert result_bytes() == undisturbed(config)


def test_the_workers_of_a_local_run_are_linked(cluster):
    run = cluster.spawn(
        "run", "run", write_config(shared_stage(10**6)), "--workers", 2, "--threads", 1, "--state", "state"
    )
    until(lambda: cluster.client_join.exists() or run.poll() is not None)
    until(lambda: [w["peers_linked"] for w in cluster.workers().values()] == [1, 1], "the links")
    assert not any(worker["peers_relayed"] for worker in cluster.workers().values())


def test_the_dry_run_counts_the_partial_sums():
    def dry_run(micro_batch_size, data_parallel):
        config = shared_stage(1, finetuning_type="full")
        config["progressive_stages"][0]["training"] |= {
            "micro_batch_size": micro_batch_size,
            "data_parallel": data_parallel,
        }
        return drover("run", write_config(config), "--dry-run").stdout

    assert re.search(r"gradients   2 of .* micro-batches\n", dry_run(32, 1))
    assert re.search(r"gradients   7 of .* and up to 8 in messages", dry_run(1, 2))


def test_an_address_that_cannot_be_listened_on_is_refused(cluster):
    join = cluster.start().worker_join
    assert (
        "--peer-listen: 'node1' is not HOST:PORT"
        in drover("worker", "--join", join, "--peer-listen", "node1", status=2).stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = drover("worker", "--join", join, "--peer-listen", address, status=1)
    assert f"--peer-listen: cannot listen on {address}" in done.stderr
