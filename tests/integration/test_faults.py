"""Processes are killed, frozen and starved of disk, and nothing is lost."""

import re
import resource
import signal
from pathlib import Path

import pytest
from cluster import Gate, all_end, children, command_config, long_config, send, undisturbed
from support import HANG_S, drover, full_config, read_jsonl, result_bytes, until, write_config

STEPS = 600
SHORT_LEASE = ["--lease", 2]


def resumed_steps(cluster, run):
    return [int(step) for step in re.findall(r"resuming after step (\d+)", cluster.log(run))]


def logged_steps(stage):
    return [line["step"] for line in read_jsonl("out/metrics.jsonl") if line["stage"] == stage]


def test_killing_workers_and_the_coordinator_changes_no_byte(cluster):
    config = long_config(STEPS)
    expected = undisturbed(config)
    run = cluster.start(*SHORT_LEASE).submit(config)
    first = cluster.worker("a")
    cluster.hold_at(first, run, "train talk", 40)
    first.end()

    second = cluster.worker("b")
    executor = cluster.hold_at(second, run, "train judge", 40)
    cluster.coordinator.end()
    cluster.start(*SHORT_LEASE)
    send(executor, signal.SIGKILL)
    all_end([executor])
    cluster.hold_at(second, run, "train judge", 60)
    second.end()
    cluster.coordinator.end()

    for name in "ac":
        cluster.worker(name, wait=False)
    cluster.start(*SHORT_LEASE)
    assert cluster.finish(run)["jobs"]["retried"] >= 3
    assert result_bytes() == expected
    assert len(resumed_steps(cluster, run)) >= 2
    assert logged_steps("talk") == logged_steps("judge") == list(range(1, STEPS + 1))


def test_sigterm_checkpoints_at_the_step_it_has_reached(cluster):
    config = long_config(1_000_000)
    config["progressive_stages"][0]["training"]["save_steps"] = 1_000_000
    run = cluster.start().submit(config)
    worker = cluster.worker("a")
    executor = cluster.hold_at(worker, run, "train talk", 1)
    reached = cluster.job(run, "train talk")["progress"]["done"]
    send(executor, signal.SIGCONT)
    assert worker.end(signal.SIGTERM) == 0
    assert cluster.job(run, "train talk")["status"] == "queued" and not cluster.workers()
    cluster.worker("b")
    assert until(lambda: resumed_steps(cluster, run))[0] >= reached


def test_handing_back_costs_no_retry_even_when_every_process_is_signalled(cluster):
    gate = Gate()
    run = cluster.start().submit(gate.config)
    for count in range(1, 6):
        worker = cluster.worker("a", "--allow-commands")
        _, command, _ = gate.starts(count)[-1]
        if count > 1:
            for pid in [*command, worker.executor()]:
                send(pid, signal.SIGTERM)
                worker.terminate()
        assert worker.end(signal.SIGTERM) == 0
        all_end(command)
    gate.open()
    cluster.worker("a", "--allow-commands")
    assert cluster.finish(run)["jobs"]["retried"] == 5


def test_a_frozen_workers_job_goes_elsewhere_and_its_late_result_is_refused(cluster):
    gate = Gate()
    frozen = cluster.start(*SHORT_LEASE).worker("frozen", "--allow-commands")
    run = cluster.submit(gate.config)
    _, command, _ = gate.starts(1)[0]
    frozen.send_signal(signal.SIGSTOP)
    gate.open("frozen")
    all_end(command)
    cluster.worker("other", "--allow-commands")
    gate.starts(2)
    frozen.send_signal(signal.SIGCONT)
    until(lambda: cluster.workers().get("frozen", {}).get("status") == "idle")
    assert cluster.job(run)["status"] == "running"
    gate.open()
    assert cluster.finish(run)["sweep"][0]["metrics"] == {"by": "other"}


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_restarted_coordinator_adopts_a_running_job(cluster, ends_meanwhile):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    _, command, _ = gate.starts(1)[0]
    join_files = cluster.worker_join.read_text(), cluster.client_join.read_text()
    cluster.coordinator.end()
    client = cluster.spawn("client", "wait", run, "--join", cluster.client_join)
    if ends_meanwhile:
        gate.open()
        all_end(command)
    until(cluster.start().workers)
    gate.open()
    assert client.wait(HANG_S) == 0
    assert cluster.finish(run)["jobs"]["retried"] == 0 and len(gate.starts()) == 1
    assert (cluster.worker_join.read_text(), cluster.client_join.read_text()) == join_files


def test_a_second_coordinator_on_one_state_folder_refuses(cluster):
    done = drover("coordinator", "--state", cluster.start().state, status=None)
    assert done.returncode in (1, 2) and "another coordinator" in done.stderr
    cluster.call("status")


def test_a_job_that_crashes_its_executor_fails_alone_with_the_cause(cluster):
    run = cluster.start().submit(long_config(1_000_000))
    worker = cluster.worker("a")
    for attempt in (1, 2, 3):
        until(
            lambda n=attempt: (
                (job := cluster.job(run, "train talk"))["attempts"] == n and job["status"] == "running"
            )
        )
        until(lambda n=attempt: worker.log().count("talk: started") == n)
        crashed = cluster.hold_at(worker, run, "train talk", 0)
        send(crashed, signal.SIGKILL)
        all_end([crashed])
    result = cluster.finish(run, status=1)
    assert "killed by signal 9" in cluster.job(run, "train talk")["error"]
    assert cluster.job(run, "train judge")["status"] == "skipped"
    assert result["status"] == "failed" and result["sweep"]
    assert [row["target"] for row in result["validation"]] == ["base"]


def test_nothing_outlives_a_killed_worker_and_the_next_clears_its_folder(cluster):
    gate = Gate()
    worker = cluster.start().worker("a", "--allow-commands")
    cluster.submit(gate.config)
    _, command, _ = gate.starts(1)[0]
    family = [worker.executor(), *children(worker.executor()), *command]
    worker.end()
    all_end(family)
    assert list(Path("a-cache/scratch").rglob("gate.sh"))
    cluster.worker("a")
    assert not list(Path("a-cache/scratch").rglob("gate.sh"))


def test_an_executor_that_ignores_a_cancel_is_killed(cluster):
    gate = Gate()
    worker = cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    _, command, _ = gate.starts(1)[0]
    stuck = worker.executor()
    send(stuck, signal.SIGSTOP)
    cluster.call("cancel", run)
    all_end([stuck, *command])
    cluster.call("wait", cluster.submit(command_config("true")))


def limit_files(daemon, size):
    """As a full disk would, this fails any write that takes a file past `size`."""
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def big_file_config(jobs):
    Path("big").write_bytes(bytes(range(256)) * 8192)
    return command_config(
        "cmp", "big", str(Path("big").resolve()), "-i", "{n}", parameters={"n": jobs}, files=["big"]
    )


def test_a_worker_that_fails_everything_is_set_aside_and_says_why(cluster):
    gate = Gate()
    cluster.start().worker("sound", "--allow-commands")
    cluster.submit(gate.config)
    gate.starts(1)
    limit_files(cluster.worker("full", "--allow-commands"), 1 << 20)
    run = cluster.submit(big_file_config(list(range(6))))
    until(lambda: cluster.workers()["full"]["status"].replace("_", " ") == "set aside")
    assert re.search(r"cannot write .*full-cache.*: File too large", cluster.log(run))
    assert not list(Path("full-cache/blobs").iterdir())
    gate.open()
    assert cluster.finish(run)["jobs"]["succeeded"] == 6


def test_a_coordinator_that_cannot_store_an_upload_says_so_and_goes_on(cluster):
    config = write_config(big_file_config([0]))
    cluster.start().worker("a", "--allow-commands")
    limit_files(cluster.coordinator, 1 << 20)
    assert "File too large" in cluster.call("submit", config, status=1).stderr
    limit_files(cluster.coordinator, resource.RLIM_INFINITY)
    cluster.call("submit", config, "--wait")


def test_a_coordinator_that_cannot_commit_stops_and_loses_nothing(cluster):
    gate = Gate()
    cluster.start().worker("a", "--allow-commands")
    run = cluster.submit(gate.config)
    gate.starts(1)
    limit_files(cluster.coordinator, 4096)
    gate.open()
    assert cluster.coordinator.wait(HANG_S) == 1
    assert "state.db" in cluster.coordinator.log()
    assert cluster.start().finish(run)["sweep"][0]["metrics"] == {"by": "a"}
    assert len(gate.starts()) == 1


def test_a_stage_goes_on_when_only_its_checkpoints_do_not_fit(cluster):
    config = full_config()
    stage = config["progressive_stages"][0]
    stage["adapter_config"]["r"] = 1024
    stage["training"]["save_steps"] = 2
    config = {"experiment": config["experiment"], "progressive_stages": [stage]}
    expected = undisturbed(config)
    room = 2 * len(expected["adapters/talk/adapter_model.safetensors"])
    cluster.start().worker("cramped", prefix=["prlimit", f"--fsize={room}"])
    run = cluster.submit(config)
    assert cluster.finish(run)["jobs"]["retried"] == 0
    assert "cannot save a checkpoint" in cluster.log(run) and result_bytes() == expected
