"""What --http serves, and to whom."""

import http.client
import json
import re
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from support import GPT2, HANG_S, drover, qa_rows, started, until, write_config, write_jsonl

PATHS = ["", "status.json", "metrics", "healthz"]


def page_url(output):
    return re.search(r"live page: (\S+)", output)[1]


def fetch(url, path, query=None, method="GET", headers=None):
    """The status and the body. The query is the URL's own, with its token, unless one is given."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=HANG_S)
    connection.request(method, f"/{path}?{parts.query if query is None else query}", headers=headers or {})
    with connection.getresponse() as reply:
        return reply.status, reply.read().decode()


def samples(text):
    """Each metric's labels and values. Every line must keep to the format's grammar."""
    label = r'(\w+)="((?:[^"\\\x00-\x1f]|\\["\\n])*)"'
    found = {}
    for line in text.splitlines():
        if not line.startswith("# "):
            name, labels, value = re.fullmatch(r"(\w+)\{(.*)\} (\S+)", line).groups()
            assert re.fullmatch(f"{label}(,{label})*", labels), line
            found.setdefault(name, []).append((dict(re.findall(label, labels)), float(value)))
    return found


def endless_stage():
    dataset = {"path": write_jsonl("qa.jsonl", qa_rows(20))}
    stage = {"name": "talk", "dataset": dataset, "training": {"max_steps": 1_000_000}}
    return {"experiment": {"name": "endless", "base_model": GPT2}, "progressive_stages": [stage]}


def test_every_path_needs_the_token_and_none_changes_anything(cluster):
    url = page_url(cluster.start("--http", ":0").coordinator.log())
    token_file = cluster.state / "http.token"
    token = token_file.read_text()
    assert re.fullmatch(rf"http://127\.0\.0\.1:\d+/\?token={token}", url)
    assert token_file.stat().st_mode & 0o077 == 0
    for path in [*PATHS, "absent"]:
        for wrong in [
            "",
            "token",
            "token=",
            f"token={token[:-1]}",
            f"token={token[:-1]}x",
            f"token={token}0",
        ]:
            assert fetch(url, path, wrong)[0] == 401
        assert fetch(url, path, "", headers={"Authorization": "Bearer x"})[0] == 401
    for path in PATHS:
        assert (
            fetch(url, path)[0]
            == fetch(url, path, "", headers={"Authorization": f"Bearer {token}"})[0]
            == 200
        )
        assert fetch(url, path, method="POST")[0] == 405
    assert fetch(url, "../client.join")[0] == 404

    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stalled:
        stalled.sendall(b"GET /metr")
        assert fetch(url, "healthz") == (200, "ok\n") and cluster.workers() == {}

    assert cluster.coordinator.end(signal.SIGTERM) == 0
    assert page_url(cluster.start("--http", urlsplit(url).netloc).coordinator.log()) == url


def test_json_and_metrics_follow_a_job(cluster):
    url = page_url(cluster.start("--http", "127.0.0.1:0").coordinator.log())
    cluster.worker("twin")
    run = cluster.submit(endless_stage())

    def with_a_curve():
        status = json.loads(fetch(url, "status.json")[1])
        return any(len(curve["loss"]["points"]) > 1 for curve in status["curves"]) and status

    status = until(with_a_curve, "a curve")
    assert status["runs"][0]["running"][0]["worker"] == status["workers"][0]["name"] == "twin"
    steps = [step for step, _ in status["curves"][0]["loss"]["points"]]
    assert steps == sorted(set(steps))
    metrics = samples(fetch(url, "metrics")[1])
    assert ({"status": "busy"}, 1) in metrics["drover_workers"]
    assert ({"run": str(run), "name": "endless", "status": "running"}, 1) in metrics["drover_run_jobs"]
    assert metrics["drover_job_loss"][0][1] > 0 and 0 < metrics["drover_job_progress_ratio"][0][1] < 1
    cluster.call("cancel", run)
    until(lambda: ({"status": "cancelled"}, 1) in samples(fetch(url, "metrics")[1])["drover_runs"])


def test_run_prints_the_address_of_its_page():
    with started(
        "run", write_config(endless_stage()), "--http", 0, "--threads", 1, stderr=subprocess.PIPE
    ) as process:
        url = page_url(next(line for line in process.stderr if "live page" in line))
        until(lambda: json.loads(fetch(url, "status.json")[1])["runs"], "the run")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=HANG_S)


def test_a_bad_address_or_token_file_is_an_error():
    assert "--http" in drover("coordinator", "--state", "state", "--http", "nonsense", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = drover("coordinator", "--state", "state", "--http", taken.getsockname()[1], status=2)
    assert "already in use" in done.stderr
    Path("state/http.token").write_text("")
    assert "does not hold a token" in drover("coordinator", "--state", "state", "--http", 0, status=2).stderr
