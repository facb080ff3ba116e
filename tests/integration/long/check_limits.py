"""Sizes and speeds that take too long for CI."""

import hashlib
import os
import time
from pathlib import Path

from cluster import command_config
from support import drover, write_config
from test_cluster_blobs import MIB, checksum_config
from test_cluster_limits import slow_link


def test_100000_combinations_are_submitted(cluster):
    parameters = {name: list(range(10)) for name in "abcde"}
    config = command_config(
        "echo", *(f"--an-option-with-a-long-name={{{name}}}" for name in parameters), parameters=parameters
    )
    assert cluster.start().ask("status", cluster.submit(config))["jobs"]["queued"] == 100_000


def test_an_upload_at_30_kb_a_second_ends(cluster):
    config, digest = checksum_config(0, 2 * MIB)
    with slow_link(cluster.start().client_join, Path("slow.join"), bytes_per_s=30_000):
        drover("submit", write_config(config), "--join", "slow.join")
    assert (cluster.state / "blobs" / digest).exists()


def test_a_coordinator_answers_while_it_collects_20000_blobs(cluster):
    cluster.start()
    for number in range(20_000):
        path = cluster.state / "blobs" / hashlib.sha256(b"%d" % number).hexdigest()
        path.write_bytes(b"%d" % number)
        os.utime(path, (0, 0))
    collecting = cluster.spawn("gc", "gc", "--join", cluster.client_join)
    waits = []
    while collecting.poll() is None:
        start = time.monotonic()
        cluster.call("status")
        waits.append(time.monotonic() - start)
    print(f"{len(waits)} requests in {sum(waits):.1f} s; the slowest took {max(waits):.2f} s")
    assert len(waits) > 1 and not list(cluster.state.glob("blobs/*"))
