"""`drover run` from end to end, as a user meets it."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cluster import Gate, children, command_config, is_alive, send
from support import GPT2, drover, full_config, read_jsonl, result_bytes, started, summary, until, write_config


def without_sweep(**sizes):
    config = full_config(**sizes)
    del config["precision_sweep"]
    return config


def descendants(pid):
    return [each for child in children(pid) for each in [child, *descendants(child)]]


def is_executor(pid):
    return Path(f"/proc/{pid}/comm").read_text().startswith("drover-executor")


def hold_until_shown(executor, terminal, pattern):
    """Lets the executor run in short slices, so that its job is shown in progress however fast it is."""
    text = ""
    while not re.search(pattern, text):
        send(executor, signal.SIGCONT)
        time.sleep(0.005)
        send(executor, signal.SIGSTOP)
        time.sleep(0.1)
        text += os.read(terminal, 65536).decode(errors="replace")
    return text


def read_until(fd, pattern):
    text = ""
    while not re.search(pattern, text):
        text += os.read(fd, 4096).decode(errors="replace")
    return text


def test_all_three_kinds_run_and_are_written():
    done = drover("run", write_config(full_config()))
    result = summary()
    assert result["status"] == "succeeded"
    assert result["jobs"]["succeeded"] == result["jobs"]["total"]
    assert {(row["workload"], row["precision"]) for row in result["sweep"]} == {
        (workload, precision)
        for workload in ["generate", "lora_step"]
        for precision in ["fp32", "bf16", "fp16"]
    }
    assert [(line["stage"], line["step"]) for line in read_jsonl("out/metrics.jsonl")] == [
        (stage, step) for stage in ["talk", "judge"] for step in range(1, 7)
    ]
    for row in result["validation"]:
        assert [line["index"] for line in read_jsonl(Path("out", row["predictions"]))] == list(range(40))
    assert result["validation_accuracy"] == result["validation"][-1]["accuracy"]
    for name in ["adapters/judge/adapter_model.safetensors", "sweep.csv", "config.resolved.yaml"]:
        assert Path("out", name).stat().st_size
    assert re.search(r"^judge +6 ", done.stdout, re.M)
    assert "\x1b" not in done.stderr


def test_workers_and_threads_change_no_byte():
    path = write_config(without_sweep())
    drover("run", path, "--workers", 1, "--threads", 2)
    drover("run", path, "--workers", 2, "--threads", 1, "--set", "experiment.output_dir=other")
    assert result_bytes("out") == result_bytes("other")


def test_a_second_run_is_cached_and_removes_only_its_own_stale_files():
    path = write_config(without_sweep())
    drover("run", path)
    first = result_bytes()
    Path("out/notes.txt").write_text("mine")
    again = json.loads(drover("run", path, "--json", "--set", "mnli_validation.targets=[judge]").stdout)
    assert again["jobs"]["cached"] == again["jobs"]["total"]
    assert result_bytes() == {
        name: data for name, data in first.items() if not name.startswith("validation/base")
    }
    assert Path("out/notes.txt").read_text() == "mine"


def one_stage():
    config = without_sweep()
    return {"experiment": config["experiment"], "progressive_stages": config["progressive_stages"][:1]}


def test_an_earlier_runs_adapter_stays_while_it_is_an_input():
    config = one_stage()
    drover("run", write_config(config))
    first = result_bytes()
    stage = config["progressive_stages"][0]
    del stage["adapter_config"]
    stage.update(name="more", init_adapter="out/adapters/talk")
    drover("run", write_config(config))
    assert first.items() < result_bytes().items()


def test_a_failed_run_removes_nothing():
    path = write_config(one_stage())
    drover("run", path)
    first = result_bytes()
    drover("run", path, "--set", "progressive_stages.0.training.learning_rate=1e38", status=1)
    assert result_bytes() == first


def test_a_resumed_run_tries_its_failed_jobs_again(cluster):
    Path("job.sh").write_text(
        'cd "$1"; touch began$2; [ $2 = 1 ] || [ -e mended ] || sleep 1000; [ -e mended ]'
    )
    keys = {"files": ["job.sh"], "parameters": {"n": [1, 2]}, "exclusive": True}
    path = write_config(command_config("sh", "job.sh", str(Path.cwd()), "{n}", **keys))
    first = cluster.spawn("run", "run", path, "--allow-commands")
    until(Path("began2").exists, "the second job")
    assert Path("began1").exists() and first.end(signal.SIGINT) == 130
    Path("mended").touch()
    assert "resuming run 1" in drover("run", path, "--allow-commands").stderr


def test_a_grid_of_warm_up_shares_can_be_repeated():
    grid = {"progressive_stages.0.training.warmup_steps": [0.2, 0.5]}
    drover("run", write_config(one_stage() | {"grid": grid}))
    again = drover("run", "out/config.resolved.yaml", "--json")
    assert json.loads(again.stdout)["jobs"]["cached"] == 2


def test_the_resolved_config_repeats_the_run():
    drover("run", write_config(without_sweep()))
    drover("run", "out/config.resolved.yaml", "--set", "experiment.output_dir=other")
    assert result_bytes("out") == result_bytes("other")


@pytest.mark.parametrize("how, status", [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_bytes(how, status):
    steps = 1500
    config = without_sweep(steps=steps)
    config["progressive_stages"][1]["training"]["max_steps"] = 4
    path = write_config(config)
    terminal, its_end = pty.openpty()
    with started("run", path, "--threads", 1, stderr=its_end, env={**os.environ, "TERM": "xterm"}) as run:
        os.close(its_end)
        executor = until(lambda: [pid for pid in descendants(run.pid) if is_executor(pid)], "an executor")[0]
        progress = r"(?s)\x1b\[J.*step \d+/\d+ +loss [\d.]+ +\S+ steps/s +.* left"
        shown = hold_until_shown(executor, terminal, progress)
        family = descendants(run.pid)
        run.send_signal(how)
        send(executor, signal.SIGCONT)
        assert run.wait() == status
    assert "jobs done" in shown and len(family) >= 3
    until(lambda: not any(map(is_alive, family)), "the end of every process")
    os.close(terminal)

    assert "resuming run 1" in drover("run", path, "--threads", 1).stderr
    drover("run", path, "--threads", 1, "--set", "experiment.output_dir=other")
    assert result_bytes("out") == result_bytes("other")
    assert [line["step"] for line in read_jsonl("out/metrics.jsonl")][:steps] == list(range(1, steps + 1))


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda: Path("qa.jsonl").unlink(), r"run\.yaml:\d+.*qa\.jsonl.*no such file"),
        (lambda: Path("dev.jsonl").write_text(Path("dev.jsonl").read_text() + "{oops\n"), r"dev\.jsonl:41"),
        (
            lambda: Path("run.yaml").write_text(
                Path("run.yaml").read_text().replace("shard_rows", "shard_row")
            ),
            r"run\.yaml:\d+.*shard_row.*shard_rows",
        ),
    ],
)
def test_bad_input_gets_one_message_before_anything_starts(damage, message):
    path = write_config(full_config())
    damage()
    done = drover("run", path, status=2)
    assert len(done.stderr.splitlines()) == 1 and re.search(message, done.stderr), done.stderr
    assert not Path("out").exists()


def test_a_job_that_no_worker_could_take_is_an_error_at_once():
    config = {"precision_sweep": {"workloads": ["command"], "command": {"argv": ["true"]}}}
    assert "--allow-commands" in drover("run", write_config(config), status=2).stderr


def linked_model():
    """A model with a file that is large enough to be linked, and a function that changes that file."""
    path = Path(shutil.copytree(GPT2, "model"), "model.safetensors")
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end] + b" " * (16 << 20)
    start = len(header).to_bytes(8, "little") + header
    path.write_bytes(start + data[end:])
    return lambda: path.write_bytes(start + bytes(len(data) - end))


def test_a_model_that_changes_during_a_run_is_not_taken_for_the_old_one():
    change = linked_model()
    gate = Gate(exclusive=True)
    config = without_sweep() | {"precision_sweep": gate.config["precision_sweep"]}
    config["experiment"]["base_model"] = "model"
    with started("run", write_config(config), "--allow-commands", stderr=subprocess.PIPE) as run:
        gate.starts(1)
        change()
        gate.open()
        assert "model/model.safetensors has changed" in run.stderr.read() and run.wait() == 1
    assert summary()["jobs"]["succeeded"] == 1


def test_a_model_that_changes_while_the_data_is_read_is_refused():
    change = linked_model()
    config = without_sweep()
    config["experiment"]["base_model"] = "model"
    # Each stage warns of rows that were cut, and more warnings than the pipe holds keep the client waiting.
    cut = config["progressive_stages"][0] | {"training": {"max_length": 20}}
    config["progressive_stages"] += [cut | {"name": f"{i:0>90}"} for i in range(50)]
    with started("run", write_config(config), stderr=subprocess.PIPE, pipesize=4096) as run:
        os.read(run.stderr.fileno(), 1)
        change()
        assert "model.safetensors: changed while" in run.stderr.read() and run.wait() == 2


def test_a_state_folder_serves_one_run_at_a_time():
    path = write_config(without_sweep(steps=1_000_000))
    with started("run", path, "--threads", 1, stderr=subprocess.PIPE) as first:
        read_until(first.stderr.fileno(), "jobs done")
        second = drover("run", path, status=None)
        assert second.returncode != 0 and "out/.drover" in second.stderr
        assert first.poll() is None
