"""The sbatch script and `drover autoscale slurm`, on a one-node Slurm that lasts as long as the check."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cluster import Gate, all_end, command_config, long_config, undisturbed
from support import DROVER, ROOT, result_bytes, until

SLURM_CONF = """\
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={here}/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
StateSaveLocation={here}
SlurmdSpoolDir={here}/spool
SlurmctldPidFile={here}/slurmctld.pid
SlurmdPidFile={here}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096
PartitionName=all Nodes=ALL Default=YES
"""


def output(*argv):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False).stdout.strip()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    here = tmp_path / "slurm"
    here.mkdir()
    (here / "slurm.conf").write_text(SLURM_CONF.format(here=here))
    monkeypatch.setenv("SLURM_CONF", str(here / "slurm.conf"))
    monkeypatch.setenv("DROVER", DROVER)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (here / "key").write_bytes(os.urandom(128))
    (here / "key").chmod(0o600)
    munged = [f"--{option}={here}/{name}" for option, name in [("socket", "munge"), ("key-file", "key")]]
    munged += [f"--{name}-file={here}/munged.{name}" for name in ("pid", "seed")]
    daemons = []
    with (here / "log").open("w") as log:
        for argv in (["munged", "--foreground", "--force", *munged], ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemons.append(subprocess.Popen(argv, stdout=log, stderr=log))
            until((here / "munge").exists)
    until(lambda: output("sinfo", "-h", "-o", "%t") == "idle", "an idle node")
    yield
    for daemon in reversed(daemons):
        daemon.kill()
        daemon.wait()


def sbatch(cluster, *options, worker_options=()):
    usual = ["--parsable", "--cpus-per-task=2", "--mem=1G"]
    script = ROOT / "deploy/drover-worker.sbatch"
    return int(output("sbatch", *usual, *options, script, cluster.worker_join, *worker_options))


def test_the_sbatch_script(cluster, slurm):
    print("\n" + output("sinfo", "--version"))
    run = cluster.start().submit(long_config(1_000_000))
    first = sbatch(cluster)
    until(lambda: (cluster.job(run, "train talk")["progress"] or {"done": 0})["done"] > 100)
    worker = cluster.workers()[f"localhost-{first}"]
    assert (worker["threads"], worker["memory_bytes"]) == (2, 1 << 30)
    cancelled = time.monotonic()
    output("scancel", first)
    until(lambda: not output("squeue", "-h"))
    print(f"The job left the queue {time.monotonic() - cancelled:.1f} s after scancel.")
    assert "talk: handed back" in cluster.log(run)

    config = long_config(20)
    expected = undisturbed(config)
    short = cluster.submit(config)
    sbatch(cluster, "--array=1-2", worker_options=["--idle-timeout", "3"])
    until(lambda: "resuming after step" in cluster.log(run))
    cluster.call("cancel", run)
    cluster.finish(short)
    assert result_bytes() == expected
    until(lambda: not output("squeue", "-h"), "the idle workers' leaving")

    gate = Gate()
    run = cluster.submit(gate.config)
    last = sbatch(cluster, "--time=1:30", worker_options=["--allow-commands"])
    all_end(gate.starts(1)[0][1])
    until(lambda: not output("squeue", "-h"), "the signal before the time limit")
    assert "handed back" in cluster.log(run)
    assert "JobState=COMPLETED" in output("scontrol", "show", "job", last)


def test_memory_per_cpu(cluster, slurm):
    script = ROOT / "deploy/drover-worker.sbatch"
    job = output("sbatch", "--parsable", "-c", 2, "--mem-per-cpu=300M", script, cluster.start().worker_join)
    assert until(cluster.workers)[f"localhost-{job}"]["memory_bytes"] == 600 << 20
    output("scancel", job)
    until(lambda: not queue())


def queue():
    return sorted(output("squeue", "-h", "-o", "%t").split())


def autoscale(cluster, *args):
    usual = ["--join", cluster.client_join, "--max-workers", 3, "--interval", 0.3, "--allow-commands"]
    return cluster.spawn("autoscale", "autoscale", "slurm", *usual, *args)


def test_workers_come_while_jobs_wait_and_then_leave(cluster, slurm):
    name = "a b;$(touch planted)'"
    options = ["--idle-timeout", 3, "--", "--cpus-per-task=2", "--mem-per-cpu=256M", f"--job-name={name}"]
    scaler = autoscale(cluster.start(), *options)
    gate = Gate(parameters={"label": list(range(8))})
    run = cluster.submit(gate.config)
    gate.starts(2)
    until(lambda: queue() == ["PD", "R", "R"], "two workers, which fill the node, and a third job")
    assert set(output("squeue", "-h", "-o", "%j").splitlines()) == {name} and not Path("planted").exists()

    scaler.end()
    scaler = autoscale(cluster, *options)
    scaler.says("keeping up to 3")
    time.sleep(2)
    assert queue() == ["PD", "R", "R"]
    gate.open()
    assert cluster.finish(run)["jobs"]["succeeded"] == 8
    scaler.says("which had not started")
    until(lambda: not queue(), "the idle workers' leaving")

    cluster.finish(cluster.submit(command_config("true")))
    assert scaler.log().count("submitted") == 1 and "backing off" not in scaler.log()
    assert scaler.end(signal.SIGTERM) == 0
    until(lambda: not queue())


def test_it_backs_off_while_workers_fail_and_recovers(cluster, slurm):
    shutil.copy(cluster.start().worker_join, "copy.join")
    options = ["--worker-join", "copy.join", "--idle-timeout", 2, "--", "-c", 1, "--mem=256M"]
    scaler = autoscale(cluster, *options)
    scaler.says("keeping up to 3")
    Path("copy.join").write_text("not a join file")
    run = cluster.submit(command_config("true", parameters={"n": list(range(8))}))
    scaler.says("backing off for 20")
    assert scaler.log().count("submitted") <= 5
    Path("copy.join").write_bytes(cluster.worker_join.read_bytes())
    cluster.finish(run)
    print(scaler.log())
