"""`drover eval`, and classifiers' tasks."""

import json
from pathlib import Path

import pytest
from support import (
    GPT2,
    LABELS,
    MODELS,
    ROOT,
    drover,
    mnli_rows,
    read_jsonl,
    summary,
    write_config,
    write_jsonl,
)

TASKS = ROOT / "tests/fixtures/tasks"
EXPECTED = json.loads((TASKS / "expected.json").read_text())
BART = MODELS / "bart"
HEAD_ADAPTER = MODELS / "reference/gpt2/classify"


def evaluate(*options, model=GPT2, status=0):
    return drover("eval", "--model", model, "--threads", 1, *options, status=status)


def test_it_scores_shipped_tasks_and_files_without_a_config():
    rows = write_jsonl("my rows.jsonl", EXPECTED["shipped"]["piqa"]["rows"])
    shown = evaluate("--tasks", f"piqa,{TASKS}/ending.yaml", "--dataset", f"piqa={rows}", "--limit", 2).stdout
    piqa, ending = summary("runs/eval-gpt2")["evaluation"]
    assert (piqa["target"], piqa["task"], piqa["rows"], ending["task"]) == ("gpt2", "piqa", 2, "ending")
    expected = EXPECTED["runs"]["plain"]["results"]["ending"]["rows"][:2]
    for ours, theirs in zip(read_jsonl(f"runs/eval-gpt2/{ending['samples']}"), expected, strict=True):
        assert ours["loglikelihoods"] == pytest.approx(theirs["loglikelihoods"], abs=3e-4)
    assert "piqa" in shown and "perplexity" in shown


def test_name_in_a_path_serves_every_task_and_a_max_length_out_of_reach_is_named():
    for subset, count in [("ARC-Easy", 1), ("ARC-Challenge", 2)]:
        write_jsonl(f"{subset}.jsonl", EXPECTED["shipped"]["arc_easy"]["rows"][:count])
    said = evaluate("--tasks", "arc_easy,arc_challenge", "--dataset", "{name}.jsonl", "--max-length", 9000)
    assert [entry["rows"] for entry in summary("runs/eval-gpt2")["evaluation"]] == [1, 2]
    assert "max_length is 9000, but gpt2 reads at most" in said.stderr


def test_an_adapter_changes_the_scores_and_the_runs_compare():
    adapter = MODELS / "reference/gpt2/causal_lm"
    evaluate("--tasks", "ending", "--include-path", TASKS, "--output", "a")
    evaluate("--tasks", "ending", "--include-path", TASKS, "--output", "b", "--adapter", adapter)
    (base,), (tuned,) = summary("a")["evaluation"], summary("b")["evaluation"]
    assert tuned["target"] == adapter.name
    assert tuned["metrics"]["perplexity"] != base["metrics"]["perplexity"]
    assert "ending" in drover("compare", "a", "b").stdout


def test_a_classifier_is_scored_on_labelled_rows():
    rows = mnli_rows(12)
    data = write_jsonl("dev.jsonl", rows)
    columns = ["--text", "{premise}", "--text-pair", "{hypothesis}", "--label-column", "label"]
    evaluate("--tasks", "classify", "--dataset", data, *columns, "--output", "out", model=BART)
    (entry,) = summary()["evaluation"]
    lines = read_jsonl(f"out/{entry['samples']}")
    assert [line["label"] for line in lines] == [row["label"] for row in rows]
    assert entry["metrics"]["acc"] == pytest.approx(sum(x["prediction"] == x["label"] for x in lines) / 12)


def test_one_list_of_targets_serves_both_kinds_of_task():
    dataset = {"path": write_jsonl("dev.jsonl", mnli_rows(6)), "text": "{premise}", "label": "label"}
    tasks = [
        {"include": str(TASKS / "ending.yaml")},
        {"task": "nli", "output_type": "classify", "dataset": dataset},
    ]
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "evaluation": {"targets": ["base", str(BART)], "tasks": tasks},
    }
    said = drover("run", write_config(config), "--threads", 1).stderr
    assert [(e["target"], e["task"]) for e in summary()["evaluation"]] == [
        ("base", "ending"),
        ("bart", "nli"),
    ]
    assert (
        "base is not scored on nli: it has no classifier" in said and "bart is not scored on ending" in said
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "eval needs --tasks"),
        (
            ["--tasks", "arc_esay"],
            "error: no task, group or tag is called 'arc_esay'; the nearest is 'arc_easy'",
        ),
        (["--tasks", "piqa,boolq", "--dataset", "x.jsonl"], "must start with one of --tasks"),
        (["--tasks", "piqa", "--dataset", "x.jsonl"], "x.jsonl"),
        (["--tasks", "piqa", "--limit", "0"], "limit must be at least 1"),
        (["--tasks", "piqa", "--label-column", "y"], "are for --tasks classify or regress"),
        (["--tasks", "classify"], "needs a dataset"),
        (["--tasks", "nowhere.YAML"], "nowhere.YAML: No such file"),
    ],
)
def test_a_slip_is_explained(options, words):
    assert words in evaluate(*options, status=2).stderr
    assert not Path("runs").exists()


def test_list_shows_the_shipped_tasks_and_why_a_file_is_refused():
    shipped = json.loads(drover("eval", "--list", "--json").stdout)
    assert not any(entry["refused"] for entry in shipped)
    assert sum(entry["dataset_path"] == "cais/mmlu" for entry in shipped) == 57
    assert {entry["name"] for entry in shipped} >= {"mmlu", *EXPECTED["shipped"]}
    Path("mine").mkdir()
    Path("mine/a.yaml").write_text(f"include: {TASKS}/quiz.yaml\nprocess_docs: !function utils.shuffle\n")
    assert "a.yaml:2: process_docs needs Python" in drover("eval", "--list", "--include-path", "mine").stdout


def test_glues_tasks_take_a_classifier_and_join_its_labels_by_name():
    """BART's outputs are in the reverse of GLUE's order."""
    rows = mnli_rows(9)
    data = write_jsonl("dev.jsonl", [row | {"label": LABELS.index(row["label"])} for row in rows])
    targets = f"evaluation.targets=[{GPT2}, {HEAD_ADAPTER}, {BART}]"
    evaluate("--tasks", "mnli", "--dataset", data, "--output", "out", "--set", targets, "--limit", 8)
    entries = {entry["target"]: entry for entry in summary()["evaluation"]}
    assert [entry["task"] for entry in entries.values()] == ["mnli", "mnli.classifier", "mnli.classifier"]
    labels = [line["label"] for line in read_jsonl(f"out/{entries['bart']['samples']}")]
    assert labels == [row["label"] for row in rows[:8]]
