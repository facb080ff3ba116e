"""Configs that were written for Trainer, TRL, PEFT, Axolotl or LLaMA-Factory."""

import json
import re
from pathlib import Path

import pytest
from support import GPT2, ROOT, drover, qa_rows, write_config, write_jsonl


def dry_run(status, top=None, **stage):
    stages = [{"name": "a", "dataset": write_jsonl("qa.jsonl", qa_rows(32)), **stage}]
    config = {"experiment": {"base_model": GPT2}, "progressive_stages": stages, **(top or {})}
    return drover("run", write_config(config), "--dry-run", status=status)


def test_every_unknown_key_is_reported_at_once_with_its_line():
    training = {"optim": "lion", "num_train_epochs": 3, "batch_sise": 2, "zebra": 1, "lora_alpha": 4}
    top = {"cutoff_len": 9, "learning_rate": 1, "batch_size": 1}
    lines = dry_run(2, top, adapter_config={"use_dora": True}, training=training).stderr.splitlines()
    assert "9 unknown keys" in lines.pop()
    text = Path("run.yaml").read_text().splitlines()
    advice = {}
    for line in lines:
        number, key, said = re.search(r"run.yaml:(\d+): unknown key '(\w+)' in [\w ]+; (.*)", line).groups()
        assert key in text[int(number) - 1]
        advice[key] = said
    assert advice == {
        "use_dora": "the adapters are plain LoRA and rsLoRA",
        "optim": "the optimiser is always AdamW",
        "num_train_epochs": "use `training.num_epochs`",
        "batch_sise": "the nearest known key is 'batch_size'",
        "zebra": "drover schema lists the keys",
        "lora_alpha": "it is not one of this section's (or move it under adapter_config)",
        "cutoff_len": "use `training.max_length`",
        "learning_rate": "it is not one of this section's (or move it under training)",
        "batch_size": "it is not one of this section's (or move it under training)",
    }


def test_values_that_ask_for_what_drover_does_pass_and_change_nothing():
    adapter = {"r": 4, "use_dora": False, "loftq_config": {}, "modules_to_save": None, "inference_mode": True}
    training = {
        "max_steps": -1,
        "optim": "adamw_torch",
        "adam_epsilon": "1e-8",
        "packing": "no",
        "label_smoothing_factor": 0.0,
        "report_to": ["none"],
        "lr_scheduler": "constant_with_warmup",
    }
    plain = dry_run(0, adapter_config={"r": 4}, training={"lr_scheduler": "constant"}).stdout
    assert dry_run(0, adapter_config=adapter, training=training).stdout == plain


@pytest.mark.parametrize(
    "key, value",
    [
        ("adam_beta2", 0.95),
        ("packing", True),
        ("report_to", ["none", "wandb"]),
        ("max_steps", -2),
        ("eval_step", 0),  # a slip, though other tools have keys that start so
    ],
)
def test_any_other_value_is_refused(key, value):
    assert key in dry_run(2, training={key: value}).stderr


def test_the_page_is_current_and_names_only_keys_that_exist():
    page = (ROOT / "docs/other-tools.md").read_text()
    assert page == drover("manual", "keys").stdout, "run: drover manual keys > docs/other-tools.md"
    top = json.loads(drover("schema").stdout)["properties"]
    sections = top | top["progressive_stages"]["items"]["properties"]
    named = [pair for pair in re.findall(r"`(\w+)\.(\w+)`", page) if pair[0] in sections]
    assert len(named) > 30
    assert not [(section, key) for section, key in named if key not in sections[section]["properties"]]
