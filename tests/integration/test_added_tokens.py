"""Tokens that a stage adds, and embeddings that train beside an adapter."""

import json
from pathlib import Path

import pytest
from support import GPT2, MODELS, drover, qa_rows, summary
from test_full import FULL, STILL, predict
from test_stages import cell, metrics, run, stage, tensors

ROWS = [{"prompt": f"the {word}<ask>", "completion": f"<say> {word}"} for word in ("cat", "dog")]
MARKERS = {"add_tokens": ["<ask>", "<say>", "<done>"], "dataset": {"stop_token": "<done>"}}
SCORED = {"scored": ROWS, "eval_dataset": {"stop_token": "<done>", "exact_match": True, "max_new_tokens": 8}}
VOCABULARY = json.loads(Path(GPT2, "config.json").read_text())["vocab_size"]


def ids(folder, text):
    return json.loads(drover("tokenize", "--model", folder, input=json.dumps({"text": text})).stdout)["ids"]


@pytest.mark.parametrize("model", [GPT2, MODELS / "llama"], ids=["gpt2", "llama"])
@pytest.mark.parametrize(
    "kind", [{"adapter_config": {"target_modules": "all-linear"}}, FULL], ids=["lora", "full"]
)
def test_added_tokens_are_learnt_said_and_stopped_at(model, kind):
    run(stage("s", ROWS, training={"max_steps": 300}, **MARKERS, **SCORED, **kind), model=model)
    entry = summary()["stages"][0]
    assert entry["exact_match"] == 1
    target = ("--model", "out/models/s") if kind is FULL else ("--adapter", "out/adapters/s")
    assert [line["reply"] for line in predict(ROWS, *target)] == [row["completion"] for row in ROWS]
    assert drover("generate", *target, "--prompt", "the dog<ask>").stdout.strip() == "<say> dog"


def test_later_stages_keep_the_tokens_and_add_their_own():
    two = {"max_steps": 2, "batch_size": 12}
    same = {"dataset": MARKERS["dataset"], "training": two}
    run(
        stage("plain", scored=qa_rows(4)),
        stage("a", ROWS, training=two, **MARKERS, **SCORED),
        stage("b", ROWS, add_tokens=["<b>"], **same),
        stage("c", ROWS, add_tokens=["<c>"], mode="continue", **same),
        stage("d", ROWS, add_tokens=["<d>"], **same, **FULL),
        stage("e", ROWS, add_tokens=["<e>"], **same),
        stage("f", ROWS, **same, **FULL),
    )
    found = ids("out/models/f", "<ask><say><done><b><c><d><e>")
    assert found == list(range(found[0], found[0] + 7)) and found[-1] >= VOCABULARY
    assert json.loads(Path("out/models/f/config.json").read_text())["vocab_size"] == found[-1] + 1
    assert metrics("f")[0]["loss"] == pytest.approx(cell("e", "a")["loss"], abs=1e-5)
    assert cell("base", "a")["loss"] is None and cell("f", "plain")["loss"] > 0
    assert "stage b: add_tokens: no training row has '<b>'" in summary()["warnings"]


@pytest.mark.parametrize(
    ("keys", "shown", "rows"),
    [
        ({"modules_to_save": ["lm_head"]}, f"all {VOCABULARY} rows of lm_head", VOCABULARY),
        ({"trainable_token_indices": [5, 7]}, "2 rows of transformer.wte", 2),
        ({"trainable_token_indices": {"wte": [5]}}, "1 rows of transformer.wte", 1),
    ],
)
def test_embeddings_train_and_are_saved_with_the_adapter(keys, shown, rows):
    config = stage("s", scored=qa_rows(12), adapter_config=keys)
    assert shown in run(config, args=["--dry-run"]).stdout
    run(config)
    entry, saved = summary()["stages"][0], tensors("out/adapters/s")
    assert [shape[0] for name, (shape, _) in saved.items() if "lora_" not in name] == [rows]
    assert 4 * entry["trainable_parameters"] == sum(len(data) for _, data in saved.values())
    drover("adapter", "merge", "out/adapters/s", "--output", "merged")
    run(stage("again", training=STILL), model=Path("merged").resolve())
    assert metrics("again")[0]["loss"] == pytest.approx(entry["eval_loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"add_tokens": [""]}, "empty"),
        ({"adapter_config": {"trainable_token_indices": ["x"]}}, "must be a list of token ids"),
        ({"adapter_config": {"trainable_token_indices": [10**6]}}, "trainable_token_indices"),
        ({"adapter_config": {"modules_to_save": ["ln_f"]}}, "ln_f"),
        ({"task": "mnli", "adapter_config": {"modules_to_save": ["lm_head"]}}, "never runs lm_head"),
    ],
)
def test_bad_embeddings_are_refused_before_any_job(keys, message):
    done = run(stage("s", **keys), status=2)
    assert message in done.stderr and "run.yaml:" in done.stderr
