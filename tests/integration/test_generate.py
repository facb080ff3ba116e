"""drover generate, on the tiny models."""

import json
import shutil

import pytest
from support import GPT2, MODELS, drover

ADAPTER = MODELS / "reference/gpt2/causal_lm"


def reply(*options, prompt="The cat sat"):
    return json.loads(
        drover("generate", "--prompt", prompt, "--max-new-tokens", 24, "--json", *options).stdout
    )


def test_a_reply_is_the_same_on_any_threads_and_back_end():
    first = reply("--model", GPT2, "--threads", 1)
    assert set(first) == {"ids", "text"} and len(first["ids"]) == 24
    assert reply("--model", GPT2, "--threads", 3) == first
    assert reply("--model", GPT2, "--backend", "blas") == first


def test_streamed_text_is_the_whole_reply_and_safe_for_a_terminal():
    options = ["--model", GPT2, "--temperature", 2, "--seed", 5]  # random bytes, control codes among them
    text = reply(*options)["text"]
    printed = drover("generate", "--prompt", "The cat sat", "--max-new-tokens", 24, *options).stdout
    escaped = "".join(c if c >= " " and c != "\x7f" or c in "\n\t" else f"\\x{ord(c):02x}" for c in text)
    assert escaped != text and printed == escaped + "\n"


def test_the_ids_end_with_the_stop_token(tmp_path):
    stop = reply("--model", GPT2)["ids"][0]
    model = shutil.copytree(GPT2, tmp_path / "model")
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [stop]}))
    assert reply("--model", model)["ids"] == [stop]


def test_chat_is_the_prompt_in_the_models_template():
    sampled = ["--model", MODELS / "llama", "--top-k", 50]
    turn = "<|im_start|>{}\n{}<|im_end|>\n".format
    rendered = turn("user", "hello") + "<|im_start|>assistant\n"
    assert reply(*sampled, "--chat", prompt="hello") == reply(*sampled, prompt=rendered)
    assert reply(*sampled, "--chat", prompt="hello") != reply(*sampled, prompt="hello")
    with_system = reply(*sampled, "--system", "yes", prompt="hello")
    assert with_system == reply(*sampled, prompt=turn("system", "yes") + rendered)


def test_an_adapter_changes_the_reply_and_may_name_the_model(tmp_path):
    adapted = reply("--model", GPT2, "--adapter", ADAPTER)
    assert adapted != reply("--model", GPT2)
    shutil.copytree(GPT2, tmp_path / "tiny")  # the name in the adapter's config
    assert reply("--adapter", ADAPTER) == adapted


@pytest.mark.parametrize(
    "options, message",
    [
        (["--prompt", "a"], "--model"),
        (["--model", GPT2, "--prompt", ""], "the prompt has no tokens"),
        (["--model", GPT2, "--prompt", "~" * 600], "600 tokens, and the model takes at most 512"),
        (["--model", GPT2, "--prompt", "a", "--precision", "fp8"], "fp8"),
        (["--model", MODELS / "bert", "--prompt", "a"], "needs a decoder"),
        (["--model", MODELS / "llama", "--adapter", ADAPTER, "--prompt", "a"], "another model"),
        (["--model", ADAPTER, "--prompt", "a"], "adapter"),
    ],
)
def test_bad_input_is_named(options, message):
    assert message in drover("generate", *options, status=2).stderr
