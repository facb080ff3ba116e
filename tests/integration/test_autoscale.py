"""`drover autoscale slurm` on stand-ins for Slurm's programs. long/check_slurm.py has the real ones."""

import os
import signal
from pathlib import Path

import pytest
from cluster import Gate, command_config
from support import ROOT, drover, until

# A job is a folder in queue/ with its arguments and its script. Only the test starts it.
PROGRAMS = {
    "sbatch": """test -e refusing && { echo 'invalid partition' >&2; exit 1; }
echo >> count; job=queue/$(wc -l < count); mkdir new; printf '%s\\n' "$@" > new/arguments
for word; do case $word in /proc/*) cat "$word" > new/script; esac; done
echo "${job#*/} PENDING ${2#*=}" > new/line; mv new "$job"; echo "${job#*/};cluster"
""",
    "squeue": "echo '99 PENDING of another program'; cat queue/*/line 2>/dev/null; true",
    "scancel": 'rm -r "queue/$2"',
}


@pytest.fixture(autouse=True)
def slurm(own_folder, monkeypatch):
    Path("bin").mkdir()
    Path("queue").mkdir()
    for name, text in PROGRAMS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))


def queue():
    return sorted(os.listdir("queue"))


def arguments(job):
    return Path("queue", job, "arguments").read_text().splitlines()


def autoscale(cluster, *args):
    usual = ["--join", cluster.client_join, "--max-workers", 2, "--interval", 0.05]
    scaler = cluster.spawn("autoscale", "autoscale", "slurm", *usual, *args)
    scaler.says("keeping up to 2")
    return scaler


def test_workers_are_queued_while_jobs_wait(cluster):
    rack = "a b; `touch planted` $(touch planted) | '\""
    options = [
        "--allow-commands",
        "--label",
        f"rack={rack}",
        "--idle-timeout",
        "0.5",
        "--",
        "-J",
        "$(touch planted)",
    ]
    scaler = autoscale(cluster.start(), *options)
    gate = Gate(parameters={"label": [1, 2, 3]}, labels={"rack": rack})
    run = cluster.submit(gate.config)
    until(lambda: queue() == ["1", "2"])
    _, comment, *given, _, join = arguments("1")[:6]
    assert given == options[-2:] and join == str(cluster.worker_join) and not Path("planted").exists()

    Path("queue/1/line").write_text(f"1 RUNNING {comment.partition('=')[2]}\n")
    job = {
        "SLURM_JOB_ID": "1",
        "SLURMD_NODENAME": "node",
        "SLURM_CPUS_PER_TASK": "2",
        "SLURM_MEM_PER_CPU": "300",
    }
    worker = cluster.spawn(
        "node",
        *arguments("1")[5:],
        prefix=["bash", "-c", 'DROVER=$0 exec bash queue/1/script "$@"'],
        env=os.environ | job,
    )
    gate.starts(1)
    assert cluster.workers()["node-1"]["memory_bytes"] == 600 << 20
    assert cluster.workers()["node-1"]["labels"] == {"rack": rack} and not Path("planted").exists()
    scaler.end()
    scaler = autoscale(cluster, *options)
    gate.open()
    cluster.finish(run)
    scaler.says("cancelled Slurm job 2")
    assert worker.wait() == 0 and "submitted" not in scaler.log()

    cluster.submit(gate.config)
    until(lambda: queue() == ["1", "3"])
    assert scaler.end(signal.SIGTERM) == 0 and queue() == ["1"]


def test_it_names_what_its_workers_would_lack_and_backs_off_when_sbatch_fails(cluster):
    cluster.start().submit(command_config("true"))
    autoscale(cluster).says("wait for a worker with --allow-commands")
    Path("refusing").touch()
    autoscale(cluster, "--allow-commands").says("invalid partition; backing off for 5 s")
    assert queue() == []


def test_a_script_of_the_users_is_submitted_as_it_is(cluster):
    cluster.start().submit(command_config("true"))
    own = ["-c", "4", str(ROOT / "deploy/drover-worker.sbatch"), "worker.join", "--allow-commands"]
    autoscale(cluster, "--", *own).says("submitted Slurm job 1")
    assert arguments("1")[2:] == own


def test_bad_options_are_refused(cluster):
    usual = ["autoscale", "slurm", "--join", cluster.start().client_join, "--max-workers", 1]
    for options, message in [
        (["--max-workers", 0], "from 1 to"),
        (["--idle-timeout", "soon"], "--idle-timeout"),
        (["--worker-join", cluster.client_join], "is a client's join file"),
        (["--", "--array=1-4"], "one worker a job"),
        (["--allow-commands", "--", "--wrap", "drover worker"], "is for the shipped script"),
    ]:
        assert message in drover(*usual, *options, status=2).stderr
    done = drover(*usual, status=2, env={"PATH": "absent"})
    assert "cannot run squeue" in done.stderr
