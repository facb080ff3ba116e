"""An adapter's folder remembers how it was trained, and whatever loads it uses that."""

import json
import shutil
from pathlib import Path

from crafted import TEMPLATE
from support import GPT2, MODELS, drover, mnli_rows, read_jsonl, summary, write_config, write_jsonl
from test_stages import run, stage

ADAPTER = "out/adapters/s"
CHAT = [{"messages": [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": "sat"}]}]
JINJA = (
    "{% for m in messages %}{{ m.role[0] }}{{ mark }}{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}\n\n{% endfor %}"
    "{% if add_generation_prompt %}a{{ mark }}{% endif %}"
)


def generate(*args, source=("--adapter", ADAPTER)):
    return json.loads(drover("generate", *source, "--json", "--max-new-tokens", 8, *args).stdout)


def merged():
    drover("adapter", "merge", ADAPTER, "--output", "merged")
    return ("--model", "merged")


def predict(rows, *source):
    drover(
        "predict", *source, "--input", write_jsonl("in.jsonl", rows), "--output", "p.jsonl", "--threads", 1
    )
    return read_jsonl("p.jsonl")


def test_the_chat_template_and_its_variables_outlast_the_run():
    Path("qa.jinja").write_text(JINJA)
    run(stage("s", CHAT, dataset={"chat_template_kwargs": {"mark": "?"}}), chat_template="qa.jinja")
    Path("qa.jinja").unlink()
    assert Path(ADAPTER, "chat_template.jinja").read_text() == JINJA
    assert json.loads(Path(ADAPTER, "tokenizer_config.json").read_text())["chat_template"] == JINJA
    assert Path(ADAPTER, "tokenizer.json").read_bytes() == Path(GPT2, "tokenizer.json").read_bytes()
    expected = generate("--raw", "--prompt", "u?the dog\na?")
    assert expected != generate("--raw", "--prompt", "the dog")
    assert generate("--chat", "--prompt", "the dog") == generate("--prompt", "the dog") == expected
    assert generate("--prompt", "u?the dog\na?") == expected
    assert generate("--chat", "--prompt", "the dog", source=merged()) == expected
    lines = predict([{"prompt": "the dog"}], "--adapter", ADAPTER, "--max-new-tokens", 8)
    assert lines[0]["reply"] == expected["text"]


def test_a_prompt_template_inside_a_chat_outlasts_the_run():
    Path("qa.jinja").write_text(JINJA)
    dataset = {"prompt": "Q: {q}", "completion": "{a}", "chat": True, "chat_template_kwargs": {"mark": "?"}}
    run(stage("s", [{"q": "the cat", "a": "a dog"}], dataset=dataset), chat_template="qa.jinja")
    expected = generate("--raw", "--prompt", "u?Q: the dog\na?")
    assert generate("--prompt", "the dog") == expected != generate("--raw", "--prompt", "u?the dog\na?")
    lines = predict([{"q": "the dog"}], "--adapter", ADAPTER, "--max-new-tokens", 8)
    assert lines[0]["reply"] == expected["text"]


def test_the_prompt_template_and_the_stop_token_outlast_the_run():
    rows = [{"pet": "cat", "verb": " sat"}, {"pet": "dog", "verb": " is"}]
    dataset = {"prompt": "the {pet}:", "completion": "{verb}", "stop_token": "?"}
    training = {"max_steps": 150, "learning_rate": 0.03}
    lora = {"target_modules": ["c_attn", "c_fc", "lm_head"]}
    run(stage("s", rows, dataset=dataset, adapter_config=lora, training=training))
    stop = json.loads(drover("tokenize", "--model", ADAPTER, input='{"text": "?"}').stdout)["ids"]
    assert json.loads(Path(ADAPTER, "generation_config.json").read_text())["eos_token_id"][:1] == stop
    expected = generate("--prompt", "the cat:")
    assert expected["text"] == " sat" and expected["ids"][-1:] == stop
    assert generate("--prompt", "cat") == generate("--field", "pet=cat") == expected
    assert drover("generate", "--adapter", ADAPTER, "--prompt", "dog").stdout == " is\n"
    source = merged()
    assert generate("--prompt", "cat", source=source) == expected
    assert [line["reply"] for line in predict(rows, *source)] == [" sat", " is"]
    assert (
        "no such field" in drover("generate", *source, "--field", "pet=a", "--field", "x=b", status=2).stderr
    )


def test_validation_uses_the_template_that_an_adapter_was_trained_with():
    dev = write_jsonl("dev.jsonl", mnli_rows(9, seed=1))

    def validate(target, stages, folder):
        experiment = {"base_model": GPT2, "output_dir": folder}
        config = {"experiment": experiment, "mnli_validation": {"splits": {"dev": dev}, "targets": [target]}}
        drover("run", write_config(config | stages), "--threads", 1)
        return read_jsonl(f"{folder}/validation/s/dev.fp32.jsonl")

    inside = validate("s", {"progressive_stages": [stage("s", task="mnli", template=TEMPLATE)]}, "out")
    assert validate(ADAPTER, {}, "later") == inside
    lines = predict(mnli_rows(9, seed=1), "--adapter", ADAPTER)
    assert [line["logits"] for line in lines] == [line["logits"] for line in inside]


def test_a_folder_from_peft_brings_its_own_template():
    theirs = shutil.copytree(MODELS / "reference/gpt2/causal_lm", "theirs")
    source = ("--model", GPT2, "--adapter", theirs)
    expected = generate("--prompt", "uthe dog\na", source=source)
    assert generate("--chat", "--prompt", "the dog", source=source) != expected
    Path(theirs, "tokenizer_config.json").write_text(json.dumps({"chat_template": JINJA}))
    assert generate("--chat", "--prompt", "the dog", source=source) == expected
    preview = run(stage("s", CHAT, init_adapter="theirs"), args=["--dry-run"]).stdout
    assert "\nuthe cat\n" in preview


def test_a_released_folder_has_none_of_these_files_and_loads():
    run(stage("s"))
    expected = generate("--prompt", "the cat")
    for path in Path(ADAPTER).iterdir():
        if not path.name.startswith("adapter_"):
            path.unlink()
    assert generate("--prompt", "the cat") == expected


def test_a_spoilt_file_is_named():
    run(stage("s"))
    for name, text, cause in [
        ("drover_config.json", '{"prompt": 3}', "prompt must be text"),
        ("generation_config.json", '{"eos_token_id": "x"}', "eos_token_id must be"),
    ]:
        Path(ADAPTER, name).write_text(text)
        assert (
            f"{name}: {cause}" in drover("generate", "--adapter", ADAPTER, "--prompt", "a", status=2).stderr
        )


def test_the_revision_of_the_base_is_saved_and_used(monkeypatch):
    old, new = "a" * 40, "b" * 40
    repo = Path("hub/models--org--tiny")
    (repo / "refs").mkdir(parents=True)
    (repo / "refs/main").write_text(old)
    shutil.copytree(GPT2, repo / "snapshots" / old)
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run(stage("s"), model="org/tiny@main")
    config = json.loads(Path(ADAPTER, "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("org/tiny", old)
    assert f'revision="{old}"' in Path(ADAPTER, "README.md").read_text()
    expected = generate("--prompt", "the cat")

    settings = shutil.copytree(GPT2, repo / "snapshots" / new) / "config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"layer_norm_epsilon": 100.0}))
    (repo / "refs/main").write_text(new)
    assert generate("--prompt", "the cat") == expected
    done = drover("generate", "--model", "org/tiny", "--adapter", ADAPTER, "--prompt", "the cat")
    assert f"was trained on revision {old}" in done.stderr
    splits = {"dev": write_jsonl("dev.jsonl", mnli_rows(3))}
    config = {
        "experiment": {"output_dir": "later"},
        "mnli_validation": {"splits": splits, "targets": [ADAPTER]},
    }
    drover("run", write_config(config), "--threads", 1)
    assert f"org/tiny@{old}/config.json" in [source["name"] for source in summary("later")["inputs"]]
