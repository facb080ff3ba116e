"""Large runs, many blobs, slow links and slow readers."""

import contextlib
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

from cluster import Gate, command_config
from support import ROOT, drover
from test_live import fetch, page_url

sys.path.append(str(ROOT / "scripts/benchmarks"))
from slow_link import slow_link  # noqa: E402


def test_a_run_that_is_larger_than_a_frame_is_submitted(cluster):
    config = command_config(
        "echo", "{a}", "{b}", parameters={"a": list(range(50)), "b": [str(b) * 4000 for b in range(10, 60)]}
    )
    run = cluster.start().submit(config)
    assert cluster.ask("status", run)["jobs"]["queued"] == 2500


def test_many_small_files_share_round_trips(cluster):
    config = command_config("sh", "-c", "for n in $(seq 200); do echo $n > $n.out; done", outputs=["*.out"])
    cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(config)
    cluster.call("wait", run)
    with slow_link(cluster.client_join, Path("far.join")) as link:
        drover("fetch", run, "--join", "far.join")
    assert sorted(int(path.read_text()) for path in Path("out/commands").rglob("*.out")) == [*range(1, 201)]
    assert link.round_trips < 40


def test_slow_http_clients_do_not_shut_out_a_health_check(cluster):
    url = page_url(cluster.start("--http", ":0").coordinator.log())
    with contextlib.ExitStack() as stack:
        slow = [
            stack.enter_context(socket.create_connection((urlsplit(url).hostname, urlsplit(url).port)))
            for _ in range(600)
        ]
        assert fetch(url, "healthz") == (200, "ok\n")
        slow[-1].sendall(f"GET /healthz?{urlsplit(url).query} HTTP/1.0\r\n\r\n".encode())
        assert b"200" in slow[-1].recv(100), "it answered only once the slow ones had timed out"


def test_a_long_job_does_not_keep_other_slots_outputs_in_the_cache(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands", "--slots", 2, "--cache-size", "2M")
    cluster.submit(gate.config)
    gate.starts(1)
    script = "head -c 1000000 /dev/urandom > big"
    config = command_config("sh", "-c", script, "{n}", parameters={"n": list(range(5))}, outputs=["big"])
    cluster.call("wait", cluster.submit(config))
    assert sum(path.stat().st_size for path in Path("a-cache/blobs").iterdir()) <= 2 << 20
