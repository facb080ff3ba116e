"""What becomes of evaluation's answers: intervals, paired tests, tables, findings and rankings."""

import json
import math
import random
import re
import shutil
from pathlib import Path

import pytest
from crafted import TEMPLATE, digit_reader, digit_rows
from support import (
    GPT2,
    MODELS,
    drover,
    full_config,
    qa_rows,
    read_jsonl,
    summary,
    write_config,
    write_jsonl,
)
from test_stages import cell, stage
from test_stages import run as run_stages

ANIMALS = ["cat", "dog", "man"]


def quiz_rows(count=24):
    rng = random.Random(1)
    return [
        {"q": row["prompt"], "options": rng.sample(ANIMALS, 3), "right": i % 3, "text": row["completion"]}
        for i, row in enumerate(qa_rows(count))
    ]


def tasks(count=24):
    """One of each kind that a language model answers, and a group."""
    rows = write_jsonl("quiz.jsonl", quiz_rows(count))

    def task(name, kind, metrics, **keys):
        listed = [{"metric": metric} for metric in metrics]
        return {"task": name, "output_type": kind, "dataset": rows, "metric_list": listed, **keys}

    choice = {"doc_to_text": "q", "doc_to_choice": "options", "doc_to_target": "right"}
    texts = {"doc_to_text": "q", "doc_to_target": "text"}
    short = {"until": ["\n"], "max_gen_toks": 3}
    return [
        task("quiz", "multiple_choice", ["acc", "acc_norm", "mcc", "brier_score"], **choice),
        task("ending", "loglikelihood", ["perplexity", "acc"], **texts),
        task("prose", "loglikelihood_rolling", ["word_perplexity", "bits_per_byte"], **texts),
        task("say", "generate_until", ["exact_match", "chrf"], generation_kwargs=short, **texts),
        {
            "group": "both",
            "task": [task(name, "multiple_choice", ["acc"], **choice) for name in ["left", "right"]],
            "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}],
        },
    ]


def evaluate(folder="out", args=("--threads", 1), model=GPT2, more=None, **section):
    config = {"experiment": {"base_model": str(model), "output_dir": folder}, "evaluation": section}
    return drover("run", write_config(config | (more or {})), *args)


def learner(**training):
    """Learns the quiz."""
    rows = [{"prompt": row["q"], "completion": " " + row["options"][row["right"]]} for row in quiz_rows()]
    adapter = {"r": 16, "target_modules": "all-linear"}
    return stage(
        "tuned", rows, adapter_config=adapter, training={"num_epochs": 40, "batch_size": 24, **training}
    )


def animal_rows(count):
    """A digit_reader of ANIMALS gets them right."""
    return [{"text": f"it is {i % 3}", "label": ANIMALS[i % 3]} for i in range(count)]


def digit_task(rows):
    dataset = write_jsonl("digits.jsonl", rows)
    return {"task": "digits", "output_type": "classify", "dataset": dataset}


def compare(*args, status=0):
    return json.loads(drover("compare", *args, "--json", status=status).stdout)


def test_every_metric_has_an_interval_and_every_pair_a_test():
    more = {"progressive_stages": [learner()]}
    done = evaluate(tasks=tasks(), targets=["base", "tuned"], precisions=["fp32", "int8"], more=more)
    entries, comparisons = summary()["evaluation"], summary()["evaluation_comparisons"]
    assert len(entries) == 7 * 2 * 2
    for entry in entries:
        for name, value in entry["metrics"].items():
            assert entry["ci95"][name][0] <= value <= entry["ci95"][name][1], (entry["task"], name)
    assert len(comparisons) == 4 * sum(len(entry["metrics"]) for entry in entries) // 4
    assert all(0 < one["p"] <= 1 and one["ci95"] for one in comparisons)

    one = next(
        c for c in comparisons if c["task"] == "quiz" and c["b"] == {"target": "tuned", "precision": "fp32"}
    )
    before, after = (read_jsonl(f"out/tasks/{target}/quiz.fp32.jsonl") for target in ["base", "tuned"])
    right = [[row["prediction"] == row["label"] for row in rows] for rows in (before, after)]
    gained = [i for i, pair in enumerate(zip(*right, strict=True)) if pair == (False, True)]
    lost = [i for i, pair in enumerate(zip(*right, strict=True)) if pair == (True, False)]
    flips = len(gained) + len(lost)
    assert one["p"] == pytest.approx(2 * sum(math.comb(flips, k) for k in range(len(lost) + 1)) / 2**flips)
    assert one["significant"] and not one["regression"]
    line = next(
        f for f in read_jsonl("out/evaluation_flips.jsonl") if all(f[k] == one[k] for k in ["task", "a", "b"])
    )
    assert (line["gained"], line["lost"]) == (gained, lost)

    assert re.search(r"task +rows +metric +base, fp32 +base, int8 +tuned, fp32 +tuned, int8", done.stdout)
    assert re.search(
        rf"quiz +acc +base, fp32 .* tuned, fp32 .* {len(gained)} +{len(lost)} .* better", done.stdout
    )
    assert re.search(rf"gained +{gained[0]} +Q: ", done.stdout)
    assert not re.search(r"left +acc", done.stdout) and re.search(r"both +acc", done.stdout)
    assert any(finding.startswith("On quiz in fp32, tuned is ") for finding in summary()["findings"])


def test_shards_workers_and_threads_change_no_byte():
    def outputs(folder, args, **section):
        evaluate(folder, args, tasks=tasks(9), precisions=["fp32", "int8"], **section)
        figures = {key: summary(folder)[key] for key in ["evaluation", "evaluation_comparisons"]}
        return figures, {p.relative_to(folder): p.read_bytes() for p in Path(folder).glob("tasks/*/*")}

    whole = outputs("whole", ["--threads", 1])
    assert len(whole[1]) == 6 * 2
    assert outputs("ones", ["--threads", 2, "--workers", 2], shard_rows=1) == whole
    assert outputs("fours", ["--threads", 2, "--workers", 1], shard_rows=4) == whole


def test_compare_gives_the_figures_of_the_comparison_within_a_run():
    evaluate("both", tasks=tasks(), precisions=["fp32", "int8"])
    evaluate("a", tasks=tasks())
    evaluate("b", tasks=tasks(), precisions=["int8"])
    keys = ["task", "metric", "a", "b", "value_a", "value_b", "difference", "ci95", "p", "test"]

    def figures(comparisons):
        return sorted(json.dumps([one[key] for key in keys]) for one in comparisons)

    assert figures(compare("a", "b")["evaluation"]) == figures(summary("both")["evaluation_comparisons"])
    evaluate("b", tasks=tasks(), limit=20)
    assert "different data: task 'quiz'" in drover("compare", "a", "b", status=2).stderr


def test_compare_pairs_classifiers_whose_labels_stand_in_other_orders():
    task = digit_task(animal_rows(30))
    evaluate("a", model=digit_reader("one", ANIMALS), tasks=[task])
    evaluate("same", model=digit_reader("two", ANIMALS[::-1], digits="210"), tasks=[task])
    evaluate("worse", model=digit_reader("three", ANIMALS, digits="102"), tasks=[task])
    for one in compare("a", "same", "--fail-on-accuracy")["evaluation"]:
        assert one["difference"] == pytest.approx(0, abs=1e-9)
    accuracy = compare("a", "worse")["evaluation"][0]
    assert accuracy["flipped"] == {"gained": [], "lost": [i for i in range(30) if i % 3 < 2]}
    assert (
        "flipped to wrong: 0, 1, 3," in drover("compare", "a", "worse", "--fail-on-accuracy", status=1).stdout
    )

    path = Path("worse", summary("worse")["evaluation"][0]["samples"])
    path.write_text(path.read_text().replace('"mcc": [', '"mcc": [0, ', 1))
    assert "digits.fp32.jsonl:1" in drover("compare", "a", "worse", status=2).stderr


def test_the_main_comparisons_are_with_the_first_target_and_the_one_before():
    models = [digit_reader(name, ANIMALS) for name in "abcd"]
    evaluate(targets=models, tasks=[digit_task(animal_rows(3))])
    others = {
        (c["a"]["target"], c["b"]["target"]) for c in summary()["evaluation_comparisons"] if not c["main"]
    }
    assert others == {("b", "d")}


def test_compare_pairs_each_eval_dataset_after_the_last_stage():
    rows = qa_rows(12)
    for folder, rate in [("slow", 1e-5), ("fast", 1e-2)]:
        keys = {
            "eval_dataset": {"exact_match": True, "max_new_tokens": 2},
            "training": {"learning_rate": rate},
        }
        run_stages(stage("s", rows, scored=rows, **keys), output_dir=folder)
    loss, match = compare("slow", "fast")["stages"]
    assert [loss["value_a"], loss["value_b"]] == [
        summary(f)["stages"][0]["eval_loss"] for f in ["slow", "fast"]
    ]
    assert loss["significant"] and loss["ci95"][1] < 0 and match["metric"] == "exact_match"


def test_a_classifier_is_shown_by_its_weakest_labels_and_its_confusions():
    rows = animal_rows(9)
    rows[0]["label"] = "man"
    done = evaluate(model=digit_reader("model", ANIMALS), tasks=[digit_task(rows)])
    (entry,) = summary()["evaluation"]
    assert entry["metrics"]["acc"] == pytest.approx(8 / 9)
    assert entry["classes"]["confusions"] == [{"label": "man", "prediction": "cat", "rows": 1}]
    assert re.search(r"F1\ncat +2 +0.667 +1.000 +0.800\nman +4", done.stdout)


@pytest.mark.parametrize(
    "labels, accuracy",
    [
        (["e", "n", "c"], 1),
        (["entailment", "not_entailment", "not_entailment"], 1),
        (["not_entailment"] * 3, 2 / 3),
    ],
    ids=["letters", "two-class", "one-label"],
)
def test_mnli_validation_reads_anlis_letters_and_two_classes(labels, accuracy):
    rows = [row | {"label": labels[i % 3]} for i, row in enumerate(digit_rows(9))]
    section = {"splits": {"dev": write_jsonl("dev.jsonl", rows)}, "template": TEMPLATE}
    experiment = {"base_model": digit_reader("model"), "output_dir": "out"}
    drover("run", write_config({"experiment": experiment, "mnli_validation": section}), "--threads", 1)
    assert summary()["validation_accuracy"] == pytest.approx(accuracy)
    assert compare("out", "out")["validation"][0]["accuracy_a"] == pytest.approx(accuracy)


# ---- Grids ----

RATES = {"progressive_stages.0.training.learning_rate": [1e-6, 0.01]}


def ranking():
    top = summary()
    return top["ranked_by"], [(v["rank"], *v["grid"].values()) for v in top["variants"]]


@pytest.mark.parametrize("rank_by, order", [(None, [0.01, 1e-6]), ("quiz/brier_score", [0.01, 1e-6])])
def test_a_grid_ranks_what_it_trained_by_any_metric(rank_by, order):
    more = {"progressive_stages": [learner()], "grid": RATES}
    evaluate(
        tasks=tasks()[:1], targets=["tuned", "base"], more=more, **({"rank_by": rank_by} if rank_by else {})
    )
    key = rank_by or "quiz/acc"
    assert ranking() == (key, list(enumerate(order, 1)))
    for variant in summary()["variants"]:
        tuned = next(e for e in summary(f"out/{variant['variant']}")["evaluation"] if e["target"] == "tuned")
        metric = key.split("/")[1]
        assert (variant[key], variant["ranked_ci95"]) == (tuned["metrics"][metric], tuned["ci95"][metric])


def test_a_grid_ranks_the_stage_when_the_base_is_the_last_target():
    config = full_config(steps=30, rows=12)
    del config["precision_sweep"], config["progressive_stages"][0]
    config["mnli_validation"] |= {"splits": {"dev": "nli.jsonl"}, "targets": ["judge", "base"]}
    drover("run", write_config(config | {"grid": RATES}), "--threads", 1)
    best, other = summary()["variants"]
    assert ranking() == ("trained_accuracy", [(1, 0.01), (2, 1e-6)])
    assert best["trained_accuracy"] > other["trained_accuracy"]
    assert best["validation_accuracy"] == other["validation_accuracy"] == summary()["validation_accuracy"]


def test_a_grid_over_max_length_is_ranked_on_the_same_rows():
    rows = qa_rows(4)
    long = [{"prompt": "the cat " * 12, "completion": " a red ball"}]
    grid = {"progressive_stages.0.training.max_length": [24, 60]}
    run_stages(stage("s", [{"prompt": "a", "completion": " cat"}], scored=rows + long), grid=grid)
    short, whole = sorted(summary()["variants"], key=lambda v: list(v["grid"].values()))
    # Both trained the same adapter, so only the rows can make their losses differ.
    assert summary()["ranked_by"] == "common_eval_loss" and short["eval_loss"] != whole["eval_loss"]
    assert short["common_eval_loss"] == whole["common_eval_loss"] == whole["eval_loss"]


def test_a_grid_is_not_ranked_on_different_rows():
    done = evaluate(tasks=tasks()[:1], more={"grid": {"evaluation.limit": [5, 10]}})
    assert ranking() == (None, [(None, 5), (None, 10)])
    assert "not ranked by quiz/acc" in done.stderr


# ---- Figures mean what they say ----


def test_rows_that_were_trained_on_are_counted_and_not_called_held_out():
    rows = qa_rows(12)
    done = run_stages(
        stage("a", rows, scored=rows[:2] + qa_rows(3, seed=5)), stage("b", rows, scored=qa_rows(4, seed=6))
    )
    assert [s["seen_in_training"] for s in summary()["stages"]] == [2, 0]
    assert "2 of the 5 rows of the eval_dataset of a also occur in the training data" in done.stderr
    first, second, forgetting = summary()["findings"]
    assert first.endswith("on 5 rows, of which training had 2.") and second.endswith("on 4 held-out rows.")
    assert f"to {cell('b', 'a')['loss']:.4f}." in forgetting
    assert re.search(r"after +a loss +b loss\n", done.stdout)
    assert "held-out" not in Path("out/adapters/a/README.md").read_text().lower()


def test_a_head_with_more_labels_is_scored_on_an_earlier_stages():
    first, second = (
        [{"text": f"it is {label}", "label": label} for label in pair * 4] for pair in ["ab", "cd"]
    )
    run_stages(
        stage("s", first, scored=first, task="classify"), stage("t", second, task="classify", replay=0.5)
    )
    lines = read_jsonl(f"out/{cell('t', 's')['predictions']}")
    assert list(lines[0]["logits"]) == list("abcd")
    assert cell("t", "s")["accuracy"] == sum(line["prediction"] == line["label"] for line in lines) / 8


def test_cut_replies_are_counted_and_the_dry_run_warns_of_long_references():
    rows = [{"prompt": "the cat", "completion": " a dog" * words} for words in [1, 9, 9]]
    tuned = stage("s", scored=rows, eval_dataset={"exact_match": True, "max_new_tokens": 4})
    assert (
        "2 of the 3 references are longer than max_new_tokens (4)"
        in run_stages(tuned, args=["--dry-run"]).stderr
    )
    done = run_stages(tuned)
    cut = sum(line["cut"] for line in read_jsonl("out/evaluation/s/s.jsonl"))
    assert cell("s", "s")["cut"] == cut > 0 and f"{cut} of the 3 replies" in done.stderr


@pytest.mark.parametrize(
    "as_numbers, matches", [(False, [True, False, False, False]), (True, [True, True, True, False])]
)
def test_answers_can_be_compared_as_numbers(as_numbers, matches):
    scored = [{"prompt": "is", "completion": answer} for answer in ["1000", "1,000", "$1000.00", "1,00"]]
    keys = {"eval_dataset": {"exact_match": True, "as_numbers": as_numbers, "max_new_tokens": 6}}
    adapter = {"r": 16, "target_modules": ["c_attn", "c_fc", "lm_head"]}
    run_stages(stage("s", scored[:1], scored, adapter, {"max_steps": 100, "learning_rate": 0.02}, **keys))
    assert [line["match"] for line in read_jsonl("out/evaluation/s/s.jsonl")] == matches


def test_a_chats_saved_reply_shows_its_conversation_and_the_last_reply_is_scored():
    model = shutil.copytree(MODELS / "gpt2", "model")
    Path(model, "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    turns = [("system", "be"), ("user", "cat"), ("assistant", "dog"), ("user", "man"), ("assistant", "ball")]
    rows = [{"messages": [{"role": role, "content": text} for role, text in turns]}]
    run_stages(stage("s", rows, rows, eval_dataset={"max_new_tokens": 2}), model=Path(model).resolve())
    (line,) = read_jsonl("out/evaluation/s/s.jsonl")
    assert line["prompt"].split() == ["system:", "be", "user:", "cat", "assistant:", "dog", "user:", "man"]
    assert line["reference"] == "ball"
