"""The coordinator's address and state folder, and state that earlier versions left."""

import hashlib
import shutil
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from cluster import Gate
from support import GPT2, ROOT, drover, read_jsonl, summary

OLD_STATES = sorted((ROOT / "tests/fixtures/state").iterdir())


def test_a_picked_port_is_kept_and_never_silently_replaced(cluster):
    join = cluster.start().worker_join.read_text()
    port = int(cluster.coordinator.log().split("listening on 127.0.0.1:")[1].split()[0])
    assert cluster.coordinator.end(signal.SIGTERM) == 0
    with socket.create_server(("127.0.0.1", port)):
        refused = drover("coordinator", "--state", cluster.state, status=None)
    assert refused.returncode != 0 and f"the join files name port {port}" in refused.stderr
    assert cluster.start().worker_join.read_text() == join


def test_the_advertised_host_goes_into_the_join_files(cluster):
    cluster.start("--advertise", "localhost")
    assert "localhost" in cluster.client_join.read_text()
    assert cluster.workers() == {}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--state"),
        (["--state", "s", "--listen", "nonsense"], "--listen"),
        (["--state", "s", "--advertise", "localhost:7400"], "without a port"),
        (["--state", "s", "--advertise", "0.0.0.0"], "that workers can dial"),
        (["--state", "s", "--lease", "0"], "--lease"),
        (["--state", "file/s"], "file"),
    ],
)
def test_bad_options_are_explained(args, message):
    Path("file").touch()
    assert message in drover("coordinator", *args, status=2).stderr


def test_a_newer_state_folder_is_refused_and_untouched(cluster):
    cluster.start().coordinator.end(signal.SIGTERM)
    with closing(sqlite3.connect(cluster.state / "state.db")) as db:
        db.execute("PRAGMA user_version = 99")

    def contents():
        return {path: path.read_bytes() for path in cluster.state.rglob("*") if path.is_file()}

    before = contents()
    assert "newer Drover" in drover("coordinator", "--state", cluster.state, status=2).stderr
    assert contents() == before


def test_a_frozen_coordinator_blames_no_worker(cluster):
    cluster.start("--lease", 3)
    worker, gate = cluster.worker("a", "--allow-commands"), Gate()
    run = cluster.submit(gate.config)
    gate.starts(1)
    # With the worker frozen too, no heartbeat is waiting when the coordinator wakes.
    for daemon in (cluster.coordinator, worker):
        daemon.send_signal(signal.SIGSTOP)
    time.sleep(3.2)
    cluster.coordinator.send_signal(signal.SIGCONT)
    assert "a" in cluster.workers()
    worker.send_signal(signal.SIGCONT)
    gate.open()
    assert cluster.finish(run)["jobs"]["retried"] == 0


@pytest.mark.parametrize("fixture", OLD_STATES, ids=lambda path: path.name)
def test_an_old_state_folder_opens_and_its_checkpoint_resumes(cluster, fixture):
    shutil.copytree(fixture, ".", dirs_exist_ok=True)
    shutil.copytree(GPT2, "gpt2")
    cluster.start()
    assert cluster.finish(1)["stages"][0]["steps"] == 2
    cluster.call("fetch", 2, "--output", "part", status=None)
    saved = read_jsonl("part/metrics.jsonl")
    cluster.coordinator.end(signal.SIGTERM)

    drover("run", "run.yaml", "--threads", 1, "--state", "state")
    lines = read_jsonl("out/metrics.jsonl")
    assert [line["step"] for line in lines] == list(range(1, 151))
    assert saved and lines[: len(saved)] == saved  # with their timings, so those steps were not run again

    drover("run", "run.yaml", "--threads", 1, "--set", "experiment.output_dir=anew")
    loss = summary("anew")["stages"][0]["train_loss"]
    assert summary()["stages"][0]["train_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("fixture", OLD_STATES, ids=lambda path: path.name)
def test_an_old_unfinished_run_ends_as_its_own_build_would_end_it(cluster, fixture):
    """Nothing is submitted again: the stored jobs themselves run."""
    shutil.copytree(fixture, ".", dirs_exist_ok=True)
    for path in Path(GPT2).iterdir():
        shutil.copy(path, cluster.state / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest())
    cluster.start().worker("a")
    found, expected = cluster.finish(2), summary("expected")
    assert any("earlier numerics version, so it is not cached" in line for line in found["warnings"])
    for path in Path("expected").glob("*/*/*"):
        new = Path("out", path.relative_to("expected"))
        if path.parts[1] == "evaluation":  # A reply's line has gained "terms".
            assert [
                {k: v for k, v in line.items() if k != "terms"} for line in read_jsonl(new)
            ] == read_jsonl(path)
        else:
            assert new.read_bytes() == path.read_bytes(), path
    for key in ["validation", "comparisons", "forgetting", "samples"]:
        for entry, wanted in zip(found[key], expected[key], strict=True):
            assert {name: entry[name] for name in wanted} == wanted
