"""Progressive stages, from a config to the output folder."""

import json
import math
import re
import shutil
import struct
from pathlib import Path

import pytest
from support import (
    GPT2,
    MODELS,
    ROOT,
    drover,
    mnli_rows,
    qa_rows,
    read_jsonl,
    result_bytes,
    summary,
    write_config,
    write_jsonl,
)

PEFT = MODELS / "reference/gpt2"
WEIGHTS = "adapter_model.safetensors"
LONG_PROMPT = {"prompt": "the cat " * 40, "completion": " the dog"}


def stage(name, rows=None, scored=None, adapter_config=None, training=None, **keys):
    """A stage on `rows`, by default of three steps. `scored` is its eval_dataset's rows."""
    made = mnli_rows if keys.get("task") == "mnli" else qa_rows
    keys["dataset"] = {"path": write_jsonl(f"{name}.jsonl", rows or made(12)), **keys.get("dataset", {})}
    if scored:
        path = write_jsonl(f"{name}_eval.jsonl", scored)
        keys["eval_dataset"] = {"path": path, **keys.get("eval_dataset", {})}
    if adapter_config:
        keys["adapter_config"] = adapter_config
    return {"name": name, "training": {"batch_size": 4, "learning_rate": 0.01, **(training or {})}, **keys}


def run(*stages, args=(), status=0, model=GPT2, grid=None, **experiment):
    config = {
        "experiment": {"base_model": str(model), "output_dir": "out", **experiment},
        "progressive_stages": list(stages),
        **({"grid": grid} if grid else {}),
    }
    return drover("run", write_config(config), "--threads", 1, *args, status=status)


def metrics(name, folder="out"):
    return [line for line in read_jsonl(f"{folder}/metrics.jsonl") if line["stage"] == name]


def cell(after, dataset):
    return next(c for c in summary()["forgetting"] if (c["after"], c["dataset"]) == (after, dataset))


def read_safetensors(path):
    data = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return data, start, header


def tensors(folder):
    """Each tensor's shape and bytes."""
    data, start, header = read_safetensors(Path(folder, WEIGHTS))
    return {
        name: (entry["shape"], data[start:][slice(*entry["data_offsets"])]) for name, entry in header.items()
    }


def memory_mib(preview):
    return [float(size) for size in re.findall(r"about ([\d.]+) MiB", preview)]


def token_counts(*texts):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    out = drover("tokenize", "--model", GPT2, input=lines).stdout
    return [len(json.loads(line)["ids"]) for line in out.splitlines()]


# ---- Loss and masks ----


def test_the_loss_is_a_mean_over_the_updates_tokens_whatever_the_micro_batches():
    rows = [{"prompt": "Q:", "completion": " z"}, {"prompt": "Q:", "completion": " the cat" * 9}]
    one = {"max_steps": 1, "learning_rate": 1e-9}
    run(
        stage("whole", rows, training=one),
        stage("short", rows[:1], training=one),
        stage("long", rows[1:], training=one),
        grid={"progressive_stages.0.training.micro_batch_size": [1, 2]},
    )
    apart, together = (metrics("whole", f"out/micro_batch_size-{size}")[0] for size in (1, 2))
    short, long = (metrics(name, "out/micro_batch_size-1")[0] for name in ("short", "long"))
    by_token = (short["loss"] * short["targets"] + long["loss"] * long["targets"]) / apart["targets"]
    assert abs(by_token - (short["loss"] + long["loss"]) / 2) > 1e-3
    assert [apart["loss"], together["loss"]] == pytest.approx([by_token] * 2, abs=1e-5)
    assert apart["grad_norm"] == pytest.approx(together["grad_norm"], rel=1e-5)


def test_the_rest_of_an_epoch_is_an_update_of_its_own():
    accumulate = {"micro_batch_size": 1}
    run(
        stage("three", qa_rows(3), training=accumulate),
        stage("five", qa_rows(5), training={**accumulate, "num_epochs": 2, "warmup_ratio": 0.1}),
    )
    assert [line["avg_samples"] for line in metrics("three")] == [3]
    five = metrics("five")
    assert [(line["step"], line["avg_samples"]) for line in five] == [(1, 4), (2, 1), (3, 4), (4, 1)]
    assert [line["learning_rate"] for line in five] == pytest.approx([0, 0.01, 0.02 / 3, 0.01 / 3])
    assert summary()["stages"][1]["train_loss"] == pytest.approx(sum(line["loss"] for line in five) / 4)
    for key in ["grad_norm", "avg_batch_cost", "ips", "peak_rss_mb"]:
        assert five[0][key] > 0
    assert 0 <= five[0]["avg_reader_cost"] < five[0]["avg_batch_cost"]


def test_graded_tokens_are_the_completion_and_its_eos_as_far_as_they_fit():
    completions = [" a", " the red ball is on a mat"]
    prompt, *lengths = token_counts("Q:", *completions)
    rows = [{"prompt": "Q:", "completion": text} for text in completions]
    done = run(
        stage("whole", rows),
        stage("cut", rows[1:], training={"max_length": prompt + 2}),
        stage("dropped", [LONG_PROMPT, *rows], training={"max_length": 32}),
    )
    targets = [metrics(name)[0]["targets"] for name in ("whole", "cut", "dropped")]
    assert targets == [sum(lengths) + 2, 2, sum(lengths) + 2]
    counts = [(s["rows"], s["truncated"], s["dropped"]) for s in summary()["stages"]]
    assert counts == [(2, 0, 0), (1, 1, 0), (2, 0, 1)]
    assert "dropped" in done.stderr and len(summary()["warnings"]) == 2


def test_a_dataset_with_no_graded_token_left_is_refused():
    done = run(stage("s", [LONG_PROMPT], training={"max_length": 32}), status=2)
    assert "s.jsonl" in done.stderr and not Path("out").exists()


def test_a_dry_run_shows_the_stage_and_starts_nothing():
    rows = [{"prompt": "Q: the cat\nA:", "completion": " sat"}] * 9
    done = run(stage("s", rows, adapter_config={"r": 2, "target_modules": ["c_proj"]}), args=["--dry-run"])
    assert "Q: the cat\nA:[[ sat<|endoftext|>]]" in done.stdout
    assert "2 x transformer.h.*.attn.c_proj  32 -> 32, rank 2" in done.stdout
    assert "2 x transformer.h.*.mlp.c_proj  128 -> 32, rank 2" in done.stdout
    assert f"{2 * 2 * (32 + 32 + 128 + 32)} trainable" in done.stdout
    assert "steps       3," in done.stdout and "memory      about" in done.stdout
    assert "never learnt" not in done.stderr and not Path("out").exists()


def test_a_dry_run_warns_of_a_stop_token_that_the_base_never_learnt():
    shutil.copytree(GPT2, "untrained")
    added = json.loads(Path(GPT2, "tokenizer.json").read_text())["added_tokens"]
    stop = next(token["id"] for token in added if token["content"] == "<|im_end|>")
    data, start, header = read_safetensors("untrained/model.safetensors")
    start += next(entry for name, entry in header.items() if name.endswith("wte.weight"))["data_offsets"][0]
    data, row_bytes = bytearray(data), 32 * 4
    for twin in (200, 201, 202):
        data[start + twin * row_bytes : start + (twin + 1) * row_bytes] = data[start + stop * row_bytes :][
            :row_bytes
        ]
    Path("untrained/model.safetensors").write_bytes(data)
    done = run(stage("s", dataset={"chat": True}), model="untrained", args=["--dry-run"])
    assert "never learnt the stop token <|im_end|>: its embedding equals 3 others" in done.stderr


def test_a_loss_that_is_not_finite_stops_the_stage_and_names_the_step():
    done = run(stage("wild", training={"learning_rate": 1e30, "max_grad_norm": 0}), stage("next"), status=1)
    wild, following = summary()["stages"]
    assert "not finite" in wild["error"] and "step 2" in wild["error"] and wild["error"] in done.stderr
    assert wild["adapter"] is None and following["steps"] == 0
    assert summary()["jobs"]["retried"] == 0


# ---- Adapters ----


def test_stack_freezes_the_earlier_stages_and_continue_trains_the_last():
    rows = qa_rows(4)
    still = {"max_steps": 1, "warmup_steps": 1}
    run(
        stage("first", scored=rows, adapter_config={"r": 2}, eval_dataset={"samples": 0}),
        stage("second", rows, adapter_config={"r": 3}, training={"num_epochs": 2}),
        stage("third", rows, mode="continue", training={"num_epochs": 2}),
        stage("fourth", rows, mode="continue", training=still),
    )
    a_name = "base_model.model.transformer.h.0.attn.c_attn.lora_A.weight"
    first, second, third = (tensors(f"out/adapters/{name}")[a_name] for name in ("first", "second", "third"))
    assert (first[0], second[0], third[0]) == ([2, 32], [5, 32], [5, 32])
    assert second[1].startswith(first[1]) and third[1].startswith(first[1]) and second != third
    assert second[1] == first[1] + tensors("out/adapters/second/own")[a_name][1]
    assert tensors("out/adapters/fourth") == tensors("out/adapters/third")

    # Before its first update, a stage is the model that the last one's folder gives on the plain base.
    for earlier, later in [("first", "second"), ("second", "third"), ("third", "fourth")]:
        assert metrics(later)[0]["loss"] == pytest.approx(cell(earlier, "first")["loss"], abs=1e-5)
    assert cell("third", "first")["loss"] < cell("second", "first")["loss"] < cell("first", "first")["loss"]
    assert [s["own_adapter"] for s in summary()["stages"]][:2] == [None, "adapters/second/own"]
    config = json.loads(Path("out/adapters/third/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == GPT2


def test_init_adapter_gives_the_start_and_the_config():
    run(stage("s", init_adapter=str(PEFT / "patterns"), training={"max_steps": 1, "warmup_steps": 1}))
    assert tensors("out/adapters/s") == tensors(PEFT / "patterns")


@pytest.mark.parametrize("model", ["gpt2", "roberta"])
def test_a_head_is_saved_and_passes_on(model):
    rows = mnli_rows(4)
    run(
        stage("first", task="mnli", scored=rows, training={"eval_steps": 3}),
        stage("second", rows, task="mnli", training={"max_steps": 1, "warmup_steps": 1}),
        stage("third", task="mnli", mode="continue"),
        model=MODELS / model,
    )
    first, second, third = (
        {name: value for name, value in tensors(f"out/adapters/{stage}").items() if "lora_" not in name}
        for stage in ("first", "second", "third")
    )
    assert first and first == second
    assert (third == second) == (model == "gpt2"), "only an encoder's head trains"
    in_memory = summary()["stages"][0]["evaluations"][0]["loss"]
    assert [cell("first", "first")["loss"], metrics("second")[0]["loss"]] == pytest.approx(
        [in_memory] * 2, abs=1e-5
    )
    assert 0 <= summary()["stages"][0]["eval_accuracy"] <= 1
    assert any(c["after"] == "base" for c in summary()["forgetting"]) == (model == "gpt2")


def test_a_new_head_starts_from_the_prompt_and_a_causal_lm_stage_has_none():
    rows = mnli_rows(4)
    run(stage("judge", rows, task="mnli", scored=rows), stage("talk", mode="continue"), stage("more"))
    assert metrics("judge")[0]["loss"] == pytest.approx(cell("base", "judge")["loss"], abs=1e-5)
    heads = ["base_model.model.score.weight" in tensors(f"out/{s['adapter']}") for s in summary()["stages"]]
    assert heads == [True, False, False]
    assert math.isfinite(cell("more", "judge")["loss"])


@pytest.mark.parametrize(
    "keys, model, message",
    [
        ({"adapter_config": {"target_modules": ["c_attn", "proj"]}}, "gpt2", "proj"),
        ({"init_adapter": str(MODELS / "reference/llama/causal_lm")}, "gpt2", "llama"),
        ({}, "bert", "need task: mnli"),
        ({"task": "mnli"}, "bart", "not trained"),
        ({"scored": qa_rows(2), "eval_dataset": {"answer_pattern": "(a"}}, "gpt2", "answer_pattern"),
        ({"scored": qa_rows(2), "eval_dataset": {"answer_pattern": "#(.)"}}, "gpt2", "s_eval.jsonl:1"),
    ],
)
def test_a_bad_stage_is_refused_with_its_line_before_any_job(keys, model, message):
    done = run(stage("s", **keys), model=MODELS / model, status=2)
    assert message in done.stderr and "run.yaml:" in done.stderr and not Path("out").exists()


def test_ranks_that_stack_beyond_the_limit_are_refused_before_any_job():
    def wide(name, rank, target):
        return stage(name, adapter_config={"r": rank, "target_modules": [f"h.0.{target}"]})

    fitting = [wide("a", 4000, "attn.c_proj"), stage("b", mode="continue"), wide("c", 4000, "mlp.c_proj")]
    preview = run(*fitting, wide("d", 96, "attn.c_proj"), args=["--dry-run"]).stdout
    alone = run(wide("d", 96, "attn.c_proj"), args=["--dry-run"]).stdout
    assert memory_mib(preview)[-1] > memory_mib(alone)[0] + 3, "the frozen adapters are 3.4 MiB"
    done = run(*fitting, wide("d", 97, "attn.c_proj"), args=["--dry-run"], status=2)
    assert "run.yaml:" in done.stderr and "h.0.attn.c_proj add up to more than 4096" in done.stderr


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int16", "int8", "int4"])
def test_a_narrow_base_trains_an_fp32_adapter(precision):
    run(stage("s", qa_rows(4), training={"num_epochs": 4}), precision=precision)
    assert metrics("s")[-1]["loss"] < metrics("s")[0]["loss"]
    assert {entry["dtype"] for entry in read_safetensors(f"out/adapters/s/{WEIGHTS}")[2].values()} == {"F32"}


# ---- Forgetting ----


def test_the_table_shows_what_a_stage_learnt_and_what_the_next_forgot():
    def teach(word, count):
        rows = [{"prompt": "Q:", "completion": f" is {word}"}] * count
        return stage(
            word,
            rows[:2],
            scored=rows,
            eval_dataset={"answer_pattern": r"is (\w+)", "max_new_tokens": 8, "samples": 2},
            adapter_config={"target_modules": ["c_attn", "c_fc", "c_proj", "lm_head"]},
            training={"max_steps": 40, "learning_rate": 0.02},
        )

    done = run(teach("red", 130), teach("outside", 3), args=["--workers", 2])
    matches = [
        [cell(after, data)["exact_match"] for data in ("red", "outside")]
        for after in ("base", "red", "outside")
    ]
    assert matches == [[0, 0], [1, 0], [0, 1]]
    assert cell("red", "red")["loss"] < min(cell("base", "red")["loss"], cell("outside", "red")["loss"])
    assert summary()["stages"][1]["eval_loss"] == cell("outside", "outside")["loss"]
    replies = read_jsonl("out/" + cell("outside", "red")["replies"])
    assert [reply["index"] for reply in replies] == list(range(130))
    assert (replies[0]["expected"], replies[0]["answer"], replies[0]["match"]) == ("red", "outside", False)
    sample = {"prompt": "Q:", "reference": " is outside", "before": " is red", "after": " is outside"}
    assert summary()["samples"][2:] == [{"stage": "outside", **sample}] * 2
    assert "100.0%" in done.stdout and "after    is outside" in done.stdout


def test_early_stopping_and_keep_best_reach_the_summary():
    checks = {"eval_steps": 1, "early_stopping_patience": 2, "keep_best": True}
    rows = [{"prompt": "Q:", "completion": " the cat"}]
    others = [{"prompt": "Q:", "completion": f" {word} ball"} for word in ["red", "a", "in"] * 50]
    run(stage("s", rows, scored=others, training={"max_steps": 500, **checks}))
    entry = summary()["stages"][0]
    losses = [line["eval_loss"] for line in metrics("s")]
    assert entry["stopped_early"] and entry["steps"] == len(losses) == entry["kept_step"] + 2
    assert entry["eval_loss"] == pytest.approx(min(losses), abs=1e-6)
    assert entry["eval_loss"] != pytest.approx(losses[-1], abs=1e-6)


# ---- Never twice ----


def test_only_an_edited_stage_and_those_after_it_run_again():
    def cached():
        return [s["cached"] for s in summary()["stages"]]

    run(stage("a"), stage("b"), stage("c"))
    assert cached() == [False] * 3
    before, lines = result_bytes(), metrics("b")

    shutil.copytree(GPT2, "moved")
    incidental = {"save_steps": 1, "data_parallel": 2}
    run(stage("a"), stage("renamed", training=incidental), stage("c"), model="moved")
    assert cached() == [True] * 3
    assert metrics("renamed") == [{**line, "stage": "renamed"} for line in lines]
    assert result_bytes()[f"adapters/renamed/{WEIGHTS}"] == before[f"adapters/b/{WEIGHTS}"]
    assert not Path("out/adapters/b").exists()

    run(stage("a"), stage("b", training={"learning_rate": 0.02}), stage("c"))
    assert cached() == [True, False, False]
    assert result_bytes()[f"adapters/c/{WEIGHTS}"] != before[f"adapters/c/{WEIGHTS}"]


def test_stopping_between_stages_changes_no_dropout():
    stages = [stage(name, adapter_config={"lora_dropout": 0.1}) for name in "ab"]
    run(stages[0])
    run(*stages)
    assert [s["cached"] for s in summary()["stages"]] == [True, False]
    run(*stages, output_dir="at_once")
    assert result_bytes() == result_bytes("at_once")


def test_a_grid_runs_shared_stages_once_and_ranks_its_variants():
    rows = qa_rows(4)
    done = run(
        stage("shared"),
        stage("tuned", rows, scored=rows, eval_dataset={"samples": 0}, training={"num_epochs": 3}),
        grid={"progressive_stages.1.training.learning_rate": [0.0001, 0.01, 0.001]},
        args=["--workers", 2],
    )
    top = summary()
    assert top["jobs"]["total"] == (1 + 3) + (2 + 3)
    assert top["ranked_by"] == "eval_loss"
    assert [(v["rank"], *v["grid"].values()) for v in top["variants"]] == [(1, 0.01), (2, 0.001), (3, 0.0001)]
    for variant in top["variants"]:
        assert summary(f"out/{variant['variant']}")["stages"][1]["eval_loss"] == variant["eval_loss"]
        assert len(metrics("shared", f"out/{variant['variant']}")) == 3
    assert f"best variant by eval_loss is {top['variants'][0]['variant']}" in done.stdout


# ---- Shipped pipelines ----


def run_shipped(name, sets):
    sets = {"experiment.output_dir": "out", **sets}
    drover("run", ROOT / "configs" / name, "--threads", 1, *(f"--set={k}={v}" for k, v in sets.items()))


def test_the_chain_of_thought_pipeline_runs_on_local_files():
    rows = [{"question": "the cat", "answer": "a dog\n" * (i % 5) + f"#### {i}"} for i in range(5000)]
    sets = {"experiment.base_model": MODELS / "llama"}
    for part in ["dataset", "eval_dataset"]:
        sets[f"progressive_stages.*.{part}.path"] = write_jsonl("gsm.jsonl", rows)
        sets[f"progressive_stages.*.{part}.limit"] = 2
    run_shipped("progressive_cot.yaml", {**sets, "progressive_stages.*.eval_dataset.max_new_tokens": 2})
    names = [s["name"] for s in summary()["stages"]]
    targets = [metrics(name)[0]["targets"] for name in names]
    assert names[0] == "basic_cot" and targets[0] < targets[1] < targets[2]
    assert [c["exact_match"] for c in summary()["forgetting"]] == [0] * 4 * 3


def test_the_mnli_pipeline_runs_on_local_files():
    path = write_jsonl("mnli.jsonl", mnli_rows(9))
    keys = ["progressive_stages.0.dataset.path", *(f"mnli_validation.splits.{s}matched" for s in ["", "mis"])]
    run_shipped("mnli_finetune.yaml", {"experiment.base_model": GPT2, **dict.fromkeys(keys, path)})
    assert [entry["scored"] for entry in summary()["validation"]] == [9] * 4
