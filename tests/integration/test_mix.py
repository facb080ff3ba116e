"""holdout, sample, mix and replay, through the program. tests/client/examples/mix_test.c has the draws."""

import json
import re
from pathlib import Path

import pytest
import yaml
from browser import Browser
from support import GPT2, drover, mnli_rows, qa_rows, result_bytes, summary, write_config, write_jsonl

TRAINING = {"max_steps": 2, "batch_size": 4}


def config_of(*stages, **more):
    stages = [{"name": "abc"[i], "training": TRAINING, **stage} for i, stage in enumerate(stages)]
    experiment = {"base_model": GPT2, "output_dir": "out"}
    return write_config({"experiment": experiment, "progressive_stages": stages, **more})


def parts(stage):
    return [
        (part["stage"] or Path(part["path"]).name, part["rows"], part["available"], part["held_out"])
        for part in stage["parts"]
    ]


def test_a_pipeline_splits_mixes_and_replays_and_its_resolved_config_gives_the_same():
    write_jsonl("qa.jsonl", qa_rows(40))
    write_jsonl("text.jsonl", [{"text": row["completion"]} for row in qa_rows(30, 1)])
    Path("<b>.csv").write_text("q,a\n" + "".join(f"cat {i},dog\n" for i in range(10)))
    table = {"path": "<b>.csv", "prompt": "{q}", "completion": " {a}"}
    config = config_of(
        {
            "dataset": {"path": "qa.jsonl", "holdout": 0.25, "sample": 20},
            "eval_dataset": {"exact_match": True, "max_new_tokens": 40},
            "training": TRAINING | {"keep_best": True},
        },
        {"dataset": {"mix": [{"path": "text.jsonl", "weight": 2}, table], "holdout": 0.2}, "replay": 0.25},
    )
    shown = drover("run", config, "--dry-run").stdout
    assert re.search(r"20 from \S+qa.jsonl \(prompt and completion\), drawn from 30; 10 held out", shown)
    assert re.search(r"12 \(25.0%\) from \S+csv \(.*\), repeating its 8; 2 held out", shown)
    assert "12 (25.0%) replayed from stage a" in shown
    assert re.search(r"The first from <b>.csv:\ncat \d\[\[ dog", shown)

    drover("run", config)
    first, second = summary()["stages"]
    assert parts(first) == [("qa.jsonl", 20, 30, 10)]
    assert parts(second) == [("text.jsonl", 24, 24, 6), ("<b>.csv", 12, 8, 2), ("a", 12, 20, 0)]
    assert [second[key] for key in ["rows", "held_out", "replayed", "dropped"]] == [48, 8, 12, 0]
    assert first["exact_match"] == 0 and second["eval_loss"] > 0
    assert len(summary()["forgetting"]) == 6
    assert "<b>.csv" in str(summary()["inputs"])
    with Browser() as page:
        page.get(Path("out/report.html").resolve().as_uri())
        page.assert_sound()
        assert re.search(r"Where the rows came from.*<b>.csv.*replay of a", page.text())

    Path("again.yaml").write_text(Path("out/config.resolved.yaml").read_text())
    drover("run", "again.yaml", "--set", "experiment.output_dir=again", "--workers", 2)
    assert result_bytes("again") == result_bytes()
    resolved = [yaml.safe_load(Path(f, "config.resolved.yaml").read_text()) for f in ["out", "again"]]
    assert resolved[0]["progressive_stages"] == resolved[1]["progressive_stages"]


def labelled(labels):
    return [
        {"text": row["completion"], "label": labels[i % len(labels)]} for i, row in enumerate(qa_rows(20))
    ]


@pytest.mark.parametrize(
    ("task", "earlier", "later", "labels"),
    [
        ("mnli", mnli_rows(20), mnli_rows(20, 1), None),
        ("classify", labelled("xy"), labelled("ab"), ["a", "b", "x", "y"]),
        ("classify", labelled([["x", "y"], ["y"]]), labelled([["a"], []]), ["a", "x", "y"]),
        ("regress", labelled([0.5, 2]), labelled([1, 3.5]), ["score"]),
    ],
)
def test_every_task_with_a_head_holds_out_and_replays(task, earlier, later, labels):
    stages = [
        {"task": task, "dataset": {"path": write_jsonl(f"{i}.jsonl", rows), "holdout": 4}}
        for i, rows in enumerate([earlier, later])
    ]
    drover("run", config_of(stages[0], stages[1] | {"replay": 0.2}))
    stage = summary()["stages"][1]
    assert parts(stage) == [("1.jsonl", 16, 16, 4), ("a", 4, 16, 0)]
    assert stage.get("labels") == labels and stage["eval_loss"] > 0


def test_replay_names_the_stages_that_it_cannot_use():
    talk = {"dataset": write_jsonl("qa.jsonl", qa_rows(8))}
    judge = {"task": "mnli", "dataset": write_jsonl("nli.jsonl", mnli_rows(8))}
    done = drover("run", config_of(talk, judge, talk | {"replay": 0.5}), "--dry-run")
    assert "stage c: replay leaves out stage b" in done.stderr
    done = drover("run", config_of(talk, judge | {"replay": 0.5}), "--dry-run", status=2)
    assert "replay needs an earlier stage that has rows for task: mnli" in done.stderr


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"dataset": "a.jsonl", "replay": 0.1}, "the first stage has nothing to replay"),
        ({"dataset": {"path": "a.jsonl", "holdout": 8}}, "asks for 8 of the 8 rows"),
        ({"dataset": {"path": "a.jsonl", "holdout": 1.5}}, "a whole number of rows"),
        ({"dataset": {"path": "a.jsonl", "holdout": 0.5}, "eval_dataset": "a.jsonl"}, "takes no path"),
        ({"dataset": "a.jsonl", "eval_dataset": {"exact_match": True}}, "needs the key 'path'"),
        (
            {"dataset": "a.jsonl", "eval_dataset": {"path": "a.jsonl", "holdout": 0.5}},
            "that a stage trains on",
        ),
        ({"dataset": "a.jsonl", "eval_dataset": {"mix": [{"path": "a.jsonl", "weight": 2}]}}, "no weight"),
        ({"dataset": {"path": "a.jsonl", "mix": ["a.jsonl"]}}, "path or mix, not both"),
        ({"dataset": {"mix": ["a.jsonl"], "limit": 2}}, "limit is for a part of the mix"),
        ({"dataset": {"mix": ["a.jsonl"], "holdout": 2}}, "holdout is a share"),
        ({"dataset": {"mix": [{"weight": 1}]}}, "needs the key 'path'"),
        ({"dataset": {"mix": [{"path": "a.jsonl", "weight": 0}]}}, "weight must be"),
        ({"dataset": {"mix": [{"path": "a.jsonl", "weight": w} for w in [1e-6, 1e6]]}}, "50,000,000 rows"),
    ],
)
def test_what_cannot_be_meant_is_refused_with_its_line(stage, message):
    write_jsonl("a.jsonl", qa_rows(8))
    error = drover("run", config_of(stage), "--dry-run", status=2).stderr
    assert message in error and re.search(r"run.yaml:\d+", error)


def test_keys_beside_a_mix_hold_for_its_parts_and_warnings_name_the_part():
    write_jsonl("a.jsonl", [{"q": "cat", "a": "dog"}])
    write_jsonl("b.jsonl", [{"text": "a ball " * 200}])
    dataset = {
        "mix": ["a.jsonl", {"path": "b.jsonl", "text": "{text}"}],
        "prompt": "{q}",
        "completion": " {a}",
    }
    done = drover("run", config_of({"dataset": dataset}), "--dry-run")
    assert "cat[[ dog" in done.stdout and "1 truncated" in done.stdout
    assert done.stderr.count("cut to max_length") == done.stderr.count("b.jsonl: 1 of 1 rows was cut") == 1


def test_stages_that_hold_out_different_rows_of_one_file_are_warned_of():
    dataset = {"path": write_jsonl("rows.jsonl", labelled("ab")), "holdout": 4}
    talk, judge = {"dataset": dataset}, {"task": "classify", "dataset": dataset}
    assert "does not hold out the same rows" not in drover("run", config_of(judge, judge), "--dry-run").stderr
    assert "stage b: stage a does not hold out" in drover("run", config_of(talk, judge), "--dry-run").stderr


def test_each_part_is_held_out_as_it_trains_and_the_largest_is_remembered():
    reviews = [{"review": row["text"], "label": row["label"]} for row in labelled("ab")[:10]]
    small = {"path": write_jsonl("small.jsonl", reviews), "text": "Review: {review}"}
    dataset = {"holdout": 0.2, "mix": [small, write_jsonl("large.jsonl", labelled("ab"))]}
    chats = [{"path": write_jsonl("qa.jsonl", qa_rows(4)), "chat": True, "system": "the cat"}]
    Path("chat.jinja").write_text("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    config = config_of({"task": "classify", "dataset": dataset}, {"dataset": {"mix": chats}})
    drover("run", config, "--set", "experiment.chat_template=chat.jinja")
    judge, talk = (json.loads(Path("out/adapters", name, "drover_config.json").read_text()) for name in "ab")
    assert (judge["text"], talk["system"]) == ("{text}", "the cat")


def test_pairs_are_held_out_mixed_and_replayed_whole():
    rows = [{"prompt": r["prompt"], "chosen": r["completion"], "rejected": " no"} for r in qa_rows(20)]
    write_jsonl("a.jsonl", rows[:10])
    write_jsonl("b.jsonl", [{"prompt": r["prompt"], "good": r["chosen"]} for r in rows[10:]])
    other = {"path": "b.jsonl", "chosen": "{good}", "rejected": " a ball"}
    config = config_of(
        {"task": "dpo", "dataset": {"mix": ["a.jsonl", other], "holdout": 0.2}},
        {"task": "dpo", "dataset": {"path": "a.jsonl", "sample": 4}, "replay": 0.5},
        {"dataset": write_jsonl("qa.jsonl", qa_rows(4)), "replay": 0.5},
    )
    drover("run", config)
    first, second, third = summary()["stages"]
    assert parts(first) == [("a.jsonl", 8, 8, 2), ("b.jsonl", 8, 8, 2)] and first["eval_loss"] > 0
    assert parts(second) == [("a.jsonl", 4, 10, 0), ("a", 4, 16, 0)]
    assert parts(third) == [("qa.jsonl", 4, 4, 0), ("a", 2, 16, 0), ("b", 2, 4, 0)]
    assert [(s["rows"], s["dropped"]) for s in [first, second, third]] == [(16, 0), (8, 0), (8, 0)]
