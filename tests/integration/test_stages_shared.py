"""One stage on several workers, which come and go."""

import contextlib
import json
import subprocess
from pathlib import Path

from support import (
    DROVER,
    GPT2,
    drover,
    qa_rows,
    read_jsonl,
    result_bytes,
    started,
    until,
    write_config,
    write_jsonl,
)

# Enough work for the comings and goings to fall inside the stage, and for a micro-batch to take longer than a
# message does on a busy machine, or the leader would need no help. Under ASan that takes far less.
STEPS, MICRO_BATCH = 160, 1 if b"__asan_init" in Path(DROVER).read_bytes() else 64
JOIN = ["--join", "state/client.join"]


def shared_stage():
    training = {"max_steps": STEPS, "batch_size": 4 * MICRO_BATCH, "micro_batch_size": MICRO_BATCH}
    stage = {
        "name": "shared",
        "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(300))},
        "adapter_config": {"r": 4, "lora_dropout": 0.1},
        "training": {**training, "data_parallel": 3, "save_steps": 20},
    }
    return write_config({"experiment": {"base_model": GPT2}, "progressive_stages": [stage]})


def leader_after(step, run):
    """Waits for that step, and gives the leader's name; None if the stage ended first."""

    def look():
        status = json.loads(drover("status", run, "--json", *JOIN).stdout)
        past = [job for job in status["running"] if job["progress"] and job["progress"]["done"] >= step]
        return past or status["status"] != "running" and [{"worker": None}]

    return until(look, f"step {step}")[0]["worker"]


def test_workers_may_join_leave_and_die_without_changing_a_byte():
    config = shared_stage()
    with contextlib.ExitStack() as stack:
        coordinator = stack.enter_context(
            started("coordinator", "--state", "state", "--lease", 2, stdout=subprocess.PIPE)
        )
        assert "listening" in coordinator.stdout.readline()
        workers = {}

        def join(name):
            options = ["--join", "state/worker.join", "--name", name, "--threads", 1, "--cache", name]
            workers[name] = stack.enter_context(started("worker", *options))

        def a_helper(leader):
            return workers.pop(next(name for name in workers if name != leader))

        for name in "abc":
            join(name)
        until(lambda: drover("workers", *JOIN).stdout.count("idle") == 3, "three workers")
        run = drover("submit", config, *JOIN).stdout.strip()
        a_helper(leader_after(STEPS // 8, run)).kill()
        join("d")
        a_helper(leader_after(STEPS // 4, run)).terminate()
        if leader := leader_after(STEPS * 3 // 8, run):
            workers[leader].kill()
        join("e")
        drover("wait", run, *JOIN)
        drover("fetch", run, "--output", "many", *JOIN)

    drover("run", config, "--threads", 1, "--set", "experiment.output_dir=one")
    assert result_bytes("many") == result_bytes("one")
    many, one = read_jsonl("many/metrics.jsonl"), read_jsonl("one/metrics.jsonl")
    assert [line["step"] for line in many] == list(range(1, STEPS + 1))
    assert [line["loss"] for line in many] == [line["loss"] for line in one]
    assert sum(line["helped_micro_batches"] for line in many) > 0
    assert sum(line["exchanged_bytes"] for line in one) == 0
