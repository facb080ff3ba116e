"""The state folder in an operator's hands: put back, emptied, moved, backed up and collected."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from cluster import Cluster, Gate, command_config, long_config, send, undisturbed
from support import HANG_S, drover, result_bytes, started, until, write_config
from test_cluster_blobs import MIB, checksum_config, run_and_log


def one_stage(steps):
    config = long_config(steps)
    return {"experiment": config["experiment"], "progressive_stages": config["progressive_stages"][:1]}


def named(name, config):
    config["experiment"]["name"] = name
    return config


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".log"]
    return {path: path.read_bytes() for path in files}


def run_ids(cluster):
    return [run["run"] for run in cluster.ask("status")["runs"]]


def test_a_job_from_before_the_state_was_put_back_is_not_taken_for_a_new_one(cluster):
    expected = undisturbed(one_stage(20))
    cluster.start().coordinator.end(signal.SIGTERM)
    shutil.copytree("state", "cold")
    worker = cluster.start().worker("a")
    executor = cluster.hold_at(worker, cluster.submit(one_stage(600)), "train talk", 40)
    worker.send_signal(signal.SIGSTOP)
    cluster.coordinator.end()
    shutil.rmtree("state")
    shutil.copytree("cold", "state")
    run = cluster.start().submit(one_stage(20))
    send(executor, signal.SIGCONT)
    worker.send_signal(signal.SIGCONT)
    assert cluster.finish(run)["stages"][0]["steps"] == 20
    assert result_bytes() == expected


def test_a_waiting_client_does_not_take_another_run_of_its_number(cluster):
    cluster.start().coordinator.end(signal.SIGTERM)
    shutil.copytree("state", "cold")
    cluster.start()
    waiting = cluster.spawn(
        "client", "submit", write_config(Gate().config), "--wait", "--join", cluster.client_join
    )
    until(lambda: "waiting" in waiting.log() or "no worker" in waiting.log(), "the submission")
    waiting.send_signal(signal.SIGSTOP)
    cluster.coordinator.end()
    shutil.rmtree("state")
    shutil.copytree("cold", "state")
    cluster.start().worker("a", "--allow-commands")
    cluster.call("wait", cluster.submit(command_config("true")))
    waiting.send_signal(signal.SIGCONT)
    assert waiting.wait(HANG_S) != 0 and "state was put back" in waiting.log()


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["missing", "empty"]
)
@pytest.mark.parametrize("removed", ["*.join", "blobs/*"])
def test_a_lost_database_is_refused_and_the_folder_untouched(cluster, damage, removed):
    cluster.start().submit(checksum_config(0, 100)[0])
    cluster.coordinator.end(signal.SIGTERM)
    damage(cluster.state / "state.db")
    for path in cluster.state.glob(removed):
        path.unlink()
    before = contents("state")
    for command in [
        ["coordinator"],
        ["gc"],
        ["run", write_config(command_config("true")), "--allow-commands"],
    ]:
        assert "restore a backup" in drover(*command, "--state", "state", status=2).stderr
    assert contents("state") == before


def test_gc_keeps_the_runs_that_ended_last_and_a_dry_run_names_the_others(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands", "--slots", 2)
    overnight = cluster.submit(named("overnight", gate.config))
    gate.starts(1)
    for _ in range(2):
        run_and_log(cluster, named("quick", command_config("true")))
    gate.open()
    cluster.call("wait", overnight)
    said = cluster.call("gc", "--keep", 1, "--dry-run").stdout
    assert "run 2 (quick)" in said and "run 3 (quick)" in said and "overnight" not in said
    assert run_ids(cluster) == [1, 2, 3]
    cluster.call("gc", "--keep", 1)
    assert run_ids(cluster) == [overnight]


def test_gc_chooses_by_age_and_name_and_history_outlasts_it(cluster):
    cluster.start().worker("a", "--allow-commands")
    for name in "xyxy":
        run_and_log(cluster, named(name, command_config("true")))
    cluster.coordinator.end(signal.SIGTERM)
    with closing(sqlite3.connect("state/state.db")) as db, db:
        db.execute("UPDATE runs SET ended_ms = ended_ms - 3 * 86400000 WHERE id <= 2")
    cluster.start()

    def forgotten(*args):
        return sorted(run["run"] for run in cluster.ask("gc", "--dry-run", *args)["forgotten"])

    assert forgotten() == forgotten("--older-than", "4d") == []
    assert forgotten("--older-than", "2d") == [1, 2]
    assert (
        forgotten("--older-than", "2d", "--keep", 3) == forgotten("--older-than", "2d", "--name", "x") == [1]
    )
    assert forgotten("--name", "y") == [2, 4]
    assert forgotten("--name", "x", "--name", "y", "--keep", 1) == [1, 2]
    assert "there is no run 9" in cluster.call("gc", "--forget", 9).stderr
    assert "no run named 'z'" in cluster.call("gc", "--name", "z").stderr
    cluster.call("gc", "--keep", 0)
    assert run_ids(cluster) == []
    assert len(cluster.ask("history", "--name", "x", "--filter", "peak_rss_mb")["runs"]) == 2


def test_gc_spares_fresh_uploads_that_no_run_names_yet(cluster):
    cluster.start()
    blobs = {age: cluster.state / "blobs" / hashlib.sha256(b"%d" % age).hexdigest() for age in (0, 7200)}
    for age, path in blobs.items():
        path.write_bytes(b"%d" % age)
        os.utime(path, (time.time() - age,) * 2)
    cluster.call("gc")
    assert [path.exists() for path in blobs.values()] == [True, False]


def test_gc_works_on_a_stopped_cluster_and_on_the_state_of_drover_run(cluster):
    config, digest = checksum_config(0, MIB)
    cluster.start().worker("a", "--allow-commands")
    run_and_log(cluster, config)
    unfinished = cluster.submit(Gate().config)
    assert "in use" in drover("gc", "--state", "state", status=2).stderr
    cluster.coordinator.end()
    drover("run", write_config(config), "--allow-commands")
    for folder, blobs in [("state", "state/blobs"), ("out", "out/.drover/blobs")]:
        assert Path(blobs, digest).exists()
        assert json.loads(drover("gc", "--state", folder, "--keep", 0, "--json").stdout)["bytes_freed"] >= MIB
        assert not Path(blobs, digest).exists()
    assert run_ids(cluster.start()) == [unfinished]
    cluster.coordinator.end()
    assert ", unfinished" in drover("gc", "--state", "state", "--forget", unfinished).stdout
    assert "not a state folder" in drover("gc", "--state", ".", status=2).stderr


def test_drover_run_leaves_a_stopped_clusters_runs_alone(cluster):
    gate = Gate()
    run = cluster.start().submit(gate.config)
    cluster.coordinator.end(signal.SIGTERM)
    join = cluster.worker_join.read_text()
    mine = ["run", write_config(command_config("true")), "--allow-commands", "--state", "state"]
    assert "whose run 1 has not ended" in drover(*mine, status=2).stderr
    gate.open()
    cluster.start().worker("a", "--allow-commands")
    assert cluster.finish(run)["status"] == "succeeded" and cluster.worker_join.read_text() == join


def test_two_clients_cannot_wait_to_write_one_folder(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands")
    with started(
        "submit",
        write_config(gate.config),
        "--wait",
        "--join",
        cluster.client_join,
        stdout=subprocess.DEVNULL,
    ) as first:
        gate.starts(1)
        second = cluster.call("submit", write_config(command_config("true"), "b.yaml"), "--wait", status=2)
        assert "another drover" in second.stderr and run_ids(cluster) == [1]
        gate.open()
        assert first.wait(HANG_S) == 0
    cluster.call("submit", "b.yaml", "--wait")


def test_a_backup_taken_in_mid_run_finishes_it_on_another_address_to_the_same_bytes(cluster):
    config = long_config(200)
    del config["precision_sweep"]
    config["progressive_stages"][1]["training"]["max_steps"] = 5
    expected = undisturbed(config)
    run = cluster.start("--lease", 2).submit(config)
    shutil.copy(cluster.worker_join, "a.join")
    worker = cluster.worker("a", join="a.join")
    executor = cluster.hold_at(worker, run, "train talk", 40)
    assert cluster.ask("backup", "--output", "copy")["keys"]
    send(executor, signal.SIGCONT)
    cluster.call("wait", run)
    cluster.coordinator.end()
    shutil.rmtree("state")
    with Cluster("copy") as restored:
        restored.start("--listen", "127.0.0.2:0", "--lease", 2)
        assert restored.ask("status", run)["status"] == "running"
        shutil.copy(restored.worker_join, "new.join")
        Path("new.join").rename("a.join")
        restored.finish(run)
        assert "resuming after step" in restored.log(run) and "127.0.0.2" in restored.worker_join.read_text()
    assert result_bytes() == expected


def test_a_running_job_follows_its_coordinator_to_a_new_address(cluster):
    gate = Gate(outputs=["big"])
    Path("gate.sh").write_text("head -c 2000000 /dev/urandom > big\n" + Path("gate.sh").read_text())
    cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    gate.starts(1)
    cluster.coordinator.end(signal.SIGTERM)
    cluster.start("--listen", "127.0.0.2:0")
    gate.open()
    assert cluster.finish(run)["jobs"]["retried"] == 0 and len(gate.starts()) == 1


def test_a_backup_into_an_earlier_one_copies_what_is_new_and_never_overwrites_a_state(cluster):
    cluster.start()
    first, old = checksum_config(0, MIB)
    cluster.call("cancel", cluster.submit(first))
    assert cluster.ask("backup", "--output", "copy")["bytes_copied"] >= MIB
    cluster.submit(checksum_config(1, 100)[0])
    assert cluster.ask("backup", "--output", "copy")["bytes_copied"] < MIB
    cluster.call("gc", "--keep", 0)
    cluster.call("backup", "--output", "copy")
    assert not Path("copy/blobs", old).exists()
    assert Path("copy/state.db").stat().st_mode & 0o077 == 0
    with Cluster("copy") as restored:
        assert run_ids(restored.start()) == [2]
    for folder in ("copy", "state"):
        assert "neither empty nor a backup" in cluster.call("backup", "--output", folder, status=2).stderr


def test_a_backup_keeps_what_the_coordinator_has_lost_and_is_not_replaced_by_another_clusters(cluster):
    config, digest = checksum_config(0, 100)
    cluster.start().submit(config)
    cluster.call("backup", "--output", "copy")
    (cluster.state / "blobs" / digest).unlink()
    assert "this backup lacks 0" in cluster.call("backup", "--output", "copy").stderr
    assert Path("copy/blobs", digest).exists()
    assert "this backup lacks 1" in cluster.call("backup", "--output", "new").stderr
    before = contents("copy")
    with Cluster("other") as other:
        assert "another cluster's" in other.start().call("backup", "--output", "copy", status=2).stderr
    assert contents("copy") == before
