"""Teams of workers that hold one model between them, and give one worker's bytes."""

import re
import signal
from pathlib import Path

import pytest
from cluster import send, undisturbed
from crafted import wide_gpt2
from support import (
    GPT2,
    MODELS,
    drover,
    full_config,
    qa_rows,
    read_jsonl,
    result_bytes,
    summary,
    until,
    write_config,
    write_jsonl,
)
from test_preferences import dpo_stage
from test_stages import stage

FULL = {"finetuning_type": "full"}
LINKED = ["--peer-listen", "127.0.0.1:0"]


def config_of(*stages, model=GPT2, **experiment):
    return {
        "experiment": {"base_model": str(model), "output_dir": "out", **experiment},
        "progressive_stages": list(stages),
    }


def with_team(config, size):
    return {**config, "experiment": {**config["experiment"], "tensor_parallel": size}}


def chain():
    """Each kind of stage after each, with both kinds of evaluation."""
    rows, best = qa_rows(3), {"max_steps": 2, "eval_steps": 1, "keep_best": True, "micro_batch_size": 1}
    return [
        stage("a", adapter_config={"lora_dropout": 0.1}),
        stage("b", scored=rows, eval_dataset={"max_new_tokens": 2}, training=best, **FULL),
        stage("c", frozen_layers=1, **FULL),
        dpo_stage(max_steps=2),
    ]


def scores(folder):
    return [entry.get("eval_loss") for entry in summary(folder)["stages"]]


def long_stage(steps=14, **keys):
    training = {
        "max_steps": steps,
        "batch_size": 2,
        "micro_batch_size": 2,
        "save_steps": 2,
        "learning_rate": 0.001,
    }
    return stage("long", training=training, **keys)


@pytest.mark.parametrize(("model", "size", "links"), [("gpt2", 2, LINKED), ("llama", 3, [])])
def test_a_team_gives_one_workers_bytes_and_nobody_fetches_the_whole_model(cluster, model, size, links):
    config = config_of(*chain(), model=MODELS / model)
    expected = undisturbed(config)
    cluster.start()
    for name in "abc"[:size]:
        cluster.worker(name, *links)
    run = cluster.submit(with_team(config, size))
    cluster.finish(run)
    assert result_bytes() == expected and scores("out") == scores("calm")
    assert len(set(re.findall(r"  (\w)  .*: fetched .* of the model's weights", cluster.log(run)))) == size
    weights = (MODELS / model / "model.safetensors").read_bytes()
    assert not any(p.is_file() and p.read_bytes() == weights for p in Path().glob("?-cache/**/*"))


def test_a_local_run_starts_the_team_and_shares_its_cache_with_any_other_size():
    config = full_config()
    del config["precision_sweep"]
    config["experiment"]["precision"] = "int8"
    expected = undisturbed(config)
    drover("run", write_config(with_team(config, 4)), "--threads", 1)
    assert result_bytes() == expected
    drover("run", write_config(with_team(config, 2)), "--threads", 1)
    assert summary()["jobs"]["cached"] == summary()["jobs"]["total"]


@pytest.mark.parametrize("keys", [{}, FULL], ids=["lora", "full"])
def test_a_member_is_killed_and_the_checkpoint_resumes_in_other_teams(cluster, keys):
    config = config_of(long_stage(**keys))
    expected = undisturbed(config)
    cluster.start("--lease", 1)
    workers = {name: cluster.worker(name, *LINKED) for name in "ab"}
    run = cluster.submit(with_team(config, 2))
    captain = workers.pop(until(lambda: cluster.job(run)["worker"], "a captain"))
    executor = cluster.hold_at(captain, run, "train long", 3)
    assert cluster.job(run)["members"] == 1 and "in a team of 2" in cluster.call("status", run).stdout
    workers.popitem()[1].end()
    send(executor, signal.SIGCONT)
    until(lambda: "only 1 could take part" in cluster.waits(run), "the team's end")
    assert "fell silent" in cluster.log(run)
    cluster.call("cancel", run)

    for name in "cd":
        cluster.worker(name)
    run = cluster.submit(with_team(config, 3))
    cluster.finish(run)
    assert "resuming after step" in cluster.log(run) and result_bytes() == expected


def test_a_member_that_is_stopped_lets_its_captain_save_first(cluster):
    config = config_of(long_stage(**FULL))
    config["progressive_stages"][0]["training"]["save_steps"] = 1000
    expected = undisturbed(config)
    cluster.start()
    workers = {name: cluster.worker(name, *LINKED) for name in "ab"}
    run = cluster.submit(with_team(config, 2))
    captain = workers.pop(until(lambda: cluster.job(run)["worker"], "a captain"))
    executor = cluster.hold_at(captain, run, "train long", 2)
    member = workers.popitem()[1]
    member.terminate()
    member.says("stopping")
    send(executor, signal.SIGCONT)
    assert member.wait() == 0
    cluster.worker("c", *LINKED)
    cluster.finish(run)
    assert "resuming after step" in cluster.log(run) and result_bytes() == expected


@pytest.mark.parametrize("keys", [{}, FULL], ids=["lora", "full"])
def test_teams_share_a_stage_between_them(keys):
    training = {"max_steps": 6, "batch_size": 32, "micro_batch_size": 8, "data_parallel": 2}
    config = config_of(stage("shared", rows=qa_rows(96), training=training, **keys))
    expected = undisturbed(config)
    drover("run", write_config(with_team(config, 2)), "--workers", 4, "--threads", 1)
    assert result_bytes() == expected
    assert sum(line["helped_micro_batches"] for line in read_jsonl("out/metrics.jsonl")) > 0


def test_corrupt_weights_at_the_coordinator_are_found_though_nobody_fetches_them_whole(cluster):
    cluster.start()
    run = cluster.submit(config_of(stage("a"), tensor_parallel=2))
    weights = Path(GPT2, "model.safetensors").read_bytes()
    blob = next(p for p in cluster.state.glob("blobs/**/*") if p.is_file() and p.read_bytes() == weights)
    blob.chmod(0o644)
    blob.write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    for name in "ab":
        cluster.worker(name)
    assert "corrupt" in cluster.call("wait", run, status=1).stderr


def test_the_dry_run_and_the_refusals_name_the_team():
    path = write_config(config_of(stage("a"), tensor_parallel=2))
    assert "workers     a team of 2" in drover("run", path, "--dry-run").stdout
    assert "tensor_parallel needs 2 workers" in drover("run", path, "--workers", 1, status=2).stderr
    assert "tensor_parallel" in drover("run", path, "--set", "experiment.tensor_parallel=65", status=2).stderr
    many = stage("a", training={"micro_batch_size": 1, "data_parallel": 4})
    shown = drover("run", write_config(config_of(many, tensor_parallel=32)), "--dry-run")
    assert "up to 2 teams of 32" in shown.stdout and "at most 64 workers" in shown.stderr
    sweep = {"experiment": {"base_model": GPT2, "tensor_parallel": 2}, "precision_sweep": {"repeats": 1}}
    assert "a sweep times each worker alone" in drover("run", write_config(sweep), status=2).stderr


@pytest.mark.parametrize("precision", ["fp32", "int16", "int8"])
def test_a_model_so_wide_that_every_matrix_is_cut_gives_one_workers_bytes(precision):
    lora = stage("a", adapter_config={"target_modules": "all-linear"}, training={"max_steps": 2})
    full = [stage("b", training={"max_steps": 2}, **FULL)] * (precision == "fp32")
    config = config_of(lora, *full, model=wide_gpt2("wide", 6), precision=precision)
    expected = undisturbed(config)
    drover("run", write_config(with_team(config, 3)), "--threads", 1)
    assert result_bytes() == expected


def test_predict_takes_a_team_and_a_grid_cannot_vary_one():
    rows = ["--model", GPT2, "--input", write_jsonl("rows.jsonl", qa_rows(3)), "--max-new-tokens", 3]
    drover("predict", *rows, "--output", "alone.jsonl")
    drover("predict", *rows, "--output", "team.jsonl", "--tensor-parallel", 2)
    assert read_jsonl("team.jsonl") == read_jsonl("alone.jsonl")
    refused = drover("predict", *rows, "--output", "x", "--tensor-parallel", 2, "--workers", 1, status=2)
    assert "tensor_parallel needs 2 workers" in refused.stderr
    path = write_config(config_of(stage("a")) | {"grid": {"experiment.tensor_parallel": [1, 2]}})
    assert "cannot vary experiment.tensor_parallel" in drover("run", path, status=2).stderr
