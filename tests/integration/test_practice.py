"""Stages with `sampling`: the replies, which of them are kept, and what the stage then trains on."""

import math
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml
from cluster import Cluster
from support import GPT2, MODELS, ROOT, drover, read_jsonl, result_bytes, summary, write_config, write_jsonl
from test_stages import metrics, run, stage

WORDS = ["cat", "dog"]
LORA = {"r": 8, "target_modules": ["c_attn", "c_fc", "lm_head"]}
PROMPTS = [{"prompt": f"{i} is", "completion": f" a {WORDS[i % 2]}"} for i in range(6)]


def coin(**keys):
    """Learns to answer any prompt with either word, so that about half of its replies are right."""
    rows = [{"prompt": row["prompt"], "completion": f" a {word}"} for row in PROMPTS for word in WORDS]
    training = {"max_steps": 60, "batch_size": 12, "learning_rate": 0.02}
    return stage("coin", rows, **{"adapter_config": LORA, "training": training, **keys})


def practice(rows=PROMPTS, sampling=None, **keys):
    usual = {"replies": 6, "temperature": 1, "max_new_tokens": 6, "answer_pattern": r"a (\w+)"}
    return stage("practice", rows, sampling=usual | (sampling or {}), **keys)


def unjudged(rows=PROMPTS, sampling=None, **keys):
    return stage(
        "practice",
        rows,
        sampling={"keep": "all", "replies": 2, "max_new_tokens": 4, **(sampling or {})},
        **keys,
    )


def replies(folder="out"):
    return read_jsonl(f"{folder}/practice/practice.jsonl")


def weights(folder="out"):
    return Path(folder, "adapters/practice/adapter_model.safetensors").read_bytes()


def test_a_stage_trains_on_its_right_replies_as_on_a_file_of_them():
    training = {"num_epochs": 2, "warmup_ratio": 0.25}
    done = run(coin(), practice(sampling={"top_k": 2}, training=training))
    lines, entry = replies(), summary()["stages"][1]
    assert [(line["index"], line["number"]) for line in lines] == [(i, n) for i in range(6) for n in range(6)]
    for line in lines:
        answer = re.search(r"a (\w+)", line["reply"])
        assert line["kept"] == line["correct"] == bool(answer and answer[1] == WORDS[line["index"] % 2])
    kept = [line for line in lines if line["kept"]]
    assert 6 < len(kept) < 30 and not any(line["cut"] for line in kept)
    assert (entry["rows"], entry["sampling"]["kept"], entry["sampling"]["share_kept"]) == (
        len(kept),
        len(kept),
        len(kept) / 36,
    )
    assert (
        entry["steps"] == entry["planned_steps"] == 2 * math.ceil(len(kept) / 4)
        and not entry["stopped_early"]
    )
    assert re.search(rf"practice +coin +6 +36 +{len(kept)} +\d+ +{len(kept)} +", done.stdout)

    rows = [{"prompt": line["prompt"], "completion": line["reply"]} for line in kept]
    run(coin(), stage("practice", rows, training=training), output_dir="plain")
    assert weights() == weights("plain")


@pytest.mark.parametrize("keys", [{}, {"finetuning_type": "full"}], ids=["lora", "full"])
def test_dpo_pairs_right_replies_with_wrong_ones_as_a_file_of_pairs_would(keys):
    run(coin(), practice(task="dpo", sampling={"top_k": 2}, **keys))
    pairs = []
    for index in range(len(PROMPTS)):
        own = [line for line in replies() if line["index"] == index]
        right, wrong = ([line for line in own if line["correct"] == which] for which in (True, False))
        pairs += list(zip(right, wrong, strict=False))
    assert sorted(id_of(line) for pair in pairs for line in pair) == [
        id_of(r) for r in replies() if r["kept"]
    ]
    assert summary()["stages"][1]["rows"] == len(pairs) > 3 and not any(b["cut"] for _, b in pairs)
    assert metrics("practice")[0]["loss"] == pytest.approx(math.log(2))

    rows = [{"prompt": a["prompt"], "chosen": a["reply"], "rejected": b["reply"]} for a, b in pairs]
    run(coin(), stage("practice", rows, task="dpo", **keys), output_dir="plain")
    assert result_bytes() == result_bytes("plain")


def id_of(line):
    return line["index"], line["number"]


def test_draws_depend_on_the_seed_the_row_and_the_replys_number_alone():
    def texts(folder, rows=PROMPTS, args=(), seed=42, **sampling):
        run(unjudged(rows, sampling, training={"max_length": 12}), output_dir=folder, args=args, seed=seed)
        return {id_of(line): line["reply"] for line in replies(folder)}

    two = texts("two")
    assert len(set(two.values())) > 6
    assert texts("shards", args=["--workers", 2, "--threads", 2], shard_rows=1) == two
    assert result_bytes("shards") == result_bytes("two")
    assert two.items() < texts("three", replies=3).items()
    assert texts("other", seed=1) != two
    skipping = texts("skips", rows=[{"prompt": "the cat " * 9, "completion": ""}, *PROMPTS[1:]])
    assert skipping == {key: text for key, text in two.items() if key[0] > 0}
    assert summary("skips")["stages"][0]["sampling"]["skipped"] == 1


def test_keeping_none_fails_clearly_and_the_replies_are_kept_for_the_next_try():
    done = run(practice(), status=1)
    assert "no reply was kept: none of the 36 is right" in done.stderr
    assert len(replies()) == 36 and summary()["stages"][0]["sampling"]["share_kept"] == 0
    run(practice(sampling={"keep": "all"}))
    assert summary()["jobs"]["cached"] == 1 and summary()["stages"][0]["rows"] == 36

    done = run(practice(task="dpo", sampling={"answer_pattern": "()"}), status=1)
    assert "no prompt has both a right and a wrong one" in done.stderr


def test_a_cut_reply_is_trained_on_without_a_stop_token():
    run(coin(), unjudged(PROMPTS[:1], {"replies": 1, "max_new_tokens": 1, "temperature": 0}))
    assert [(line["reply"], line["cut"]) for line in replies()] == [(" a", True)]
    assert metrics("practice")[0]["targets"] == 1
    run(coin(), unjudged(PROMPTS[:1], {"replies": 1, "stop": [" c", " d"], "temperature": 0}))
    assert [(line["reply"], line["cut"]) for line in replies()] == [(" a", False)]
    assert metrics("practice")[0]["targets"] == 2


def test_a_teacher_with_another_tokenizer_writes_for_prompts_alone():
    teacher, rows = MODELS / "llama", [{"prompt": row["prompt"]} for row in PROMPTS]
    run(unjudged(rows, {"from": str(teacher), "replies": 1, "temperature": 0}))
    said = drover("generate", "--model", teacher, "--prompt", "0 is", "--max-new-tokens", 4).stdout
    assert replies()[0]["reply"].strip() == said.strip() != "" and "correct" not in replies()[0]
    assert summary()["stages"][0]["sampling"]["from"] == "llama"


def test_a_teacher_does_not_need_the_stop_token_that_a_mix_gives_the_stage():
    made = unjudged(sampling={"from": str(MODELS / "llama")}, add_tokens=["<end>"])
    made["dataset"] = {"mix": [made["dataset"]], "stop_token": "<end>"}
    assert "no training row" not in run(made).stderr and len(replies()) == 12


def test_a_holdout_that_cannot_be_scored_is_refused_by_name():
    alone = unjudged([{"prompt": row["prompt"]} for row in PROMPTS], dataset={"holdout": 2})
    assert "holdout needs rows with replies" in run(alone, status=2).stderr
    pairs = practice(task="dpo")
    pairs["dataset"] = {"mix": [pairs["dataset"] | {"holdout": 2}]}
    assert "task: dpo is evaluated on pairs" in run(pairs, status=2).stderr


def test_a_chat_of_prompts_alone_ends_its_replies_as_its_template_does():
    model = Path(shutil.copytree(GPT2, "model")).resolve()
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    chat = {"dataset": {"chat": True}, "model": model}
    rows = [{"messages": [{"role": "user", "content": row["prompt"]}]} for row in PROMPTS]
    run(
        coin(dataset=chat["dataset"]),
        unjudged(rows, {"top_k": 1, "replies": 1, "max_new_tokens": 6}),
        model=model,
    )
    kept = [
        {"prompt": row["prompt"], "completion": line["reply"]}
        for row, line in zip(PROMPTS, replies(), strict=True)
    ]
    run(
        coin(dataset=chat["dataset"]),
        stage("practice", kept, dataset=chat["dataset"]),
        model=model,
        output_dir="plain",
    )
    assert weights() == weights("plain")


def test_replay_and_distinct_count_the_rows_that_were_kept():
    first = coin(finetuning_type="full", adapter_config=None)
    held = {"scored": PROMPTS[:2] + [{"prompt": "9 is", "completion": " a cat"}]}
    run(first, practice(sampling={"distinct": True, "top_k": 2}, replay=0.5, **held))
    kept = Counter((line["index"], line["reply"]) for line in replies() if line["kept"])
    entry = summary()["stages"][1]
    assert set(kept.values()) == {1} and len(kept) < entry["sampling"]["correct"]
    assert (entry["rows"], entry["sampling"]["replayed"]) == (2 * len(kept), len(kept))
    assert entry["seen_in_training"] == 2


def test_a_killed_worker_and_helpers_change_no_byte():
    training = {"num_epochs": 40, "micro_batch_size": 2, "save_steps": 5}
    run(coin(), practice(task="dpo", training=training), output_dir="calm")
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "progressive_stages": [
            coin(),
            practice(task="dpo", sampling={"shard_rows": 2}, training=training | {"data_parallel": 2}),
        ],
    }
    with Cluster() as cluster:
        first = cluster.start().worker("a")
        number = cluster.submit(config)
        cluster.hold_at(first, number, "train practice", 10)
        first.end(15)
        cluster.worker("b")
        cluster.worker("c")
        cluster.finish(number)
    assert weights() == weights("calm") and replies() == replies("calm")


def test_halving_pauses_a_practising_stage_by_the_rows_that_it_kept():
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "progressive_stages": [coin(), practice(scored=PROMPTS, training={"num_epochs": 6})],
        "grid": {"progressive_stages.1.training.learning_rate": [1e-6, 1e-5, 1e-2]},
        "search": {"halving": {"factor": 3}},
    }
    drover("run", write_config(config), "--threads", 1)
    best, *others = summary()["variants"]
    whole = summary(f"out/{best['variant']}")["stages"][1]
    assert whole["steps"] == 6 * math.ceil(whole["sampling"]["kept"] / 4)
    assert [variant["stopped_at_step"] for variant in others] == [whole["steps"] // 3] * 2


def test_it_may_follow_a_classifier_and_its_resolved_config_runs_again():
    rows = [{"text": row["prompt"], "label": row["completion"]} for row in PROMPTS]
    run(
        stage("sort", rows, scored=rows, task="classify"),
        unjudged(sampling={"stop": ["\n"], "precision": "int8"}),
    )
    assert summary()["stages"][1]["rows"] == 12
    drover("run", "out/config.resolved.yaml", "--threads", 1)
    assert summary()["jobs"]["cached"] == summary()["jobs"]["total"]


def test_the_shipped_pipeline_is_sound():
    config = yaml.safe_load((ROOT / "configs/arithmetic_pipeline.yaml").read_text())
    choices = {"text": ["cat", "dog"], "label": ["A", "B"]}
    arc = write_jsonl("arc.jsonl", [{"question": "the", "choices": choices, "answerKey": "A"}])
    sets = [f"--set=experiment.base_model={GPT2}", f"--set=evaluation.tasks.2.dataset={arc}"]
    done = drover("run", ROOT / "configs/arithmetic_pipeline.yaml", "--dry-run", *sets)
    for made in config["progressive_stages"]:
        assert f"Evaluation of {made['name']} on arc_easy" in done.stdout
    assert "replayed from stage sums" in done.stdout and "pairs of a right and a wrong one" in done.stdout
    assert "also occur in the training data" not in done.stderr


def test_the_dry_run_gives_the_writer_and_the_most_rows():
    done = run(coin(), practice(task="dpo", training={"max_length": 6}), args=["--dry-run"])
    assert "coin writes 6 replies to each of 6 prompts" in done.stdout and "at most 18" in done.stdout
    assert "would pass max_length (6)" in done.stderr


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"task": "classify"}, "sampling is for task: causal_lm or dpo"),
        ({"task": "dpo", "sampling": {"keep": "all"}}, "cannot keep all"),
        ({"task": "dpo", "sampling": {"replies": 1}}, "at least 2 replies"),
        ({"sampling": {"from": "practice"}}, "there before this stage"),
        ({"sampling": {"from": str(MODELS / "bert")}}, "cannot write replies"),
        ({"sampling": {"answer_pattern": "cat"}}, "practice.jsonl:2: the answer_pattern"),
        ({"sampling": {"answer_pattern": "("}}, "run.yaml:"),
        ({"rows": [{"text": "a cat"}]}, "practice.jsonl:1: sampling needs a prompt"),
        ({"rows": [{"prompt": "a cat"}]}, "with keep: all, prompts are enough"),
        ({"training": {"max_length": 2}}, "no prompt leaves room"),
    ],
)
def test_bad_sampling_is_refused_before_any_job(keys, message):
    assert message in run(practice(**keys), status=2).stderr
