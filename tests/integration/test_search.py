"""`search`: random trials and successive halving."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from cluster import command_config
from support import (
    GPT2,
    MODELS,
    drover,
    mnli_rows,
    qa_rows,
    read_jsonl,
    result_bytes,
    summary,
    until,
    write_config,
    write_jsonl,
)

RATE = "progressive_stages.0.training.learning_rate"
RANK = "progressive_stages.0.adapter_config.r"


def config(steps=27, later=False, **search):
    rows = write_jsonl("qa.jsonl", qa_rows(16))
    stages = [
        {
            "name": "tune",
            "dataset": rows,
            "eval_dataset": {"path": rows, "samples": 0},
            "adapter_config": {"lora_dropout": 0.1},
            "training": {"max_steps": steps, "batch_size": 2, "warmup_steps": 0},
        }
    ]
    made = {"experiment": {"base_model": GPT2, "output_dir": "out"}, "progressive_stages": stages}
    if later:
        nli = write_jsonl("nli.jsonl", mnli_rows(6))
        stages.append({"name": "judge", "task": "mnli", "dataset": nli, "training": {"max_steps": 2}})
        made["mnli_validation"] = {"splits": {"dev": nli}, "targets": ["judge"]}
    space = {RATE: {"log_uniform": [1e-5, 1e-2]}, RANK: [2, 4]}
    search = {"trials": 9, "space": space, "halving": {}, **search}
    return {**made, "search": {key: value for key, value in search.items() if value is not None}}


def run(made, *args, **options):
    return drover("run", write_config(made), "--threads", 1, *args, **options)


def outcome(folder="out"):
    return [(v["variant"], v["stopped_at_step"], v["rungs"]) for v in summary(folder)["variants"]]


def losses(folder):
    return [(line["stage"], line["step"], line["loss"]) for line in read_jsonl(f"{folder}/metrics.jsonl")]


def test_halving_27_trials_keeps_the_best_third_and_the_winner_is_a_plain_run():
    done = run(config(trials=27, steps=54, later=True), "--workers", 2)
    top = summary()
    variants = top["variants"]
    assert [v["stopped_at_step"] for v in variants] == [None] + [18] * 2 + [6] * 6 + [2] * 18
    assert [v["rank"] for v in variants] == list(range(1, 28))
    for rung, kept in enumerate([9, 3, 1]):
        reached = [v["rungs"][rung]["eval_loss"] for v in variants if len(v["rungs"]) > rung]
        assert max(reached[:kept]) < min(reached[kept:])
    spent = top["search"]["halving"]
    assert (spent["steps"], spent["full_steps"]) == (162, 27 * 54)
    log = Path("out/timeline.json").read_text()
    assert log.count("to rung") == 27 + 9 + 3

    mattered, other = top["search"]["importance"]
    assert mattered["key"] == RATE and mattered["share"] > 0.8 and mattered["best_from"] > 1e-3
    assert other["p"] > 0.05
    assert f"{RATE} mattered" in done.stdout and "stopped at step" in done.stdout

    loser = f"out/{variants[3]['variant']}"
    assert [step for _, step, _ in losses(loser)] == [1, 2, 3, 4, 5, 6]
    assert not Path(loser, "adapters").exists() and summary(loser)["stopped_at_step"] == 6

    winner = f"out/{variants[0]['variant']}"
    assert "search" not in yaml.safe_load(Path("out/best.yaml").read_text())
    drover("run", "out/best.yaml", "--threads", 1, "--set", "experiment.output_dir=plain", "--state", "fresh")
    assert not summary("plain")["stages"][0]["cached"]
    assert result_bytes("plain") == result_bytes(winner)
    assert losses("plain") == losses(winner)


def test_a_rung_goes_on_from_the_checkpoint_and_survives_a_killed_coordinator(cluster):
    made = config(steps=90)
    run(made, "--set", "experiment.output_dir=calm")
    cluster.start()
    number = cluster.submit(made)
    worker = cluster.worker("w")
    for round_count in (1, 2):
        until(lambda n=round_count: cluster.log(number).count("the next round") >= n, "a rung")
        cluster.coordinator.end()
        cluster.start()
    cluster.finish(number)
    assert outcome() == outcome("calm")
    winner = outcome()[0][0]
    assert result_bytes(f"out/{winner}") == result_bytes(f"calm/{winner}")
    assert cluster.log(number).count("the next round") == 2
    assert "resuming after step 10" in cluster.log(number) + worker.log()

    again = cluster.finish(cluster.submit(made))
    assert again["jobs"]["cached"] == again["jobs"]["total"] and outcome() == outcome("calm")


def test_a_grid_is_halved_and_a_variant_that_diverges_loses():
    made = config(trials=None, space=None, halving={"factor": 2, "rungs": 1}, steps=8)
    made["grid"] = {RATE: [1e38, 1e-5, 1e-2, 1e-3]}
    run(made)
    assert [v["grid"][RATE] for v in summary()["variants"]] == [1e-2, 1e-3, 1e-5, 1e38]
    first, second, third, last = summary()["variants"]
    assert (
        first["stopped_at_step"] is second["stopped_at_step"] is None
        and second["eval_loss"] > first["eval_loss"]
    )
    assert third["stopped_at_step"] == 4 and last["rungs"][0]["eval_loss"] is None


def test_the_last_stage_that_differs_is_halved_and_those_before_it_run_once():
    made = config(later=True, steps=2, trials=3, space={RATE.replace(".0.", ".judge."): [1e-2, 1e-3, 1e-4]})
    made["progressive_stages"][1].update(eval_dataset="nli.jsonl", training={"max_steps": 6})
    run(made)
    assert summary()["search"]["halving"]["stage"] == "judge"
    assert Path("out/timeline.json").read_text().count("train tune") == 1
    assert all(Path("out", name, "adapters/tune").is_dir() for name, *_ in outcome())


@pytest.mark.parametrize(
    "kind", [{"task": "dpo"}, {"finetuning_type": "full"}, {"training": {"data_parallel": 2}}]
)
def test_other_kinds_of_stage_are_halved_to_the_bytes_of_a_plain_run(kind):
    made = config(trials=3, space={RATE: {"log_uniform": [1e-4, 1e-2]}})
    training = {"max_steps": 6, "batch_size": 2, "micro_batch_size": 1, **kind.get("training", {})}
    rows = qa_rows(12)
    if "task" in kind:
        rows = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " mat"} for row in rows]
    dataset = {"path": write_jsonl("rows.jsonl", rows), "holdout": 0.25}
    made["progressive_stages"] = [{"name": "tune", "dataset": dataset, **kind, "training": training}]
    run(made, "--workers", 2)
    assert [stopped for _, stopped, _ in outcome()] == [None, 2, 2]
    drover("run", "out/best.yaml", "--threads", 1, "--set", "experiment.output_dir=plain", "--state", "fresh")
    winner, plain = (
        [path.read_bytes() for path in Path(folder).glob("*/tune/*.safetensors")]
        for folder in (f"out/{outcome()[0][0]}", "plain")
    )
    assert winner == plain != []


def test_a_halved_dpo_stage_may_have_stages_after_it():
    made = config(later=True, trials=3, space={RATE: {"log_uniform": [1e-4, 1e-2]}})
    pairs = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": " mat"} for row in qa_rows(8)]
    dataset = {"path": write_jsonl("pairs.jsonl", pairs), "holdout": 0.25}
    training = {"max_steps": 6, "batch_size": 2}
    made["progressive_stages"][0] = {"name": "tune", "task": "dpo", "dataset": dataset, "training": training}
    run(made)
    assert [stopped for _, stopped, _ in outcome()] == [None, 2, 2]
    assert Path("out", outcome()[0][0], "adapters/judge").is_dir()


def drawn(made, *args):
    lines = run(made, "--dry-run", *args).stdout.splitlines()
    return [line.split(None, 1)[1] for line in lines if line.startswith("  trial-")]


def test_draws_depend_on_the_seed_the_key_and_the_number_alone():
    space = {RATE: {"uniform": [0.001, 0.002]}, RANK: {"int_uniform": [1, 3]}}
    many = drawn(config(trials=60, space=space))
    rates, ranks = zip(*(yaml.safe_load("{" + line + "}").values() for line in many), strict=True)
    assert all(0.001 <= rate <= 0.002 for rate in rates) and len(set(rates)) > 55 and set(ranks) == {1, 2, 3}
    assert drawn(config(trials=5, space=space)) == many[:5]
    assert drawn(config(trials=5, space=space), "--set", f"search.space.{RANK}=null") == [
        line.split(",")[0] for line in many[:5]
    ]
    assert drawn(config(trials=5, space=space, seed=1)) != many[:5]


def test_trials_alone_all_finish_and_the_resolved_config_repeats_them_elsewhere():
    write_jsonl("other.jsonl", qa_rows(8, seed=1))
    space = {RATE: {"log_uniform": [1e-4, 1e-2]}, "progressive_stages.0.dataset": ["qa.jsonl", "other.jsonl"]}
    run(config(steps=2, trials=4, space=space, halving=None))
    first = summary()
    assert [v["stopped_at_step"] for v in first["variants"]] == [None] * 4 and first["search"][
        "halving"
    ] is None
    Path("elsewhere").mkdir()
    drover("run", shutil.copy("out/config.resolved.yaml", "elsewhere"), "--threads", 1)
    assert [v["eval_loss"] for v in summary()["variants"]] == [v["eval_loss"] for v in first["variants"]]


@pytest.mark.parametrize(
    ("search", "words"),
    [
        ({"space": None}, "trials and space go together"),
        ({"space": None, "trials": None}, "or else halving and a grid"),
        ({"trials": 1025}, "1024"),
        ({"space": [RATE]}, "space must be a map"),
        ({"space": {RATE: {"normal": [0, 1]}}}, "one of uniform, log_uniform"),
        ({"space": {RATE: {"uniform": [2, 1]}}}, "the lower first"),
        ({"space": {RATE: {"log_uniform": [0, 1]}}}, "above 0"),
        ({"space": {RANK: {"int_uniform": [1, 2.5]}}}, "whole numbers"),
        ({"space": {RANK: {"uniform": [1, 2]}}}, "r must be"),
        ({"space": {"search.trials": [1, 2]}}, "a space cannot vary search.trials"),
        ({"space": {"progressive_stages.0.training.save_steps": [1, 2]}}, "all train alike"),
        (
            {"space": {"progressive_stages.0.training.max_length": [20, 64]}},
            "the same held-out rows and tokens",
        ),
        ({"halving": {"rungs": 3}}, "9 variants have at most 2 rungs"),
        ({"halving": {"stage": "other"}}, "there is no stage 'other'"),
    ],
)
def test_a_bad_search_is_refused_at_its_line(search, words):
    error = run(config(**search), "--dry-run", status=2).stderr
    assert words in error and "run.yaml:" in error


def test_halving_needs_held_out_rows_and_a_space_excludes_a_grid():
    made = config()
    assert "not both" in run({**made, "grid": {"experiment.seed": [1, 2]}}, status=2).stderr
    del made["progressive_stages"][0]["eval_dataset"]
    assert "give that stage an eval_dataset" in run(made, status=2).stderr


def test_what_only_the_winner_would_run_is_checked_at_submission(cluster):
    cluster.start().worker("w")
    made = config() | {
        "precision_sweep": command_config("true")["precision_sweep"] | {"placement": "every_worker"}
    }
    assert "--allow-commands" in cluster.call("submit", write_config(made), status=2).stderr
    assert cluster.ask("status")["runs"] == []


def test_a_released_config_may_keep_its_anchors_under_search():
    stage = json.dumps({"name": "s", "dataset": write_jsonl("qa.jsonl", qa_rows(2))})[:-1]
    Path("run.yaml").write_text(
        f"search: &short {{max_steps: 1}}\nexperiment: {{base_model: {GPT2}}}\n"
        f"progressive_stages: [{stage}, training: *short}}]\n"
    )
    assert "trial" not in drover("run", "run.yaml", "--dry-run").stdout.replace(str(Path.cwd()), "")


def test_a_grid_over_base_models_warns_that_a_loss_depends_on_the_tokenizer():
    made = config(steps=1)
    del made["search"]
    for grid in [{RANK: [2, 4]}, {"experiment.base_model": [GPT2, str(MODELS / "llama")]}]:
        run(made | {"grid": grid})
        warned = any("unless they share a tokenizer" in line for line in summary()["warnings"])
        assert summary()["ranked_by"] == "eval_loss" and warned == (RANK not in grid)
