"""Disks that really fill: small tmpfs mounts under a coordinator and under a worker."""

import contextlib
import signal
import sqlite3
import subprocess
from pathlib import Path

from cluster import long_config, send, undisturbed
from support import result_bytes, until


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
