"""Precision sweeps. Times are checked only against each other's arithmetic, never against a clock."""

import csv
import json
import os
import statistics
import sys
from pathlib import Path

import pytest
from crafted import digit_reader, edited_gpt2
from support import (
    GPT2,
    MODELS,
    ROOT,
    drover,
    mnli_rows,
    qa_rows,
    read_jsonl,
    summary,
    write_config,
    write_jsonl,
)

LLAMA, BERT, BART = (str(MODELS / name) for name in ["llama", "bert", "bart"])


def sweep(*options, status=0, seed=42, **section):
    small = {"repeats": 2, "new_tokens": 4, "sequence_length": [16], "precisions": ["fp32", "int8"]}
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out", "seed": seed},
        "precision_sweep": small | section,
    }
    return drover("run", write_config(config), *options, status=status)


def rows(**wanted):
    return [row for row in summary()["sweep"] if wanted.items() <= row.items()]


def test_lists_are_crossed_and_each_row_is_set_against_its_own_fp32():
    done = sweep("--threads", 2, backends=["native", "blas"], threads=[1, 2], batch_size=[1, 3], repeats=3)
    keys = ["workload", "backend", "threads", "batch_size"]
    assert len({(row["precision"], *map(row.get, keys)) for row in rows()}) == len(rows()) == 32
    for row in rows():
        (fp32,) = rows(precision="fp32", **{key: row[key] for key in keys})
        times = row["times_s"]
        assert len(times) == 3
        assert [row["min_s"], row["median_s"], row["max_s"]] == [
            min(times),
            statistics.median(times),
            max(times),
        ]
        assert row["speedup_vs_fp32"] == fp32["median_s"] / row["median_s"]
        tokens = row["batch_size"] * (4 if row["workload"] == "generate" else 15)
        assert row["tokens_per_s"] == pytest.approx(tokens / row["median_s"])
        assert (row["kl_to_fp32"] > 0) == (row["storage"] == "int8") == (row["precision"] == "int8")
        assert ("openblas" in row["kernel_detail"]) == (row["backend"] == "blas")
    assert all(0 < row["first_token_s"] < row["median_s"] for row in rows(workload="generate"))

    with open("out/sweep.csv", newline="") as file:
        assert [float(line["median_s"]) for line in csv.DictReader(file)] == [
            row["median_s"] for row in rows()
        ]
    assert len(summary()["recommendations"]) == 4
    assert all(advice["sentence"] in done.stdout for advice in summary()["recommendations"])


def test_every_precision_says_what_really_ran():
    precisions = ["bf16", "fp16", "int16", "int8", "int4", "pure_bf16", "pure_fp16", "as_stored"]
    sweep(workloads=["perplexity"], models=[GPT2, LLAMA], precisions=precisions)
    ran = [(row["precision"], row["storage"], row["activations"]) for row in rows(model=LLAMA)]
    assert ran == [
        ("bf16", "bf16", "fp32"),
        ("fp16", "fp16", "fp32"),
        ("int16", "int16", "fp32"),
        ("int8", "int8", "fp32"),
        ("int4", "int4", "fp32"),
        ("pure_bf16", "bf16", "bf16"),
        ("pure_fp16", "fp16", "fp16"),
        ("as_stored", "bf16", "bf16"),
    ]
    (stored,) = rows(model=GPT2, precision="as_stored")
    assert (stored["resolved_precision"], stored["kl_to_fp32"], stored["layer_errors"]) == ("fp32", 0, [0, 0])
    assert all(row["speedup_vs_fp32"] > 0 for row in rows())  # fp32 runs, though it is not listed.


def test_a_training_sweep_gives_each_precisions_gradient_error():
    done = sweep(workloads=["lora_step", "perplexity"], precisions=["fp32", "int16", "int8", "int4"])
    fp32, int16, int8, int4 = (row["gradient_error"] for row in rows(workload="lora_step"))
    assert 0 == fp32 < int16 < 1e-3 < int8 < 0.1 < int4 < 1
    assert {row["gradient_error"] for row in rows(workload="perplexity")} == {None}
    assert "gradient error" in done.stdout and f"{100 * int8:.3g}%" in done.stdout


def test_peak_memory_is_each_settings_own():
    def widen(tensors):
        tensors["wte.weight"] = ([389 * 600, 32], tensors["wte.weight"][1] * 600)  # 29 MB in fp32

    model = edited_gpt2("wide", widen, vocab_size=389 * 600)
    sweep(workloads=["classify"], models=[model], precisions=["fp32", "fp16"], sequence_length=[2])
    fp32, fp16 = (row["peak_rss_mb"] for row in rows())
    assert fp16 < fp32 - 8


def test_the_advice_keeps_to_the_quality_bounds():
    sweep(workloads=["perplexity"], quality={"max_kl": 0}, layer_tolerance=0)
    (int8,) = rows(precision="int8")
    assert not int8["within_bounds"] and "KL divergence" in int8["bound_missed"]
    assert int8["first_layer_over_tolerance"] == 0
    assert summary()["recommendations"][0]["precision"] == "fp32"


def test_an_overflow_is_a_finding_and_no_failure():
    def enlarge(tensors):
        tensors["h.1.mlp.c_proj.bias"][1][0] = 1e5  # above fp16's largest value

    sweep(models=[edited_gpt2("large", enlarge)], precisions=["fp32", "fp16", "pure_fp16"])
    for row in rows():
        overflows = row["precision"] == "pure_fp16"
        assert (row["non_finite"] > 0) == (row["kl_to_fp32"] is None) == overflows
    assert [row["first_layer_over_tolerance"] for row in rows(precision="pure_fp16")] == [1, 1]
    assert all(advice["precision"] != "pure_fp16" for advice in summary()["recommendations"])


def test_training_logs_each_window_of_steps():
    dataset = {"path": write_jsonl("qa.jsonl", qa_rows(4))}
    sweep(
        workloads=["lora_step"],
        dataset=dataset,
        sequence_length=[64],
        batch_size=[2],
        train_steps=3,
        log_steps=4,
    )
    windows = read_jsonl("out/sweep_metrics.jsonl")
    fp32 = [window for window in windows if window["precision"] == "fp32"]
    assert [(window["step"], window["total"], window["avg_samples"]) for window in fp32] == [
        (4, 9, 2),
        (8, 9, 2),
        (9, 9, 2),
    ]
    assert all(window["avg_batch_cost"] > window["avg_reader_cost"] and window["ips"] > 0 for window in fp32)
    assert [row["loss"] for row in rows(precision="fp32")] == [fp32[-1]["loss"]]
    assert 0 == rows()[0]["loss_drift"] < rows()[1]["loss_drift"] < 0.02


def test_settings_take_turns():
    sweep(workloads=["lora_step"])
    turns = [(window["step"], window["precision"]) for window in read_jsonl("out/sweep_metrics.jsonl")]
    assert turns == [(step, precision) for step in [1, 2, 3] for precision in ["fp32", "int8"]]


def test_perplexity_reads_a_text_in_windows():
    text = "the cat sat on the mat.\n\n" * 40
    Path("text.txt").write_text(text)
    count = len(
        json.loads(drover("tokenize", "--model", GPT2, input=json.dumps({"text": text})).stdout)["ids"]
    )
    sweep(workloads=["perplexity"], dataset={"path": "text.txt"})
    assert rows()[0]["predictions"] == count - -(-count // 16)  # A window's first token is not predicted.
    printed = sweep(workloads=["perplexity"], dataset={"path": "text.txt"}, max_tokens=33).stdout
    assert rows()[0]["predictions"] == 30 and all(f"{row['perplexity']:.3f}" in printed for row in rows())

    perplexity = rows()[0]["perplexity"]
    Path("text.txt").write_text(text, encoding="utf-16", newline="\r\n")
    sweep(workloads=["perplexity"], dataset={"path": "text.txt"}, max_tokens=33)
    assert rows()[0]["perplexity"] == perplexity

    Path("text.txt").write_bytes(b"some fine text\nand a \0 in more text\n")
    assert "text.txt:2" in sweep(workloads=["perplexity"], dataset={"path": "text.txt"}, status=2).stderr


def test_classify_has_the_accuracy_of_validation():
    path = write_jsonl("dev.jsonl", mnli_rows(40))
    models = [GPT2, BART, digit_reader("reader")]
    section = {"workloads": ["classify"], "models": [*models, BERT], "dataset": {"path": path}}
    config = {
        "experiment": {"output_dir": "out"},
        "precision_sweep": section | {"precisions": ["fp32"], "sequence_length": [512], "repeats": 1},
        "mnli_validation": {"splits": {"dev": path}, "targets": models},
    }
    drover("run", write_config(config))
    assert [row["accuracy"] for row in rows()] == [entry["accuracy"] for entry in summary()["validation"]] + [
        None
    ]


def test_built_in_input_follows_the_seed_and_suits_every_kind_of_model():
    section = {"workloads": ["generate", "lora_step", "classify"], "precisions": ["fp32"]}
    section["models"] = [str(MODELS / "qwen3"), BERT, BART, LLAMA]
    done = sweep(**section)
    assert [row["workload"] for row in rows()] == ["generate"] * 2 + ["lora_step"] * 3 + ["classify"] * 4
    assert f"lora_step is skipped for {BART}" in done.stderr
    losses = [row["loss"] for row in rows(workload="lora_step")]
    section["workloads"] = ["lora_step"]
    sweep(**section)
    assert [row["loss"] for row in rows()] == losses and summary()["jobs"]["cached"] == 0
    sweep(seed=1, **section)
    assert not {row["loss"] for row in rows()} & set(losses)


def test_every_worker_runs_the_sweep_and_the_commands():
    Path("bench.sh").write_text('#!/bin/sh\necho "{\\"got\\": \\"$*\\", \\"on\\": \\"$DROVER_WORKER\\"}"\n')
    os.chmod("bench.sh", 0o755)
    parameters = {"size": [1, 2], "mode": ["a b"]}
    command = {
        "argv": ["./bench.sh", "{size}-{mode}", "{other}"],
        "parameters": parameters,
        "files": ["bench.sh"],
    }
    options = ["--workers", 2, "--threads", 1, "--allow-commands"]
    sweep(*options, workloads=["generate", "command"], placement="every_worker", command=command)
    workers = {row["worker"] for row in rows(workload="generate")}
    assert len(workers) == len(summary()["recommendations"]) == 2
    commands = rows(workload="command")
    assert len(commands) == 4 and {row["worker"] for row in commands} == workers
    for row in commands:
        assert row["parameters"]["mode"] == "a b" and row["precision"] is None
        assert row["metrics"] == {"got": f"{row['parameters']['size']}-a b {{other}}", "on": row["worker"]}
        assert json.loads(Path("out", row["output"]).read_text()) == row["metrics"]


def test_combinations_with_equal_arguments_each_run():
    command = {"argv": ["sh", "-c", 'echo "{\\"pid\\": $$}"'], "parameters": {"trial": [1, 2, 3]}}
    sweep("--allow-commands", workloads=["command"], command=command)
    assert len({row["metrics"]["pid"] for row in rows()}) == 3


def test_a_command_that_fails_fails_the_run_and_a_silent_one_has_no_metrics():
    command = {"argv": [sys.executable, "-c", "exit({code})"], "parameters": {"code": [0, 3]}}
    assert "status 3" in sweep("--allow-commands", workloads=["command"], command=command, status=1).stderr
    assert [(row["parameters"], row["metrics"]) for row in rows()] == [
        ({"code": 0}, None),
        ({"code": 3}, None),
    ]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"sequence_length": [513]}, "takes 2 to 512 tokens"),
        ({"new_tokens": 505}, "do not fit the model's 512 positions"),
        ({"models": [BERT]}, "generate needs a decoder"),
        ({"dataset": {"path": "absent.txt"}}, "absent.txt"),
        ({"workloads": ["command"], "command": {"argv": ["true"], "files": ["absent.py"]}}, "absent.py"),
    ],
)
def test_bad_input_is_refused_before_any_job(section, message):
    refusal = sweep("--allow-commands", status=2, **section).stderr
    assert "run.yaml:" in refusal and message in refusal


def test_the_shipped_sweeps_are_sound():
    options = ["--set", f"experiment.base_model={LLAMA}", "--set", "experiment.output_dir=out"]
    done = drover(
        "run", ROOT / "configs/precision_sweep.yaml", *options, "--set", "precision_sweep.repeats=2"
    )
    assert len(rows()) == 8 and done.stdout.count("as_stored on blas") >= 2
    plan = drover("run", ROOT / "configs/pytorch_sweep.yaml", "--dry-run", "--allow-commands").stdout
    assert "pytorch_sweep.py lora_step --model HuggingFaceTB/SmolLM2-135M-Instruct" in plan
