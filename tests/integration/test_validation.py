"""MNLI validation: targets, labels, pooling, shards and the files that come of it."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from cluster import Cluster, send, undisturbed
from crafted import TEMPLATE, digit_reader, digit_rows, edited_gpt2
from support import (
    GPT2,
    LABELS,
    MODELS,
    drover,
    mnli_rows,
    read_jsonl,
    result_bytes,
    summary,
    until,
    write_config,
    write_jsonl,
)

BART = str(MODELS / "bart")
HEAD_ADAPTER = str(MODELS / "reference/gpt2/classify")


def validate(data, *options, status=0, stages=None, base=GPT2, **section):
    """`data` is rows, or the name of a file."""
    path = data if isinstance(data, str) else write_jsonl("dev.jsonl", data)
    config = {
        "experiment": {"base_model": base, "output_dir": "out"},
        "progressive_stages": stages,
        "mnli_validation": {"splits": {"dev": path}} | section,
    }
    return drover("run", write_config(config), *options, status=status)


def read_digits(data, **section):
    validate(data, targets=[digit_reader("reader")], template=TEMPLATE, **section)
    (entry,) = summary()["validation"]
    return entry


def predictions(target, split="dev"):
    return read_jsonl(f"out/validation/{target}/{split}.fp32.jsonl")


def logits(target, split="dev"):
    return [[row["logits"][label] for label in LABELS] for row in predictions(target, split)]


def test_the_head_reads_the_last_token_of_short_and_long_rows():
    entry = read_digits(digit_rows(21))
    assert (entry["scoring"], entry["correct"], entry["accuracy"]) == ("head", 21, 1)
    assert entry["confusion"] == [[7, 0, 0], [0, 7, 0], [0, 0, 7]]
    assert [row["index"] for row in predictions("reader")] == list(range(21))


def test_a_shard_of_many_pieces_scores_every_row():
    assert read_digits(digit_rows(1001), shard_rows=2000)["correct"] == 1001


def test_an_eos_inside_the_text_does_not_stop_the_pooling():
    rows = [row | {"premise": row["premise"] + "<|endoftext|>"} for row in digit_rows(6)]
    assert read_digits(rows)["correct"] == 6


def test_a_row_that_ends_in_eos_is_read_at_that_eos():
    read_digits([row | {"hypothesis": row["hypothesis"] + "<|endoftext|>"} for row in digit_rows(3)])
    assert logits("reader") == [[0, 0, 0]] * 3


def test_truncation_takes_from_the_premise_and_keeps_the_token_that_the_head_reads():
    rows = [row | {"premise": row["premise"] * 30} for row in digit_rows(6)] + digit_rows(1)
    entry = read_digits(rows, max_length=16)
    assert (entry["truncated"], entry["correct"]) == (6, 7)
    assert any("6 of the 7 rows" in warning for warning in summary()["warnings"])


def test_labels_are_joined_by_name_in_any_case():
    reversed_head = digit_reader("reversed", ["CONTRADICTION", "Neutral", "entailment"], "210")
    validate(digit_rows(3), targets=[reversed_head], template=TEMPLATE)
    assert summary()["validation"][0]["correct"] == 3
    assert [row.index(max(row)) for row in logits("reversed")] == [0, 1, 2]


def test_unnamed_labels_demand_an_order_and_a_wrong_one_is_pointed_out():
    section = {
        "targets": [digit_reader("unnamed", ["LABEL_0", "LABEL_1", "LABEL_2"], "120")],
        "template": TEMPLATE,
    }
    refusal = validate(digit_rows(30), status=2, **section).stderr
    assert "run.yaml:" in refusal and "label_order" in refusal

    warning = validate(digit_rows(30), label_order=LABELS, **section).stderr
    assert "100.0% if its head's label order were [neutral, contradiction, entailment]" in warning
    assert summary()["validation_accuracy"] == 0

    validate(digit_rows(30), label_order=["neutral", "contradiction", "entailment"], **section)
    assert (summary()["validation_accuracy"], summary()["warnings"]) == (1, [])


def test_a_quote_in_a_tsv_is_an_ordinary_character():
    lines = [
        "sentence1\tsentence2\tgold_label",
        '"a cat\t0\tentailment',
        "a dog\t1\tneutral",
        'a "b\t2\tcontradiction',
    ]
    Path("dev.tsv").write_text("\n".join(lines) + "\n")
    entry = read_digits("dev.tsv")
    assert (entry["rows"], entry["correct"]) == (3, 3)


def test_the_gold_label_is_found_by_name_and_a_ragged_row_is_refused():
    text = "sentence1\tsentence2\tlabel1\tgold_label\na cat\t1\tcontradiction\tneutral\n"
    Path("dev.tsv").write_text(text)
    assert read_digits("dev.tsv")["confusion"][1] == [0, 1, 0]
    Path("dev.tsv").write_text(text + "a dog\t1\tneutral\n")
    assert "dev.tsv:3" in validate("dev.tsv", status=2).stderr


def test_rows_without_a_label_are_predicted_but_not_scored():
    rows = [
        row | {"label": label}
        for row, label in zip(digit_rows(4), ["entailment", "-", -1, "neutral"], strict=True)
    ]
    entry = read_digits(rows)
    assert [entry[key] for key in ["rows", "scored", "unlabelled", "correct", "accuracy"]] == [
        4,
        2,
        2,
        1,
        0.5,
    ]
    assert [row["label"] for row in predictions("reader")] == ["entailment", None, None, "neutral"]
    (error,) = entry["confident_errors"]
    assert (error["index"], error["hypothesis"], error["prediction"]) == (3, "it is 0", "entailment")

    rows[1]["label"] = "nuetral"
    assert "dev.jsonl:2" in validate(rows, status=2).stderr


def test_a_test_file_gives_a_glue_submission_and_no_accuracy():
    entry = read_digits(
        [{"premise": row["premise"], "hypothesis": row["hypothesis"]} for row in digit_rows(3)]
    )
    assert entry["accuracy"] is entry["ci95"] is summary()["validation_accuracy"] is None
    submission = Path("out", entry["glue_submission"]).read_text()
    assert submission == "index\tprediction\n0\tentailment\n1\tneutral\n2\tcontradiction\n"


def test_shards_workers_and_threads_change_no_byte():
    rows = [row | {"premise": f"{i} {row['premise']}"} for i, row in enumerate(mnli_rows(7))]
    outputs = []
    for shard_rows, shards, workers, threads in [(8, 1, 1, 2), (4, 2, 2, 1), (3, 3, 1, 1), (1, 7, 2, 1)]:
        shutil.rmtree("out", ignore_errors=True)
        options = ["--workers", workers, "--threads", threads]
        validate(rows, *options, targets=["base", BART], precisions=["fp32", "int8"], shard_rows=shard_rows)
        assert summary()["jobs"]["total"] == 4 * shards
        outputs.append((result_bytes(), summary()["validation"]))
    assert all(output == outputs[0] for output in outputs)


def test_an_idle_worker_takes_over_a_stragglers_shard():
    def config(seed):
        section = {"splits": {"dev": write_jsonl("dev.jsonl", mnli_rows(24, seed))}, "shard_rows": 6}
        return {"experiment": {"base_model": GPT2, "output_dir": "out"}, "mnli_validation": section}

    with Cluster() as cluster:
        slow = cluster.start().worker("slow")
        cluster.finish(cluster.submit(config(1)))
        send(slow.executor(), signal.SIGSTOP)  # Its agent still answers, so its lease never ends.
        run = cluster.submit(config(2))
        until(lambda: any(job["status"] == "running" for job in cluster.ask("status", run)["job_list"]))
        cluster.worker("idle")
        assert cluster.finish(run)["validation"][0]["rows"] == 24
    assert result_bytes() == undisturbed(config(2))


def test_a_rows_logits_do_not_depend_on_its_neighbours():
    row, *others = mnli_rows(5)
    long_row = row | {"premise": row["premise"] * 20}
    company = {"alone": [], "four": others[:3], "five": others, "long": [long_row]}
    splits = {name: write_jsonl(f"{name}.jsonl", [*rows, row]) for name, rows in company.items()}
    validate([], splits=splits, targets=["base", HEAD_ADAPTER, BART, str(MODELS / "distilbert")])
    for target in ["base", "classify", "bart", "distilbert"]:
        assert len({tuple(logits(target, split)[-1]) for split in splits}) == 1


def test_a_stage_is_read_with_its_own_template_and_equals_its_folder():
    training = {"max_steps": 2, "learning_rate": 0.01}
    dataset = {"path": write_jsonl("train.jsonl", mnli_rows(16))}
    stage = {"name": "nli", "task": "mnli", "template": "{hypothesis}? {premise}:", "dataset": dataset}
    validate(mnli_rows(9), stages=[stage | {"training": training}])
    of_stage = logits("nli")
    shutil.copytree("out/adapters/nli", "saved")
    validate(mnli_rows(9), targets=["saved"], template=stage["template"], base=None)
    assert logits("saved") == of_stage
    validate(mnli_rows(9), targets=["saved"])
    assert logits("saved") == of_stage  # the folder remembers the template
    validate(mnli_rows(9), targets=["saved"], template="{premise} {hypothesis}")
    assert logits("saved") != of_stage


def test_a_stage_keeps_the_label_order_of_the_head_that_it_started_from():
    shutil.copytree(HEAD_ADAPTER, "reversed")
    Path("reversed/labels.json").write_text(json.dumps({"id2label": dict(enumerate(LABELS[::-1]))}))
    dataset = {"path": write_jsonl("train.jsonl", mnli_rows(4))}
    still = {"task": "mnli", "dataset": dataset, "training": {"max_steps": 1, "warmup_steps": 1}}
    stages = [still | {"name": "first", "init_adapter": "reversed"}, still | {"name": "second"}]
    validate(mnli_rows(6), stages=stages, targets=["reversed", "first", "second"])
    for name in ["first", "second"]:
        assert logits(name) == [pytest.approx(row, abs=1e-5) for row in logits("reversed")]


def test_targets_are_compared_and_the_last_is_the_headline():
    good, bad = digit_reader("good/model"), digit_reader("bad/model", digits="021")
    rows = [row | {"genre": "even" if i % 3 == 0 else "odd"} for i, row in enumerate(digit_rows(12))]
    done = validate(rows, targets=[good, bad + "/"], template=TEMPLATE, precisions=["fp32", "bf16"])
    result = summary()
    assert [entry["target"] for entry in result["validation"]] == ["good/model"] * 2 + ["bad/model"] * 2
    assert result["validation_accuracy"] == 4 / 12
    assert {name: genre["accuracy"] for name, genre in result["validation"][2]["by_genre"].items()} == {
        "even": 1,
        "odd": 0,
    }

    assert [entry["lost"] for entry in result["comparisons"]] == [0, 8, 8, 0]
    between = result["comparisons"][1]
    assert (between["a"]["target"], between["b"]["target"]) == ("good/model", "bad/model")
    assert between["mcnemar_p"] == pytest.approx(2 / 2**8)
    assert read_jsonl(Path("out", between["flipped"]))[1]["lost"] == [i for i in range(12) if i % 3]
    assert "bad/model is 66.67 points below good/model" in done.stdout and "a real difference" in done.stdout


def test_a_logit_that_is_not_finite_fails_the_run():
    def spoil(tensors):
        tensors["ln_f.bias"][1][0] = float("inf")

    done = validate(mnli_rows(3), base=edited_gpt2("broken", spoil), status=1)
    assert "not finite" in done.stderr
    assert summary()["validation"] == [] and not Path("out/validation").exists()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"scoring": "head"}, "no classification head"),
        ({"targets": [str(MODELS / "bert")]}, "no classification head"),
        ({"targets": [BART], "scoring": "prompt"}, "not a decoder"),
        ({"targets": [str(MODELS / "qwen3")]}, "has no tokenizer"),
        ({"targets": [BART, BART + "/."]}, "twice"),
        ({"targets": ["bsae"]}, "neither base nor a stage"),
        ({"targets": [str(MODELS / "reference/bert/classify")]}, "classify"),
    ],
)
def test_a_target_that_cannot_be_scored_is_refused_before_any_job(section, message):
    refusal = validate(mnli_rows(3), status=2, **section).stderr
    assert "run.yaml:" in refusal and message in refusal
    assert not Path("out/summary.json").exists()


def test_a_head_with_two_labels_is_refused():
    def add_head(tensors):
        tensors["score.weight"] = ([2, 32], tensors["wte.weight"][1][:64])

    names = {"id2label": {0: "no", 1: "yes"}, "architectures": ["GPT2ForSequenceClassification"]}
    refusal = validate(mnli_rows(3), targets=[edited_gpt2("two", add_head, **names)], status=2).stderr
    assert "its head has 2 labels" in refusal


def test_a_column_of_mnli_that_nothing_uses_is_named_once():
    rows = [{**row, "genre": "travel", "weight": 2} for row in mnli_rows(3)]
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "mnli_validation": {"splits": {"dev": write_jsonl("dev.jsonl", rows)}},
    }
    assert drover("run", write_config(config), "--threads", 1).stderr.count("not used: 'weight'\n") == 1
    assert [warning for warning in summary()["warnings"] if warning.endswith("not used: 'weight'")]
