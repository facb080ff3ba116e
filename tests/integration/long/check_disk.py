"""Disks that really fill: small tmpfs mounts under a coordinator and under a worker."""

import contextlib
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from cluster import long_config, send, undisturbed
from support import drover, result_bytes, until
from test_cluster_blobs import MIB, checksum_config, run_and_log


def small_disk(folder):
    Path(folder).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32M", "none", folder], check=True)


def fill(folder):
    with contextlib.suppress(OSError), Path(folder, "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    return Path(folder, "filler")


def test_a_full_disk_under_the_coordinator_corrupts_nothing(cluster):
    config = long_config(1000)
    expected = undisturbed(config)
    small_disk("state")
    run = cluster.start().submit(config)
    executor = cluster.hold_at(cluster.worker("a"), run, "train talk", 100)
    filler = fill("state")
    send(executor, signal.SIGCONT)
    until(lambda: any(cause in cluster.coordinator.log() for cause in ("No space left", "disk is full")))

    cluster.coordinator.end()
    filler.unlink()
    with contextlib.closing(sqlite3.connect("state/state.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    cluster.start().call("retry", run, status=None)
    cluster.finish(run)
    assert result_bytes() == expected


def test_a_full_disk_under_a_worker_corrupts_nothing(cluster):
    config = long_config(1000)
    expected = undisturbed(config)
    small_disk("a-cache")
    run = cluster.start().submit(config)
    worker = cluster.worker("a")
    executor = cluster.hold_at(worker, run, "train talk", 100)
    filler = fill("a-cache")
    send(executor, signal.SIGCONT)
    until(lambda: "No space left on device" in cluster.log(run))

    assert worker.end(signal.SIGTERM) == 0
    filler.unlink()
    cluster.call("retry", run, status=None)
    cluster.worker("a")
    cluster.finish(run)
    assert result_bytes() == expected


@pytest.mark.parametrize("offline", [False, True])
def test_gc_works_on_a_full_disk(cluster, offline):
    small_disk("state")
    cluster.start().worker("a", "--allow-commands")
    run_and_log(cluster, checksum_config(0, 8 * MIB)[0])
    fill("state")
    cluster.coordinator.end()
    if offline:
        drover("gc", "--state", "state", "--keep", 0)
        cluster.start()
    else:
        cluster.start().call("gc", "--keep", 0)
    run_and_log(cluster, checksum_config(1, 4 * MIB)[0])
