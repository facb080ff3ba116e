"""Stages that classify or regress, from a config to the adapter's folder."""

import json
import math
import random
from pathlib import Path

import pytest
from support import GPT2, MODELS, drover, read_jsonl, result_bytes, summary, write_jsonl
from test_stages import metrics, run, stage

BERT = MODELS / "bert"
WORDS = ["dog", "cat", "man"]
LEARNS = {"max_steps": 120, "batch_size": 8, "learning_rate": 0.02}
LORA = {"r": 8, "target_modules": "all-linear"}


def topics(count, seed=0, words=WORDS):
    """The label is the text's last word."""
    rng = random.Random(seed)
    fillers = ["the", "a", "is", "on", "in"]
    return [
        {"text": " ".join([*rng.choices(fillers, k=rng.randint(1, 3)), word]), "label": word}
        for word in (words[i % len(words)] for i in range(count))
    ]


def classifier(name="s", rows=None, **keys):
    return stage(name, rows or topics(24), **{"task": "classify", **keys})


def labels_of(name):
    return list(json.loads(Path(f"out/adapters/{name}/labels.json").read_text())["id2label"].values())


def predict(rows, name="s"):
    source = write_jsonl("input.jsonl", rows)
    drover(
        "predict",
        "--adapter",
        f"out/adapters/{name}",
        "--input",
        source,
        "--output",
        "p.jsonl",
        "--threads",
        1,
    )
    return read_jsonl("p.jsonl")


def last_evaluation():
    return summary()["stages"][0]["evaluations"][-1]["loss"]


@pytest.mark.parametrize("model", [BERT, GPT2], ids=["encoder", "decoder"])
def test_a_classifier_learns_and_its_folder_gives_the_same_loss(model):
    held = topics(12, seed=1)
    training = {"max_steps": 300, "batch_size": 8, "learning_rate": 0.005, "eval_steps": 150}
    done = run(classifier(rows=topics(240), scored=held, adapter_config=LORA, training=training), model=model)
    entry = summary()["stages"][0]
    assert entry["task"] == "classify" and entry["labels"] == labels_of("s") == sorted(WORDS)
    assert entry["eval_accuracy"] == 1 and "100.0%" in done.stdout
    lines = predict(held)
    assert [line["prediction"] for line in lines] == [row["label"] for row in held]
    losses = [
        math.log(sum(map(math.exp, line["logits"].values()))) - line["logits"][row["label"]]
        for row, line in zip(held, lines, strict=True)
    ]
    assert entry["eval_loss"] == pytest.approx(last_evaluation()) == pytest.approx(sum(losses) / 12, abs=1e-5)
    card = Path("out/adapters/s/README.md").read_text()
    assert "num_labels=3" in card and "text-classification" in card


def test_a_column_of_lists_trains_several_labels_a_row():
    sets = [[], ["dog"], ["cat"], ["cat", "dog"]]
    rows = [{"text": " ".join(["the", *labels]), "labels": labels} for labels in sets]
    run(classifier(rows=rows * 2, scored=rows, adapter_config=LORA, training={**LEARNS, "eval_steps": 60}))
    assert "multi_label_classification" in Path("out/adapters/s/labels.json").read_text()
    lines = predict(rows)
    assert [line["prediction"] for line in lines] == sets
    losses = [
        math.log1p(math.exp(-logit if label in labels else logit))
        for labels, line in zip(sets, lines, strict=True)
        for label, logit in line["logits"].items()
    ]
    assert last_evaluation() == pytest.approx(sum(losses) / 8, abs=1e-5)
    assert summary()["stages"][0]["eval_loss"] == pytest.approx(last_evaluation(), abs=1e-5)


def test_a_regression_learns_the_scores_of_pairs():
    rows = [{"sentence1": "the", "sentence2": word, "score": i - 1.5} for i, word in enumerate(WORDS)]
    training = {**LEARNS, "eval_steps": 60}
    run(
        classifier(rows=rows * 3, scored=rows, task="regress", adapter_config=LORA, training=training),
        model=BERT,
    )
    errors = [line["prediction"] - row["score"] for row, line in zip(rows, predict(rows), strict=True)]
    assert max(map(abs, errors)) < 0.2
    assert last_evaluation() == pytest.approx(sum(e * e for e in errors) / 3, abs=1e-6)
    assert summary()["stages"][0]["eval_loss"] == pytest.approx(last_evaluation(), abs=1e-6)


def test_label_names_order_the_head_and_serve_the_eval_dataset():
    rows = [{"body": row["text"], "kind": WORDS.index(row["label"])} for row in topics(6)]
    dataset = {"text": "{body}", "label": "kind", "label_names": [*WORDS, "bird"]}
    preview = run(classifier(rows=rows, scored=rows, dataset=dataset), args=["--dry-run"]).stdout
    assert "4, one a row; each has from 0 to 2 rows" in preview and "dog [[dog]]" in preview
    run(classifier(rows=rows, scored=rows, dataset=dataset))
    assert labels_of("s") == [*WORDS, "bird"]
    assert "stage s: no training row has the label 'bird'" in summary()["warnings"]


def test_a_head_passes_on_only_to_the_same_labels():
    still = {"learning_rate": 0, "batch_size": 24}
    others = topics(6, words=["mat", "ball"])
    run(
        classifier("first", training={"max_steps": 5}),
        classifier("same", training=still),
        classifier("some", topics(6, words=["dog", "man"]), mode="continue", training=still),
        classifier("others", others),
        classifier("replaced", mode="continue"),
        stage("nli", task="mnli"),
    )
    assert predict(others, "first") == predict(others, "some")
    assert [labels_of(name) for name in ("others", "replaced")] == [["ball", "mat"], sorted(WORDS)]
    assert labels_of("nli") == ["entailment", "neutral", "contradiction"]
    assert summary()["warnings"] == [
        "stage some: no training row has the label 'cat'",
        "stage replaced: the adapter's head is for other labels, so a new one replaces it",
    ]


def test_workers_and_helpers_change_no_byte():
    rows = [{**row, "label": [row["label"]]} for row in topics(24)]
    run(classifier(rows=rows, training={"micro_batch_size": 1}), model=BERT, output_dir="alone")
    shared = classifier(rows=rows, training={"micro_batch_size": 1, "data_parallel": 2})
    run(shared, model=BERT, args=["--workers", 2])
    assert result_bytes() == result_bytes("alone")


def test_a_fraction_of_an_epoch_is_rounded_up():
    run(classifier("a", training={"num_epochs": 0.5}), classifier("b", training={"num_epochs": 1.1}))
    assert [len(metrics(name)) for name in "ab"] == [3, 7]


TWO_CLASSES = [{"premise": "a", "hypothesis": "a", "label": "not_entailment"}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scored": topics(2, words=["cat", "bird"])}, "s_eval.jsonl:2: the label 'bird' is not among the 3"),
        ({"dataset": {"limit": 1}}, "the 1 rows have only the label 'dog'"),
        ({"dataset": {"prompt": "{text}"}}, "prompt is not for task: classify"),
        ({"dataset": {"text_pair": "{text}"}}, "text_pair needs text"),
        ({"task": "regress"}, "s.jsonl:1: the score 'dog' is not a number"),
        ({"adapter_config": {"target_modules": ["lm_head"]}}, "a classify stage never runs lm_head"),
        ({"task": "mnli", "rows": TWO_CLASSES}, "to train on two, use task: classify"),
    ],
)
def test_a_bad_classifier_is_refused_before_any_job(keys, message):
    assert message in run(classifier(**keys), status=2).stderr
    assert not Path("out").exists()


def test_a_label_column_without_the_task_draws_a_warning():
    done = run(stage("s", topics(4), dataset={"label": "label"}), args=["--dry-run"])
    assert "set task: classify" in done.stderr
