"""The commands of a cluster in good health."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from cluster import Gate, command_config, undisturbed
from support import GPT2, HANG_S, drover, full_config, result_bytes, summary, until, write_config


def test_a_cluster_with_no_shared_files_gives_the_bytes_of_a_local_run(cluster):
    config = full_config()
    config["experiment"]["base_model"] = shutil.copytree(GPT2, Path("model").resolve()).as_posix()
    expected = undisturbed(config)
    run = cluster.start().submit(config)
    assert "no worker is connected" in cluster.call("status", run).stdout
    shutil.rmtree("model")
    for data in Path().glob("*.jsonl"):
        data.unlink()

    for name in "ab":
        cluster.worker(name, join=shutil.copy(cluster.worker_join, f"{name}.join"), wait=False)
    assert cluster.finish(run)["jobs"]["failed"] == 0
    assert result_bytes() == expected
    assert "fetched" in cluster.log(run)
    assert [(r["run"], r["status"]) for r in cluster.ask("status")["runs"]] == [(run, "succeeded")]


def test_submit_can_wait_and_takes_the_join_file_from_the_environment(cluster):
    cluster.start().worker("a", "--allow-commands")
    config = write_config(command_config("echo", "hello"))
    drover("submit", config, "--wait", env={**os.environ, "DROVER_JOIN": str(cluster.client_join)})
    assert summary()["status"] == "succeeded"


def test_a_run_outlives_the_client_that_waited_for_it(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands")
    client = cluster.spawn(
        "client", "submit", write_config(gate.config), "--wait", "--join", cluster.client_join
    )
    gate.starts(1)
    assert client.end(signal.SIGINT) == 130
    gate.open()
    assert cluster.finish(1)["sweep"][0]["metrics"] == {"by": "a"}


def test_a_small_run_does_not_wait_behind_a_large_one(cluster):
    cluster.start()
    large = Gate(parameters={"label": [f"large{i}" for i in range(12)]})
    runs = [
        cluster.submit(large.config),
        cluster.submit(Gate(parameters={"label": ["small0", "small1"]}).config),
    ]
    large.open()
    cluster.worker("a", "--allow-commands")
    for run in runs:
        cluster.call("wait", run)
    order = [label for _, _, label in large.starts(14)]
    assert {"small0", "small1"} <= set(order[:7]), order


def test_status_says_why_a_job_waits(cluster):
    cluster.start().worker("small", "--memory", "1K")
    sweep = {"workloads": ["generate"], "precisions": ["fp32"], "sequence_length": [16], "new_tokens": 2}
    for config, reason in [
        (command_config("true"), "--allow-commands"),
        ({"experiment": {"base_model": GPT2}, "precision_sweep": {**sweep, "threads": [3]}}, "3 threads"),
        (full_config(), "of memory"),
    ]:
        assert reason in cluster.waits(cluster.submit(config))
    cluster.worker("able", "--allow-commands")
    cluster.call("wait", 1)
    assert cluster.job(1)["worker"] == "able"


def test_cancel_stops_a_job_and_retry_runs_it_again(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    gate.starts(1)
    assert cluster.workers()["a"]["run"] == run
    assert cluster.ask("cancel", run)["status"] == "cancelled"
    assert cluster.finish(run, status=1)["status"] == "cancelled"
    cluster.call("retry", run)
    gate.starts(2)
    gate.open()
    assert cluster.finish(run)["status"] == "succeeded"


def test_a_worker_takes_its_threads_from_its_affinity(cluster):
    cpu = min(os.sched_getaffinity(0))
    cluster.start().spawn("a", "worker", "--join", cluster.worker_join, prefix=["taskset", "-c", str(cpu)])
    (worker,) = until(cluster.workers).values()
    assert (worker["threads"], worker["name"]) == (1, os.uname().nodename)


def test_an_idle_worker_leaves_but_a_busy_one_stays(cluster):
    gate = Gate()
    run = cluster.start().submit(gate.config)
    busy = cluster.worker("busy", "--allow-commands", "--idle-timeout", "1.5")
    gate.starts(1)
    assert cluster.worker("idle", "--idle-timeout", "1.5").wait(HANG_S) == 0
    assert busy.poll() is None
    gate.open()
    assert busy.wait(HANG_S) == 0
    cluster.call("wait", run)
    assert not cluster.workers()


def test_the_time_limit_hands_a_job_back(cluster):
    run = cluster.start().submit(Gate().config)
    assert cluster.worker("a", "--allow-commands", "--time-limit", "1.5s").wait(HANG_S) == 0
    assert (cluster.job(run)["status"], cluster.job(run)["attempts"]) == ("queued", 1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--join"),
        (["--join", "absent"], "absent"),
        (["--join", "w", "--idle-timeout", "soon"], "a time such as"),
        (["--join", "w", "--cache-size", "-1G"], "a size such as"),
        (["--join", "w", "--name", "../a"], "must start with a letter"),
    ],
)
def test_bad_worker_options_are_explained(args, message):
    assert message in drover("worker", *args, status=2).stderr
