"""What would be stuck for good is mended: bad workers, rotten blobs and checkpoints, and frozen executors."""

import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from cluster import Gate, all_end, command_config, send, undisturbed
from support import HANG_S, drover, read_jsonl, result_bytes, write_config
from test_cluster_blobs import MIB, checksum_config
from test_cluster_state import one_stage


def thirty(script):
    """Each execution leaves a line in `tries`."""
    noted = f'echo $DROVER_WORKER >> "{os.getcwd()}/tries"; {script}'
    return command_config("sh", "-c", noted, "{n}", parameters={"n": list(range(30))})


def tries():
    return Path("tries").read_text().split()


def test_a_worker_on_which_a_command_fails_at_once_is_set_aside_and_loses_no_job(cluster):
    cluster.start()
    for name in ("bad", "good"):
        cluster.worker(name, "--allow-commands")
    run = cluster.submit(thirty("[ $DROVER_WORKER = good ] && sleep 0.05"))
    result = cluster.finish(run)
    assert result["jobs"]["succeeded"] == 30 and {row["worker"] for row in result["sweep"]} == {"good"}
    assert cluster.workers()["bad"]["status"] == "set aside" and "set aside" in cluster.log(run)
    assert tries().count("bad") == 3


def test_a_command_that_fails_everywhere_fails_promptly_and_blames_nobody(cluster):
    cluster.start()
    for name in "ab":
        cluster.worker(name, "--allow-commands")
    assert cluster.finish(cluster.submit(thirty("false")), status=1)["jobs"]["failed"] == 30
    assert len(tries()) < 40 and {worker["status"] for worker in cluster.workers().values()} == {"idle"}


def checkpoint_blobs(state):
    """The blobs of the one checkpoint that there is, its lines first."""
    with closing(sqlite3.connect(Path(state, "state.db"))) as db:
        rows = db.execute("SELECT hash FROM blob_uses JOIN checkpoints ON owner = job").fetchall()
    return sorted(
        (Path(state, "blobs", row[0].hex()) for row in rows), key=lambda path: path.read_bytes()[:1] != b"{"
    )


def stop_at(cluster, worker, run, step):
    executor = cluster.hold_at(worker, run, "train talk", step)
    worker.send_signal(signal.SIGTERM)
    worker.says("handing back")
    send(executor, signal.SIGCONT)
    assert worker.wait(HANG_S) == 0


def rot(path):
    path.write_bytes(bytes(path.stat().st_size))


DAMAGES = {
    "corrupt state": lambda blobs: rot(blobs[-1]),
    "missing state": lambda blobs: blobs[-1].unlink(),
    "corrupt lines": lambda blobs: rot(blobs[0]),
}


@pytest.mark.parametrize(
    ("damage", "by"),
    [
        ("corrupt state", "its run"),
        ("missing state", "its run"),
        ("corrupt lines", "a later run"),
        ("corrupt state", "a local run"),
    ],
)
def test_a_bad_checkpoint_is_dropped_and_the_stage_trained_again(cluster, damage, by):
    config = one_stage(200)
    expected = undisturbed(config)
    run = cluster.start().submit(config)
    worker = cluster.worker("a")
    stop_at(cluster, worker, run, 1)
    DAMAGES[damage](checkpoint_blobs("state"))
    if by != "its run":
        cluster.call("cancel", run)
    if by == "a local run":
        cluster.coordinator.end(signal.SIGTERM)
        drover("run", write_config(config), "--threads", 1, "--state", "state")
    else:
        run = cluster.submit(config) if by == "a later run" else run
        cluster.worker("b")
        cluster.finish(run)
        assert "resuming after" not in cluster.log(run)
    assert result_bytes() == expected
    assert [line["step"] for line in read_jsonl("out/metrics.jsonl")] == list(range(1, 201))


@pytest.mark.parametrize("size", [100, 3 * MIB])
def test_a_corrupt_blob_is_set_aside_and_the_next_submission_mends_it(cluster, size):
    config, digest = checksum_config(0, size)
    run = cluster.start().submit(config)
    rot(cluster.state / "blobs" / digest)
    cluster.worker("a", "--allow-commands")
    cluster.finish(run, status=1)
    assert [path.suffix for path in cluster.state.glob(f"blobs/{digest}*")] == [".corrupt"]
    cluster.finish(cluster.submit(config))
    cluster.call("gc")
    assert [path.suffix for path in cluster.state.glob(f"blobs/{digest}*")] == [""]


def test_a_corrupt_result_is_not_served_from_the_cache_for_ever(cluster):
    cluster.start().worker("a")
    run = cluster.submit(one_stage(5))
    cluster.finish(run)
    expected = result_bytes()
    weights = expected["adapters/talk/adapter_model.safetensors"]
    (stored,) = [path for path in cluster.state.glob("blobs/*") if path.read_bytes() == weights]
    rot(stored)
    assert "corrupt" in cluster.call("fetch", run, "--output", "bad", status=1).stderr
    cluster.call("submit", "run.yaml", "--wait", "--set", "experiment.output_dir=again")
    assert result_bytes("again") == expected


def test_a_frozen_executor_is_killed_and_its_job_tried_again(cluster):
    gate = Gate(timeout_s=2)
    worker = cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    _, command, _ = gate.starts(1)[0]
    stuck = worker.executor()
    send(stuck, signal.SIGSTOP)
    all_end([stuck, *command])
    gate.open()
    cluster.finish(run)
    assert "the executor was frozen" in cluster.log(run)


def test_checkpoints_do_not_pile_up_in_a_cache_or_a_state_folder(cluster):
    config = one_stage(30)
    config["progressive_stages"][0]["adapter_config"]["r"] = 512
    config["progressive_stages"][0]["training"]["save_steps"] = 1
    run = cluster.start().submit(config)
    stop_at(cluster, cluster.worker("a"), run, 5)
    size = checkpoint_blobs("state")[-1].stat().st_size

    def states(folder):
        return [
            path
            for path in Path(folder).rglob("*")
            if path.is_file() and abs(path.stat().st_size - size) < 4096
        ]

    assert (len(states("state")), states("a-cache")) == (1, [])
    cluster.worker("b")
    cluster.finish(run)
    drover("run", write_config(config), "--threads", 1, "--set", "experiment.output_dir=local")
    assert states("state") == states("b-cache") == states("local") == []
