"""`task: dpo`, beside what TRL made of the same pairs with the tiny models."""

import json
import math
from pathlib import Path

import pytest
from browser import Browser
from cluster import undisturbed
from support import (
    GPT2,
    MODELS,
    ROOT,
    drover,
    qa_rows,
    read_jsonl,
    result_bytes,
    summary,
    write_config,
    write_jsonl,
)

EXPECTED = json.loads((ROOT / "tests/fixtures/preferences/expected.json").read_text())
START = str(MODELS / "reference/gpt2/causal_lm")
REWARDS = ["reward_chosen", "reward_rejected", "reward_margin"]


def dpo_stage(pairs=EXPECTED["pairs"], **training):
    return {
        "name": "prefer",
        "task": "dpo",
        "dataset": {"path": write_jsonl("pairs.jsonl", pairs)},
        "eval_dataset": {"path": write_jsonl("held.jsonl", EXPECTED["held_out"]), "max_new_tokens": 3},
        "training": {"max_steps": 6, "batch_size": 4, "learning_rate": 0.005, **training},
    }


def talk_stage(name="talk", **keys):
    training = {"max_steps": 3, "learning_rate": 0.01}
    return {"name": name, "dataset": write_jsonl("qa.jsonl", qa_rows(16)), "training": training, **keys}


def many_pairs(count):
    rows = zip(qa_rows(count), qa_rows(count, seed=1), strict=True)
    return [{"prompt": a["prompt"], "chosen": a["completion"], "rejected": b["completion"]} for a, b in rows]


def config_of(stages, model=GPT2, output="out", **sections):
    experiment = {"base_model": str(model), "output_dir": output}
    return write_config({"experiment": experiment, "progressive_stages": stages, **sections})


def run(stages, *options, status=0, **keys):
    return drover("run", config_of(stages, **keys), "--threads", 1, *options, status=status)


def updates(folder="out"):
    return [line for line in read_jsonl(f"{folder}/metrics.jsonl") if line["stage"] == "prefer"]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_ten_updates_and_the_held_out_pairs_are_trls(name):
    trl = EXPECTED["runs"][name]
    stage = dpo_stage(**trl["training"], micro_batch_size=3, eval_steps=5)
    start = str(MODELS / f"reference/{trl['model']}/causal_lm")
    stage |= {"finetuning_type": "full"} if trl["full"] else {"init_adapter": start}
    run([stage], model=MODELS / trl["model"])
    for ours, theirs in zip(updates(), trl["updates"], strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-3), ours["step"]
    (entry,) = summary()["stages"]
    after = entry["eval_metrics"] | {"reward_accuracy": entry["eval_accuracy"]}
    for key, value in trl["held_out"].items():
        assert after[key] == pytest.approx(value, abs=1e-3)
        assert updates()[-1][f"eval_{key}"] == pytest.approx(value, abs=1e-3)
    assert (entry["task"], entry["rows"], entry["beta"]) == ("dpo", 14, 0.3)
    assert entry["train_metrics"]["reward_margin"] == pytest.approx(updates()[-1]["reward_margin"])
    low, high = entry["eval_ci95"]["reward_margin"]
    assert low < after["reward_margin"] < high


@pytest.mark.parametrize(
    ("before", "keys"),
    [
        ({}, {}),
        ({}, {"mode": "continue"}),
        ({}, {"init_adapter": START}),
        ({}, {"finetuning_type": "full", "init_adapter": START}),
        ({"finetuning_type": "full"}, {"init_adapter": START}),
    ],
)
def test_the_reference_is_the_model_as_the_stage_found_it(before, keys):
    """So a stage that learns nothing has no rewards."""
    run([talk_stage(**before), dpo_stage(max_steps=2, learning_rate=0) | keys])
    for figures in [*updates(), summary()["stages"][1]["eval_metrics"]]:
        assert figures["loss"] == pytest.approx(math.log(2), abs=1e-4)
        assert [figures[key] for key in REWARDS] == pytest.approx([0, 0, 0], abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_the_reference_rounds_as_training_does(precision):
    stage = dpo_stage(max_steps=1)
    del stage["eval_dataset"]
    run([stage], "--set", f"experiment.precision={precision}")
    assert [updates()[0][key] for key in REWARDS] == [0, 0, 0]


def test_later_stages_are_held_against_the_same_reference():
    shown = run([dpo_stage(), talk_stage()]).stdout
    base, own, later = summary()["forgetting"]
    assert base["loss"] is None and own["loss"] != later["loss"]
    first, second = read_jsonl(f"out/{own['predictions']}"), read_jsonl(f"out/{later['predictions']}")
    assert [line["reference"] for line in first] == [line["reference"] for line in second]
    gains = [[a - b for a, b in zip(x["loglikelihoods"], x["reference"], strict=True)] for x in second]
    assert later["metrics"]["reward_margin"] == pytest.approx(
        sum(0.1 * (c - r) for c, r in gains) / 9, abs=1e-5
    )
    assert summary()["samples"][0]["reference"] == EXPECTED["held_out"][0]["chosen"]
    assert "rejected reward" in shown and f"{own['metrics']['reward_rejected']:.4f}" in shown


def test_a_grid_scores_the_reference_once_and_its_variants_compare():
    stage = dpo_stage(many_pairs(150), eval_steps=3)
    stage["eval_dataset"]["samples"] = 0
    grid = {"progressive_stages.0.training.beta": [0.1, 0.5], "progressive_stages.0.adapter_config.r": [2, 4]}
    result = json.loads(run([stage], "--json", grid=grid).stdout)
    # The reference has three shards and one of held-out pairs. Each variant trains, and is scored.
    assert result["jobs"]["total"] == 3 + 1 + 4 * 2
    assert result["ranked_by"] == "eval_accuracy"
    a, b = (f"out/{variant['variant']}" for variant in result["variants"][:2])
    assert "reward_margin" in drover("compare", a, b, status=None).stdout


def test_workers_and_a_kill_change_no_byte(cluster):
    stage = dpo_stage(many_pairs(140), max_steps=150, batch_size=6, micro_batch_size=2, save_steps=5)
    stage["training"] |= {"data_parallel": 2, "eval_steps": 50}
    stage["adapter_config"] = {"lora_dropout": 0.1}
    config = {"experiment": {"base_model": GPT2}, "progressive_stages": [stage]}
    expected = undisturbed(config)
    number = cluster.start("--lease", 2).submit(config)
    first = cluster.worker("a")
    cluster.hold_at(first, number, "train prefer", 30)
    first.end()
    for name in "bc":
        cluster.worker(name)
    assert cluster.finish(number)["forgetting"] == summary("calm")["forgetting"]
    assert result_bytes() == expected
    for key in ["loss", *REWARDS, "reward_accuracy"]:
        assert [line[key] for line in updates()] == [line[key] for line in updates("calm")]


def test_the_dry_run_shows_both_replies_and_counts_pairs():
    stage = dpo_stage(many_pairs(130), batch_size=10)
    stage["dataset"]["holdout"] = 20
    del stage["eval_dataset"], stage["training"]["max_steps"]
    shown = run([talk_stage(), stage], "--dry-run").stdout.partition("Stage prefer: dpo")[2]
    assert "rows        110 " in shown and "steps       11," in shown and "evaluation  20 rows" in shown
    assert "reference   the model after talk, in 2 jobs before training; beta is 0.1" in shown
    assert "[[" in shown.partition("rejected reply")[2]
    said = run([dpo_stage(many_pairs(130))], "--dry-run").stderr
    assert "the reference scores all 130 pairs, but training takes only 24" in said


@pytest.mark.parametrize(
    ("keys", "model", "words"),
    [
        ({"task": "causal_lm", "training": {"beta": 0.2}}, "gpt2", "beta is for task: dpo"),
        ({"training": {"beta": 0}}, "gpt2", "beta must be"),
        ({"training": {"loss_type": "ipo"}}, "gpt2", "the loss is the task's own"),
        ({"add_tokens": ["<sep>"]}, "gpt2", "cannot score the new token '<sep>'"),
        ({"dataset": "qa.jsonl"}, "gpt2", "qa.jsonl:1: there is no column 'rejected'"),
        ({}, "bert", "is an encoder"),
    ],
)
def test_a_slip_is_explained_before_any_job(keys, model, words):
    write_jsonl("qa.jsonl", qa_rows(4))
    assert words in run([dpo_stage() | keys], model=MODELS / model, status=2).stderr
    assert not Path("out").exists()


def test_a_text_and_turns_are_no_pair_without_a_prompt():
    write_jsonl("mixed.jsonl", [{"chosen": "a b", "rejected": [{"role": "assistant", "content": "c"}]}])
    said = run([dpo_stage() | {"dataset": "mixed.jsonl"}], "--dry-run", status=2).stderr
    assert "mixed.jsonl:1: 'rejected' holds turns and 'chosen' a text" in said


@pytest.mark.parametrize("column", ["chosen", "messages"])
def test_turns_that_pandas_wrote_to_a_csv_are_not_taken_for_text(column):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    Path("pairs.csv").write_text(f'{column},rejected\n"{turns}",c\n')
    said = run([dpo_stage() | {"dataset": "pairs.csv"}], "--dry-run", status=2).stderr
    assert f"pairs.csv:2: '{column}' holds turns as Python prints them" in said


def test_the_report_shows_the_rewards():
    run([dpo_stage(eval_steps=3)])
    with Browser() as browser:
        browser.get(Path("out/report.html").resolve().as_uri())
        text = browser.text()
        browser.assert_sound()
    assert "Preferences" in text and "held out" in text and "Update of prefer" in text
    assert "direct preference optimisation" in Path("out/adapters/prefer/README.md").read_text()
