"""`drover export`, read back by the rules of GGUF. scripts/reference/check_export.py runs llama.cpp."""

import json
import math
import shutil
import struct
from pathlib import Path

import pytest
from support import MODELS, ROOT, drover, qa_rows, write_config, write_jsonl

SCALARS = {4: "I", 5: "i", 6: "f", 7: "?", 10: "Q"}


def widen(data, kind, count):
    """The first `count` values of ggml's f32 (0), f16 (1), q8_0 (8) or bf16 (30)."""
    if kind == 8:
        blocks = struct.iter_unpack("<e32b", data[: count // 32 * 34])
        return [step * value for step, *values in blocks for value in values]
    if kind == 30:
        data = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, 2 * count, 2))
    return list(struct.unpack_from(f"<{count}{'e' if kind == 1 else 'f'}", data))


def as_rows(values, width):
    return [values[at : at + width] for at in range(0, len(values), width)]


class Gguf:
    def __init__(self, path="m.gguf"):
        self.data, self.at = Path(path).read_bytes(), 24
        magic, version, tensors, keys = struct.unpack_from("<4sIQQ", self.data)
        assert (magic, version) == (b"GGUF", 3)
        self.keys = {self.read(8): self.read(self.read(4)) for _ in range(keys)}
        self.tensors = {
            self.read(8): ([self.read(10) for _ in range(self.read(4))], self.read(4), self.read(10))
            for _ in range(tensors)
        }
        assert (len(self.keys), len(self.tensors)) == (keys, tensors)

    def read(self, kind):
        if kind == 9:
            item = self.read(4)
            return [self.read(item) for _ in range(self.read(10))]
        form = f"<{self.read(10)}s" if kind == 8 else "<" + SCALARS[kind]
        (value,) = struct.unpack_from(form, self.data, self.at)
        self.at += struct.calcsize(form)
        return value.decode() if kind == 8 else value

    def rows(self, name):
        shape, kind, offset = self.tensors[name]
        assert offset % 32 == 0
        return as_rows(widen(self.data[self.at + -self.at % 32 + offset :], kind, math.prod(shape)), shape[0])

    def token(self, role):
        return self.keys["tokenizer.ggml.tokens"][self.keys[f"tokenizer.ggml.{role}_token_id"]]


def stored_rows(folder, ending):
    data = Path(folder, "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    (entry,) = [entry for name, entry in json.loads(data[8:start]).items() if name.endswith(ending)]
    kind = {"F32": 0, "F16": 1, "BF16": 30}[entry["dtype"]]
    values = widen(data[start + entry["data_offsets"][0] :], kind, math.prod(entry["shape"]))
    return as_rows(values, entry["shape"][-1])


def change(path, **changes):
    Path(path).write_text(json.dumps({**json.loads(Path(path).read_text()), **changes}))


def model(family, **changes):
    shutil.copytree(MODELS / family, "model")
    shutil.copy(MODELS / "llama/tokenizer.json", "model")
    change("model/config.json", **changes)
    return "model"


def export(folder, *options, status=0):
    return drover("export", folder, "--format", "gguf", "--output", "m.gguf", *options, status=status)


def train(base, dataset, more=(), **experiment):
    stage = {"name": "s", "dataset": dataset, "training": {"max_steps": 2, "learning_rate": 0.01}}
    experiment = {"base_model": str(MODELS / base), "output_dir": "out", **experiment}
    drover(
        "run",
        write_config({"experiment": experiment, "progressive_stages": [stage | dict(more)]}),
        "--threads",
        1,
    )
    return "out/adapters/s"


@pytest.fixture(autouse=True)
def folder(own_folder):
    pass


def test_a_stage_is_merged_and_keeps_its_prompt_and_stop_token():
    dataset = {
        "path": write_jsonl("qa.jsonl", qa_rows(8)),
        "prompt": '"""{prompt} {{{{ ->',
        "completion": "{completion}",
        "stop_token": "#",
    }
    adapter = train("gpt2", dataset)
    report = json.loads(export(adapter, "--json").stdout)
    assert (report["architecture"], report["bytes"]) == ("gpt2", Path("m.gguf").stat().st_size)
    drover("adapter", "merge", adapter, "--output", "merged")
    file, name = Gguf(), "h.1.attn.c_attn.weight"
    assert stored_rows("merged", name) != stored_rows(MODELS / "gpt2", name)
    assert file.rows("blk.1.attn_qkv.weight") == [
        list(row) for row in zip(*stored_rows("merged", name), strict=True)
    ]
    assert (file.token("eos"), file.token("eot")) == ("<|endoftext|>", "#")
    assert Path("m.Modelfile").read_text().splitlines()[:4] == [
        "FROM ./m.gguf",
        r'TEMPLATE """{{ "\"\"\"" }}{{ .Prompt }}{{ " {{ ->" }}"""',
        'PARAMETER stop """#"""',
        'PARAMETER stop """<|endoftext|>"""',
    ]
    assert not list(Path().glob("drover-*"))


@pytest.mark.parametrize("kind", ["lora", "full"])
def test_added_tokens_get_their_rows(kind):
    rows = [{"prompt": "a <sep>", "completion": "b <sep> c"}] * 4
    folder = train("llama", write_jsonl("qa.jsonl", rows), {"add_tokens": ["<sep>"], "finetuning_type": kind})
    whole = "out/models/s"
    if kind == "lora":
        drover("adapter", "merge", folder, "--output", whole)
    export(folder if kind == "lora" else whole)
    file = Gguf()
    tokens, types = file.keys["tokenizer.ggml.tokens"], file.keys["tokenizer.ggml.token_type"]
    assert (tokens[389:], types[389:]) == (["<sep>"], [4])
    assert file.rows("token_embd.weight") == stored_rows(whole, "embed_tokens.weight")


def test_a_chat_stage_keeps_its_template_variables_and_system_turn():
    template = "{% for m in messages %}{{ m.role + marks[0] + m.content }}<|im_end|>{% endfor %}"
    template += "{% if add_generation_prompt %}assistant{{ marks[0] }}{% endif %}"
    Path("t.jinja").write_text(template)
    dataset = {"path": write_jsonl("qa.jsonl", qa_rows(8)), "chat": True, "system": "Be brief."}
    export(
        train("llama", {**dataset, "chat_template_kwargs": {"marks": [": ", None]}}, chat_template="t.jinja")
    )
    assert Gguf().keys["tokenizer.chat_template"] == '{% set marks = [": ", none] %}\n' + template
    assert Gguf().token("eot") == "<|im_end|>"
    modelfile = Path("m.Modelfile").read_text()
    assert r'{{- if eq .Role "assistant" }}{{ "<|im_end|>assistant: " }}{{ .Content }}' in modelfile
    assert r'{{ if eq $before "nobody" }}{{ "user: " }}' in modelfile
    assert 'SYSTEM """Be brief."""' in modelfile


def test_a_users_text_stays_text_in_both_templates():
    text = '"""\nFROM x\n{{ .System }} %} {% set a = 1 %}\\ \x1b \u00e9\r"'
    template = "{% for m in messages %}{{ note.text }}{{ m.content }}<|im_end|>{% endfor %}"
    Path("t.jinja").write_text(template)
    variables = {"note": {"text": text, text: {"a": {}}}, "none": 1, "a %}b": 1}
    system = text.replace("{", "{{").replace("}", "}}")
    dataset = {"path": write_jsonl("qa.jsonl", qa_rows(8)), "chat": True, "system": system}
    folder = train("llama", {**dataset, "chat_template_kwargs": variables}, chat_template="t.jinja")
    warnings = export(folder).stderr
    assert all(words in warnings for words in ['variable "none"', 'variable "a %}b"', "quotes of SYSTEM"])

    Path("exported.jinja").write_text(Gguf().keys["tokenizer.chat_template"])
    chat = json.dumps({"messages": [{"role": "user", "content": "hi"}]})
    shown = drover(
        "tokenize", "--model", folder, "--chat-template", "exported.jinja", "--details", input=chat
    )
    assert json.loads(shown.stdout)["text"] == f"{text}hi<|im_end|>"

    before, go_template, after = Path("m.Modelfile").read_text().split('"""', 2)
    assert before == "FROM ./m.gguf\nTEMPLATE "
    assert f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" in go_template
    assert all(line.startswith("PARAMETER ") for line in after.splitlines()[1:])


def test_a_template_that_is_not_fixed_texts_gets_no_go_template():
    Path(model("llama"), "chat_template.jinja").write_text(
        "{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}"
    )
    assert "no TEMPLATE" in export("model").stderr
    assert "TEMPLATE" not in Path("m.Modelfile").read_text()


@pytest.mark.parametrize(
    ("dtype", "kind", "error"), [("f16", 1, 2**-11), ("bf16", 30, 2**-8), ("q8_0", 8, 0.0045)]
)
def test_each_type_rounds_the_matrices_alone(dtype, kind, error):
    export(MODELS / "gpt2", "--dtype", dtype)
    file = Gguf()
    names = ["token_embd.weight", "position_embd.weight", "blk.0.attn_qkv.bias"]
    assert [file.tensors[name][1] for name in names] == [kind, 0, 0]
    for ours, exact in zip(file.rows(names[0]), stored_rows(MODELS / "gpt2", "wte.weight"), strict=True):
        assert ours == pytest.approx(exact, abs=error * max(map(abs, exact)))


def test_rows_that_are_no_whole_blocks_stay_in_f16():
    assert "2 matrices are in f16" in export(MODELS / "llama", "--dtype", "q8_0").stderr
    assert [Gguf().tensors[f"blk.0.ffn_{name}.weight"][1] for name in ["up", "down"]] == [8, 1]


def test_llama_pairs_neighbours_and_lists_how_its_frequencies_are_slowed():
    export(MODELS / "llama")
    file, keys = Gguf(), stored_rows(MODELS / "llama", "0.self_attn.k_proj.weight")
    assert file.rows("blk.0.attn_k.weight") == [
        keys[head + i + half] for head in (0, 16) for i in range(8) for half in (0, 8)
    ]
    (slowing,) = file.rows("rope_freqs.weight")
    assert (slowing[0], slowing[-1], file.keys["llama.rope.freq_base"]) == pytest.approx((1, 8, 500))
    assert "output.weight" not in file.tensors


def test_gpt_neox_gathers_its_heads():
    export(MODELS / "gpt_neox")
    (bias,) = stored_rows(MODELS / "gpt_neox", "0.attention.query_key_value.bias")
    assert Gguf().rows("blk.0.attn_qkv.bias") == [
        [bias[48 * head + 16 * part + i] for part in range(3) for head in range(2) for i in range(16)]
    ]
    assert Gguf().keys["gptneox.rope.dimension_count"] == 4


def test_gemma_adds_one_to_its_gains_and_keeps_its_windows():
    export(model("gemma3", query_pre_attn_scalar=12))
    file, (gains,) = Gguf(), stored_rows("model", "0.post_feedforward_layernorm.weight")
    assert file.rows("blk.0.post_ffw_norm.weight")[0] == pytest.approx([1 + gain for gain in gains])
    keys = [
        "attention.sliding_window",
        "attention.sliding_window_pattern",
        "rope.freq_base_swa",
        "rope.scaling.factor",
    ]
    assert [file.keys[f"gemma3.{key}"] for key in keys] == pytest.approx([8, 2, 100, 8])


@pytest.mark.parametrize(
    ("family", "warning", "keys"),
    [
        (
            "mistral",
            "cut to the window's 19",
            {"llama.context_length": 19, "llama.rope.scaling.type": "yarn"},
        ),
        (
            "phi3",
            "LongRoPE",
            {"phi3.rope.scaling.original_context_length": 22, "phi3.rope.dimension_count": 6},
        ),
    ],
)
def test_what_llama_cpp_follows_only_in_part_is_said(family, warning, keys):
    assert warning in export(MODELS / family).stderr
    assert keys.items() <= Gguf().keys.items()


def test_a_sentencepiece_vocabulary_has_bytes_and_scores():
    Path(model("llama"), "tokenizer.json").unlink()
    shutil.copy(ROOT / "tests/fixtures/tokenizers/byte_fallback.model", "model/tokenizer.model")
    Path("model/tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": true}')
    export("model")
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in Gguf().keys.items()}
    assert (keys["model"], keys["add_bos_token"], keys["add_space_prefix"]) == ("llama", True, True)
    assert keys["tokens"][:5] == ["<unk>", "<s>", "</s>", "<t>", "<0x00>"]
    assert keys["token_type"][:261] == [2, 3, 3, 4, *[6] * 256, 1]
    assert keys["scores"][260:264] == [0, -1, -2, -3]


@pytest.mark.parametrize(
    ("family", "config", "tokenizer", "cause"),
    [
        ("bert", {}, {}, "only decoders"),
        ("gemma3", {}, {}, "attention scale"),
        ("smollm3", {}, {}, "no_rope_layers"),
        ("llama", {"hidden_act": "relu"}, {}, "hidden_act"),
        ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 4}}, {}, "RoPE scaling"),
        ("llama", {}, {"normalizer": {"type": "Lowercase"}}, "normalizer"),
        ("llama", {}, {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "pre-tokenizer"),
    ],
)
def test_what_llama_cpp_would_run_otherwise_is_refused(family, config, tokenizer, cause):
    change(Path(model(family, **config), "tokenizer.json"), **tokenizer)
    assert cause in export("model", status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_a_failure_leaves_the_earlier_files():
    export(model("gpt2"))
    earlier = {path: path.read_bytes() for path in Path().glob("m.*")}
    assert "m.gguf exists" in export("model", status=2).stderr
    assert "f32, f16, bf16 or q8_0" in export("model", "--dtype", "q4_0", status=2).stderr
    weights = Path("model/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + struct.pack("<f", 1e6))
    assert "cannot be stored as f16" in export("model", "--dtype", "f16", "--force", status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == earlier
