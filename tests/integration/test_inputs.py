"""Users' adapters and data that would otherwise be misread without a word."""

import json
import math
import shutil
import struct
from pathlib import Path

import pytest
from support import GPT2, LABELS, MODELS, drover, mnli_rows, qa_rows, summary, write_config, write_jsonl

WARNING = "was made for"


def adapter_for(base, folder="adapter"):
    shutil.copytree(MODELS / "reference/gpt2/rslora", folder)
    path = Path(folder, "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": base}))
    return folder


def dry_run(dataset, status=0, **stage):
    stages = [{"name": "first", "dataset": dataset, **stage}]
    config = write_config({"experiment": {"base_model": GPT2}, "progressive_stages": stages})
    return drover("run", config, "--dry-run", status=status)


def test_every_use_of_an_adapter_warns_of_a_base_with_another_name():
    adapter = adapter_for("microsoft/DialoGPT-small")
    validation = {"splits": {"dev": write_jsonl("dev.jsonl", mnli_rows(3))}, "targets": [adapter]}
    config = write_config({"experiment": {"base_model": GPT2}, "mnli_validation": validation}, "dev.yaml")
    for done in [
        drover("generate", "--model", GPT2, "--adapter", adapter, "--prompt", "a", "--max-new-tokens", 1),
        drover("adapter", "inspect", adapter, "--model", GPT2),
        drover("adapter", "merge", adapter, "--model", GPT2, "--output", "merged"),
        drover("adapter", "diff", adapter, adapter_for("gpt2", "other")),
        drover("run", config, "--dry-run"),
        dry_run(write_jsonl("qa.jsonl", qa_rows(2)), init_adapter=adapter),
    ]:
        assert f"{WARNING} microsoft/DialoGPT-small" in done.stderr, done.args


@pytest.mark.parametrize(
    ("base", "warns"),
    [
        (None, False),
        ("openai-community/GPT2@refs/pr/1", False),
        ("/elsewhere/gpt2/", False),
        ("/cache/models--openai-community--gpt2/snapshots/607a30d", False),
        ("link", False),
        ("someone/gpt2-instruct", True),
        ("/cache/models--gpt2--chat/snapshots/607a30d", True),
    ],
)
def test_other_spellings_of_the_base_draw_no_warning(base, warns):
    Path("link").symlink_to(GPT2)
    assert (WARNING in drover("adapter", "inspect", adapter_for(base), "--model", GPT2).stderr) == warns


def test_an_adapter_finds_a_base_that_its_config_named_by_a_relative_path():
    shutil.copytree(GPT2, "project/tiny")
    stages = [{"name": "first", "dataset": write_jsonl("qa.jsonl", qa_rows(2))}]
    config = {"experiment": {"base_model": "tiny", "output_dir": "out"}, "progressive_stages": stages}
    drover("run", write_config(config, "project/run.yaml"))
    drover("adapter", "merge", "out/adapters/first", "--output", "merged")


def test_inspecting_one_of_an_adapters_files_asks_for_the_folder():
    for path in Path(adapter_for(None)).iterdir():
        assert "name the folder" in drover("adapter", "inspect", path, status=2).stderr


def test_an_error_names_the_folder_whatever_it_is_called():
    path = Path(adapter_for(None), "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"r": 5}))
    assert "adapter: adapter_model.safetensors: " in drover("adapter", "inspect", "adapter", status=2).stderr


def test_an_update_that_is_not_finite_is_not_merged():
    path = Path(adapter_for(GPT2), "adapter_model.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + struct.pack("<f", math.nan))
    assert "not finite" in drover("adapter", "merge", "adapter", "--output", "merged", status=2).stderr
    assert not any(Path("merged").iterdir())


def test_json_by_columns_gives_the_rows_of_json_lines():
    rows = qa_rows(3)
    columns = {name: dict(enumerate(row[name] for row in rows)) for name in rows[0]}
    Path("columns.json").write_text(json.dumps(columns))
    assert dry_run("columns.json").stdout == dry_run(write_jsonl("rows.jsonl", rows)).stdout


def test_an_alpaca_history_gives_earlier_turns():
    path = write_jsonl("rows.jsonl", [{"instruction": "c", "output": "d", "history": [["a", "b"]]}])
    turns = "user\na<|im_end|>\n<|im_start|>assistant\n[[b<|im_end|>]]\n<|im_start|>user\nc"
    assert turns in dry_run({"path": path, "chat": True}).stdout
    assert "rows.jsonl:1: the row has a history" in dry_run(path, status=2).stderr


def test_a_turn_that_should_not_be_learnt_is_not_graded_in_silence():
    def chat(weight):
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": weight}]
        return write_jsonl("rows.jsonl", [{"messages": turns}])

    dry_run(chat(1))
    assert "every reply marked as not to be learnt" in dry_run(chat(0), status=2).stderr
    assert "turn 2 of 'messages': its weight is '0.5'" in dry_run(chat(0.5), status=2).stderr


def test_a_prompts_own_assistant_turns_are_not_graded():
    asked = [
        {"role": role, "content": text} for role, text in [("user", "a"), ("assistant", "b"), ("user", "c")]
    ]
    path = write_jsonl(
        "rows.jsonl", [{"prompt": asked, "completion": [{"role": "assistant", "content": "d"}]}]
    )
    shown = dry_run(path).stdout
    assert "assistant\nb<|im_end|>" in shown and "[[d<|im_end|>]]" in shown


def test_a_system_column_is_not_dropped_in_silence():
    path = write_jsonl("rows.jsonl", [{"system": "Be brief.", "instruction": "a", "output": "b"}])
    assert "Be brief." in dry_run({"path": path, "chat": True}).stdout
    assert "rows.jsonl:1: a system text needs chat: true" in dry_run(path, status=2).stderr


def test_a_later_line_of_plain_text_is_no_header():
    Path("notes.txt").write_text("First line\nSecond line\nText | Context\nThird | line\n")
    assert "F[[irst line" in dry_run("notes.txt").stdout


def test_a_chat_template_belongs_to_its_variant_and_is_an_input():
    Path("own.jinja").write_text("{% for m in messages %}OWN {{ m.content }}<|im_end|>{% endfor %}")
    stages = [{"name": "first", "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(2)), "chat": True}}]
    config = {"experiment": {"base_model": GPT2, "output_dir": "out"}, "progressive_stages": stages}
    path = write_config(config | {"grid": {"experiment.chat_template": ["own.jinja", None]}})
    _, own, models = drover("run", path, "--dry-run").stdout.split("Variant ")
    assert "OWN" in own and "OWN" not in models
    drover("run", path)
    assert any(source["name"].endswith("own.jinja") for source in summary()["inputs"])


def test_an_mnli_stage_refuses_a_target_that_it_never_runs():
    rows = write_jsonl("nli.jsonl", mnli_rows(3))
    done = dry_run(rows, status=2, task="mnli", adapter_config={"target_modules": ["c_attn", "lm_head"]})
    assert "never runs lm_head" in done.stderr


def test_labels_must_be_numbered_from_zero():
    shutil.copytree(MODELS / "reference/gpt2/classify", "adapter")
    Path("adapter/labels.json").write_text(json.dumps({"id2label": dict(enumerate(LABELS, 1))}))
    assert "id2label must name each" in drover("adapter", "inspect", "adapter", status=2).stderr


@pytest.mark.parametrize("scaling", ["yarn", {"rope_type": ["yarn"]}])
def test_a_malformed_rope_setting_is_not_taken_for_none(scaling):
    path = Path(shutil.copytree(MODELS / "llama", "model"), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rope_scaling": scaling}))
    assert "RoPE" in drover("generate", "--model", "model", "--prompt", "a", status=2).stderr


def test_a_template_that_repeats_a_reply_is_refused():
    Path("twice.jinja").write_text("{% for m in messages %}{{ m.content }};{% endfor %}" * 2)
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    command = ["tokenize", "--model", GPT2, "--chat-template", "twice.jinja", "--details"]
    assert "repeats message 2" in drover(*command, input=json.dumps({"messages": turns}), status=2).stderr


def test_a_configs_options_are_refused_for_an_adapter():
    done = drover("adapter", "inspect", adapter_for(GPT2), "--preset", "quick", status=2)
    assert "are for a config" in done.stderr
