"""Slots, labels, GPUs, owners, priorities and drains, with real workers."""

import os
import re
import signal
from pathlib import Path

import pytest
from cluster import Gate, command_config, long_config, send, undisturbed
from support import HANG_S, drover, full_config, read_jsonl, result_bytes, summary, until, write_config


def gates(count, label="job", **keys):
    return Gate(parameters={"label": [f"{label}{i}" for i in range(count)]}, **keys)


def test_slots_run_at_once_and_share_one_cache(cluster):
    gate = gates(5)
    Path("big").write_bytes(bytes(3 << 20))
    gate.config["precision_sweep"]["command"]["files"].append("big")
    cluster.start().worker("a", "--allow-commands", "--slots", 4, "--threads", 4)
    run = cluster.submit(gate.config)
    gate.starts(4)
    assert [cluster.workers()["a"][key] for key in ("slots", "running")] == [4, 4]
    assert "busy" in cluster.waits(run) and "4/4" in cluster.call("workers").stdout
    gate.open()
    assert cluster.finish(run)["jobs"]["succeeded"] == 5
    assert [path.stat().st_size for path in Path("a-cache").rglob("*")].count(3 << 20) == 1


def test_slots_change_no_byte():
    config = full_config()
    del config["precision_sweep"]
    expected = undisturbed(config)
    drover("run", write_config(config), "--slots", 3, "--threads", 3)
    assert result_bytes() == expected


def test_each_command_gets_gpus_of_its_own_and_its_share_of_threads(cluster):
    script = 'echo "$CUDA_VISIBLE_DEVICES $DROVER_THREADS" >> "$0/seen"\n'
    script += 'until [ -e "$0/open" ]; do sleep 0.02; done'
    config = command_config("sh", "-c", script, os.getcwd(), "{n}", parameters={"n": [0, 1, 2]}, gpus=2)
    cluster.start().worker("a", "--allow-commands", "--slots", 3, "--threads", 6, "--gpus", "4,5,6,GPU-x,8")
    run = cluster.submit(config)
    until(lambda: Path("seen").exists() and Path("seen").read_text().count("\n") == 2)
    assert sorted(Path("seen").read_text().splitlines()) == ["4,5 2", "6,GPU-x 2"]
    assert "GPUs" in cluster.waits(run)
    Path("open").touch()
    cluster.finish(run)


def test_stages_evaluation_and_commands_go_where_their_labels_are(cluster):
    config = full_config(steps=2)
    config["precision_sweep"] = command_config("true")["precision_sweep"]
    for section in [
        *config["progressive_stages"],
        config["mnli_validation"],
        config["precision_sweep"]["command"],
    ]:
        section["labels"] = {"rack": "b"}
    cluster.start().worker("a", "--allow-commands", "--label", "rack=a")
    run = cluster.submit(config)
    assert set(cluster.waits(run).splitlines()) == {"no worker has the label rack=b"}
    cluster.worker("b", "--allow-commands", "--label", "rack=b", "--label", "x=1")
    cluster.finish(run)
    assert {job["worker"] for job in cluster.ask("status", run)["job_list"]} == {"b"}
    assert cluster.workers()["b"]["labels"] == {"rack": "b", "x": "1"}


def test_local_workers_share_one_budget_of_memory_which_one_job_may_take_whole():
    script = 'mkdir "$0/alone" && sleep 0.3 && rmdir "$0/alone"'
    config = command_config("sh", "-c", script, os.getcwd(), "{n}", parameters={"n": [0, 1, 2]}, memory="1G")
    drover("run", write_config(config), "--allow-commands", "--workers", 3, "--memory", "1G")
    assert summary()["jobs"]["retried"] == 0


@pytest.mark.skipif(len(os.sched_getaffinity(0) & {0, 1}) < 2, reason="needs CPUs 0 and 1")
def test_slots_are_pinned_to_numa_nodes(cluster):
    """hwloc is told that each of two CPUs is a node."""
    nodes = os.environ | {"HWLOC_SYNTHETIC": "node:2 pu:1", "HWLOC_THISSYSTEM": "1"}
    gate = gates(2)
    cluster.start().worker("a", "--allow-commands", "--slots", 2, "--threads", 2, env=nodes)
    cluster.submit(gate.config)
    assert sorted(list(os.sched_getaffinity(pids[0])) for _, pids, _ in gate.starts(2)) == [[0], [1]]


def test_shares_go_by_owner_and_then_by_run(cluster):
    cluster.start()
    for owner, label in [("ann", "p"), ("ann", "q"), ("ann", "r"), ("bob", "s")]:
        gate = gates(6, label)
        cluster.call("submit", write_config(gate.config), "--owner", owner)
    cluster.worker("a", "--allow-commands", "--slots", 6)
    assert sorted(label[0] for _, _, label in gate.starts(6)) == list("pqrsss")
    cluster.submit(gate.config)
    me = os.popen("id -un").read().strip()
    assert [run["owner"] for run in cluster.ask("status")["runs"]] == ["ann", "ann", "ann", "bob", me]


def test_a_displaced_stage_checkpoints_and_loses_nothing(cluster):
    config = long_config(200)
    del config["precision_sweep"], config["mnli_validation"], config["progressive_stages"][1]
    config["progressive_stages"][0]["training"]["save_steps"] = 1000
    expected = undisturbed(config)
    worker = cluster.start().worker("a", "--allow-commands")
    low = cluster.submit(config)
    executor = cluster.hold_at(worker, low, "train talk", 1)
    reached, gate = cluster.job(low)["progress"]["done"], Gate()
    high = int(cluster.call("submit", write_config(gate.config), "--priority", 1).stdout)
    assert "to make way" in cluster.waits(high)
    send(executor, signal.SIGCONT)
    gate.starts(1)
    assert "higher priorities" in cluster.waits(low)
    gate.open()
    assert cluster.finish(low)["jobs"]["retried"] == 0
    assert int(re.search(r"resuming after step (\d+)", cluster.log(low))[1]) >= reached
    assert result_bytes() == expected
    assert [line["step"] for line in read_jsonl("out/metrics.jsonl")] == list(range(1, 201))


def test_a_drained_worker_finishes_takes_no_more_and_exits_even_across_a_restart(cluster):
    gate = gates(2)
    worker = cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    gate.starts(1)
    assert "no worker called 'b'" in cluster.call("drain", "b", status=2).stderr
    worker.send_signal(signal.SIGSTOP)
    assert cluster.ask("drain", "a")["running"] == 1
    cluster.coordinator.end()
    cluster.start()
    worker.send_signal(signal.SIGCONT)
    until(lambda: "is draining" in cluster.waits(run))
    gate.open()
    assert worker.wait(HANG_S) == 0
    assert [job["status"] for job in cluster.ask("status", run)["job_list"]] == ["succeeded", "queued"]
    again = cluster.worker("a", "--allow-commands")
    cluster.call("wait", run)
    cluster.call("drain", "a", "--wait")
    assert not cluster.workers() and again.wait(HANG_S) == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["worker", "--slots", "0"], "--slots needs auto"),
        (["worker", "--slots", "257"], "from 1 to 256"),
        (["worker", "--label", "rack"], "KEY=VALUE"),
        (["worker", "--label", "a=1\nb=2"], "KEY=VALUE"),
        (["worker", "--label", "a=1", "--label", "a=2"], "twice"),
        (["worker", "--gpus", "0,0"], "different"),
        (["submit", "x.yaml", "--priority", "high"], "whole number"),
        (["submit", "x.yaml", "--owner", "x" * 65], "at most 64"),
    ],
)
def test_bad_options_are_explained(args, message):
    assert message in drover(*args, "--join", "w", status=2).stderr


@pytest.mark.parametrize(("slots", "seen"), [(1, "4,5"), (2, "")])
def test_a_command_that_asks_for_no_gpu_sees_them_only_if_it_has_the_worker_to_itself(cluster, slots, seen):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "4,5"}
    cluster.start().worker("a", "--allow-commands", "--slots", slots, "--gpus", "4,5", env=environment)
    cluster.call(
        "wait", cluster.submit(command_config("sh", "-c", '[ "$CUDA_VISIBLE_DEVICES" = "$0" ]', seen))
    )
