"""Stages that tune the model's own weights, and the stages and evaluations that follow them."""

import json
import shutil
from pathlib import Path

import pytest
from support import (
    GPT2,
    MODELS,
    drover,
    mnli_rows,
    qa_rows,
    read_jsonl,
    result_bytes,
    summary,
    write_config,
    write_jsonl,
)
from test_classifiers import BERT, WORDS, classifier, topics
from test_stages import PEFT, cell, metrics, read_safetensors, run, stage

FULL = {"finetuning_type": "full"}
STILL = {"learning_rate": 0, "batch_size": 12}


def weights(folder):
    data, start, header = read_safetensors(Path(folder, "model.safetensors"))
    return {
        name.removeprefix("transformer."): data[start:][slice(*entry["data_offsets"])]
        for name, entry in header.items()
    }


def predict(rows, *target):
    source = write_jsonl("input.jsonl", rows)
    drover("predict", *target, "--input", source, "--output", "p.jsonl", "--threads", 1)
    return read_jsonl("p.jsonl")


@pytest.mark.parametrize("model", [GPT2, MODELS / "llama"], ids=["gpt2", "llama"])
def test_a_full_stage_writes_a_folder_that_is_the_model_it_scored(model):
    rows = qa_rows(12)
    training = {"max_steps": 20, "eval_steps": 20}
    done = run(stage("all", scored=rows, training=training, **FULL), model=model)
    entry = summary()["stages"][0]
    assert (entry["finetuning_type"], entry["model"], entry["adapter"]) == ("full", "models/all", None)
    assert "models/all" in done.stdout and not Path("out/adapters").exists()
    assert 4 * entry["trainable_parameters"] == sum(map(len, weights("out/models/all").values()))
    assert entry["eval_loss"] == pytest.approx(entry["evaluations"][-1]["loss"], abs=1e-5)
    assert entry["eval_loss"] < cell("base", "all")["loss"] - 0.5
    assert "AutoModelForCausalLM" in Path("out/models/all/README.md").read_text()
    shutil.move("out/models/all", "tuned")
    run(stage("again", training=STILL), model=Path("tuned").resolve())
    assert metrics("again")[0]["loss"] == pytest.approx(entry["eval_loss"], abs=1e-5)


def test_each_kind_of_stage_starts_where_the_last_ended():
    rows = qa_rows(12)
    kinds = {"a": {}, "b": FULL, "c": FULL, "d": {}, "e": {}, "f": {"mode": "continue"}, "g": FULL}
    one = {"batch_size": 12, "max_steps": 2}
    run(*(stage(name, scored=name == "a" and rows, training=one, **keys) for name, keys in kinds.items()))
    ended = [cell(name, "a")["loss"] for name in ["base", *kinds]]
    assert len(set(ended)) == len(ended)
    assert [metrics(name)[0]["loss"] for name in kinds] == pytest.approx(ended[:-1], abs=1e-5)
    assert sorted(path.name for path in Path("out/models").iterdir()) == ["b", "c", "g"]

    shutil.move("out", "moved")  # An adapter finds the full stage beneath it.
    for folder in ("moved/adapters/e", "moved/adapters/e/own"):
        base = json.loads(Path(folder, "adapter_config.json").read_text())["base_model_name_or_path"]
        assert Path(folder, base).samefile("moved/models/c")
    drover("adapter", "merge", "moved/adapters/f", "--output", "merged")
    run(stage("again", training=STILL), model=Path("merged").resolve())
    assert metrics("again")[0]["loss"] == pytest.approx(ended[-2], abs=1e-5)


def test_an_init_adapter_is_merged_first():
    start = {"init_adapter": str(PEFT / "causal_lm"), "training": STILL}
    run(stage("s", **start), output_dir="lora")
    run(stage("s", **start, **FULL))
    run(stage("s", training=STILL), output_dir="plain")
    assert metrics("s")[0]["loss"] == pytest.approx(metrics("s", "lora")[0]["loss"], abs=1e-5)
    assert metrics("s")[0]["loss"] != pytest.approx(metrics("s", "plain")[0]["loss"], abs=1e-3)


def test_frozen_layers_keep_their_bytes_under_weight_decay():
    config = stage("s", frozen_layers=1, training={"weight_decay": 0.1}, **FULL)
    preview = run(config, args=["--dry-run"]).stdout
    assert "the lowest 1 of 2 layers" in preview and "memory      about" in preview
    run(config)
    before, after = weights(GPT2), weights("out/models/s")
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {name for name in after if name.startswith(("h.1.", "ln_f."))}
    assert 4 * summary()["stages"][0]["trainable_parameters"] == sum(len(after[name]) for name in changed)


@pytest.mark.parametrize("model", [BERT, GPT2], ids=["encoder", "decoder"])
def test_a_full_classifier_passes_its_head_on(model):
    held = topics(12, seed=1)
    training = {"max_steps": 100, "batch_size": 8, "learning_rate": 0.003}
    run(
        classifier("all", topics(96), scored=held, training=training, **FULL),
        classifier("lora", training=STILL),
        classifier("again", training=STILL, **FULL),
        model=model,
    )
    assert [cell(name, "all")["accuracy"] for name in ("all", "lora", "again")] == [1, 1, 1]
    assert list(json.loads(Path("out/models/all/config.json").read_text())["id2label"].values()) == sorted(
        WORDS
    )
    lines = predict(held, "--model", "out/models/all")
    assert [line["prediction"] for line in lines] == [row["label"] for row in held]
    assert (
        lines
        == predict(held, "--adapter", "out/adapters/lora")
        == predict(held, "--model", "out/models/again")
    )


def test_a_causal_adapter_over_a_full_classifier_is_a_language_model():
    run(classifier("all", **FULL), stage("talk"))
    rows, short = [{"prompt": "the cat"}], ("--max-new-tokens", 4)
    lines = predict(rows, "--adapter", "out/adapters/talk", *short)
    drover("adapter", "merge", "out/adapters/talk", "--output", "merged")
    assert json.loads(Path("merged/config.json").read_text())["architectures"] == ["GPT2LMHeadModel"]
    assert "reply" in lines[0] and lines == predict(rows, "--model", "merged", *short)


def test_an_mnli_head_trains_in_full_and_is_validated():
    rows = mnli_rows(12)
    nli = {"task": "mnli", "rows": rows}
    stages = [
        stage("all", scored=rows, training={"max_steps": 40, "eval_steps": 40}, **nli, **FULL),
        stage("lora", training=STILL, **nli),
        stage("text", training=STILL, **FULL),
    ]
    validation = {"splits": {"dev": "all.jsonl"}, "targets": ["all", "lora", "text"]}
    experiment = {"base_model": str(GPT2), "output_dir": "out"}
    config = {"experiment": experiment, "progressive_stages": stages, "mnli_validation": validation}
    drover("run", write_config(config), "--threads", 1)
    loss = summary()["stages"][0]["evaluations"][-1]["loss"]
    assert [cell("all", "all")["loss"], metrics("lora")[0]["loss"]] == pytest.approx([loss] * 2, abs=1e-5)
    assert [row["accuracy"] for row in summary()["validation"][:2]] == [1, 1]
    assert [row["scoring"] for row in summary()["validation"]] == ["head", "head", "prompt"]


def test_a_full_stage_is_a_target_as_its_folder_is():
    rows = write_jsonl("quiz.jsonl", [{"q": "the<x>", "a": " cat"}, {"q": "a<x>", "a": " dog"}])
    quiz = {
        "task": "quiz",
        "output_type": "loglikelihood",
        "dataset": rows,
        "doc_to_text": "q",
        "doc_to_target": "a",
    }

    def scores(target, **sections):
        evaluation = {"targets": [target], "precisions": ["fp32", "int8"], "tasks": [quiz]}
        config = {"experiment": {"base_model": str(GPT2), "output_dir": "out"}, "evaluation": evaluation}
        drover("run", write_config({**config, **sections}), "--threads", 1)
        return [entry["metrics"] for entry in summary()["evaluation"]]

    staged = scores("s", progressive_stages=[stage("s", add_tokens=["<x>"], **FULL)])
    assert "perplexity on quiz, in int8" in Path("out/models/s/README.md").read_text()
    assert staged == scores("out/models/s") != scores("base")


def test_a_grid_compares_the_two_types_and_its_resolved_config_repeats_a_variant():
    config = stage("s", scored=qa_rows(4), adapter_config={"r": 2, "trainable_token_indices": {"wte": [5]}})
    done = run(config, grid={"progressive_stages.0.finetuning_type": ["lora", "full"]})
    assert "adapter_config is not used" in done.stderr
    for kind in ("lora", "full"):
        folder = f"out/finetuning_type-{kind}"
        again = drover("run", f"{folder}/config.resolved.yaml", "--set", f"experiment.output_dir={kind}")
        assert "not used" not in again.stderr and result_bytes(kind) == result_bytes(folder)


def test_keep_best_saves_the_weights_of_the_lowest_evaluation():
    training = {"max_steps": 60, "eval_steps": 5, "keep_best": True, "learning_rate": 0.02}
    run(stage("s", qa_rows(4), scored=qa_rows(8, seed=1), training=training, **FULL))
    entry = summary()["stages"][0]
    assert entry["kept_step"] < 60
    assert entry["eval_loss"] == pytest.approx(min(one["loss"] for one in entry["evaluations"]), abs=1e-5)


def test_helpers_a_kill_and_the_cache_change_no_byte(cluster):
    training = {"max_steps": 300, "micro_batch_size": 2, "save_steps": 20}
    run(stage("s", training=training, **FULL), output_dir="alone")
    shared = stage("s", training={**training, "data_parallel": 2}, **FULL)
    config = {"experiment": {"base_model": str(GPT2), "output_dir": "out"}, "progressive_stages": [shared]}
    number = cluster.start("--lease", 2).submit(config)
    first = cluster.worker("a")
    cluster.hold_at(first, number, "train s", 40)
    first.end()
    cluster.worker("b")
    cluster.worker("c")
    cluster.finish(number)
    assert "resuming after step" in cluster.log(number) and result_bytes() == result_bytes("alone")
    assert cluster.finish(cluster.submit(config))["stages"][0]["cached"]
    assert result_bytes() == result_bytes("alone")


@pytest.mark.parametrize(
    ("stages", "experiment", "message"),
    [
        ([{}, {**FULL, "mode": "continue"}], {}, "always goes on from the stage before it"),
        ([FULL, {"mode": "continue"}], {}, "'s0' tunes the whole model, so it leaves no adapter"),
        ([{"frozen_layers": 1}], {}, "frozen_layers is for finetuning_type: full"),
        ([{**FULL, "frozen_layers": 2}], {}, "2 frozen layers leave nothing to train"),
        ([FULL], {"precision": "int8"}, "cannot be held in int8"),
    ],
)
def test_a_bad_full_stage_is_refused_before_any_job(stages, experiment, message):
    done = run(*(stage(f"s{i}", **keys) for i, keys in enumerate(stages)), status=2, **experiment)
    assert message in done.stderr and "run.yaml:" in done.stderr
    assert not Path("out").exists()
