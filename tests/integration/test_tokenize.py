"""`drover tokenize`, and its templates beside Jinja itself, set up as transformers sets it up."""

import datetime
import functools
import json
import shutil
from pathlib import Path

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from support import ROOT, drover

FIXTURES = ROOT / "tests/fixtures"
CHATS = [
    [{"role": "user", "content": " two  words\n"}],
    [
        {"role": "system", "content": "Be brief. \u00e9\x00 "},
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nBecause."},
        {"role": "user", "content": "And?"},
        {"role": "user", "content": "<result>4"},
        {"role": "assistant", "content": "<think>\nwell\n</think>\n\nSo."},
    ],
]


@pytest.fixture(autouse=True)
def model(own_folder):
    Path("model").mkdir()
    shutil.copy(FIXTURES / "tokenizers/bpe.json", "model/tokenizer.json")


def tokenize(rows, *options):
    done = drover("tokenize", "--model", "model", *options, input="".join(json.dumps(r) + "\n" for r in rows))
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_line_gets_the_reference_ids():
    reference = json.loads((FIXTURES / "tokenizers/cases.json").read_text())
    texts, case = reference["texts"], reference["cases"][0]
    rows = [{"text": text} for text in texts] + [{"text": texts[1], "text_pair": texts[4]}]
    assert tokenize(rows) == [{"ids": ids} for ids in [*case["ids"], case["pair"]]]


def byte_fallback_model():
    for name in "config.json", "model.safetensors":
        shutil.copy(FIXTURES / "models/llama" / name, "model")
    shutil.copy(FIXTURES / "tokenizers/byte_fallback.json", "model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text('{"eos_token": "</s>"}')


def test_a_streamed_reply_waits_for_the_end_of_each_run_of_bytes():
    byte_fallback_model()
    command = ["generate", "--model", "model", "--prompt", "1", "--temperature", 100, "--max-new-tokens", 200]
    whole = json.loads(drover(*command, "--json").stdout)["text"]
    assert whole.count("\ufffd") > 20
    assert drover(*command).stdout.count("\ufffd") == whole.count("\ufffd")


def test_a_file_saved_on_windows_reads_the_same_and_lost_bytes_are_reported():
    done = drover("tokenize", "--model", "model", input='\ufeff{"text": "a"}\r\n\r\n{"text": "a\\u0004"}')
    assert [json.loads(line) for line in done.stdout.splitlines()] == tokenize([{"text": "a"}]) * 2
    assert "no token for 1 byte" in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hello", "not valid JSON"),
        ('{"txt": "a"}', 'expected {"text"'),
        ('{"messages": [{"role": "user"}]}', "message 1 needs"),
        ('{"messages": [{"role": "user", "content": ""}]}', "model has no chat template"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    done = drover("tokenize", "--model", "model", input=f'{{"text": "a"}}\n{line}\n', status=2)
    assert f"<stdin>:2: {cause}" in done.stderr


@pytest.mark.parametrize("name", ["dated", "thinking", "language", "builtins"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_templates_render_as_jinja_does(name, line_end):
    source = (FIXTURES / f"templates/{name}.jinja").read_text().replace("\n", line_end)
    Path("model/chat_template.jinja").write_bytes(source.encode())
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    jinja.globals.update(strftime_now=datetime.date(2025, 3, 9).strftime, tools=None)
    jinja.globals.update(bos_token="<|endoftext|>", eos_token="<|endoftext|>")
    for prompt, variables in [
        (False, {}),
        (
            True,
            {
                "enable_thinking": False,
                "tools": [{"z": 1, "y": [0.5, 2.0, 1e-07, 10**30], "a": ["<\u00e9>"]}],
            },
        ),
    ]:
        options = ["--details", "--date", "2025-03-09", "--variables", json.dumps(variables)]
        rows = tokenize([{"messages": chat} for chat in CHATS], *options, *["--generation-prompt"][:prompt])
        for row, chat in zip(rows, CHATS, strict=True):
            assert row["text"] == jinja.from_string(source).render(
                messages=chat, add_generation_prompt=prompt, **variables
            )
        assert [row["ids"] for row in rows] == [
            row["ids"] for row in tokenize([{"text": row["text"]} for row in rows])
        ]


def test_a_sentencepiece_model_cut_between_two_pieces_is_refused():
    data, end = (ROOT / "tests/fixtures/tokenizers/unigram.model").read_bytes(), 0
    for _ in range(20):
        end += 2 + data[end + 1]  # a piece is a tag, a length and its bytes
    Path("m").mkdir()
    Path("m/tokenizer_config.json").write_text('{"tokenizer_class": "XLMRobertaTokenizer"}')
    Path("m/sentencepiece.bpe.model").write_bytes(data[:end])
    assert "is truncated" in drover("tokenize", "--model", "m", input='{"text": "a"}\n', status=2).stderr
