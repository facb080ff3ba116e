"""Input past a stated limit is refused by name, within a cap on memory and CPU time."""

import base64
import gzip
import json
import os
import resource
import shutil
import struct
import zipfile
from pathlib import Path

import pytest
from support import GPT2, ROOT, drover, qa_rows, write_config, write_jsonl

MIB = 1 << 20
MEMORY_CAP, CPU_CAP_S = 768 * MIB, 30


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))


def refusal(*args, **options):
    return drover(*args, status=2, preexec_fn=cap, **options).stderr


def stage_config(dataset, model=GPT2):
    stages = [{"name": "first", "dataset": str(dataset)}]
    return write_config({"experiment": {"base_model": model}, "progressive_stages": stages})


def inflating(start, filler, mib):
    """Gzip members may follow one another, so one compressed MiB serves for all."""
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * mib


def aliases():
    levels = [f"  l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 30)]
    return "\n".join(["presets:", "  l0: &l0 [a]", *levels])


def sweep():
    many, lengths = list(range(1, 1001)), list(range(2, 60))
    return f"precision_sweep: {{threads: {many}, batch_size: {many}, sequence_length: {lengths}}}"


def grid():
    keys = ["experiment.seed", "precision_sweep.repeats", "precision_sweep.warmup"]
    return f"precision_sweep: {{}}\ngrid: {json.dumps(dict.fromkeys(keys, list(range(1, 1001))))}"


def search(trials, more=""):
    space = "{experiment.seed: {int_uniform: [0, 1e9]}}"
    return f"search: {{trials: {trials}, space: {space}}}\nprecision_sweep: {{{more}}}"


def command(**keys):
    return f"command: {json.dumps({'argv': ['true'], **keys})}"


def parameters():
    values = dict.fromkeys("abc", list(range(1000)))
    return f"precision_sweep: {{{command(argv=['true', '{a}{b}{c}'], parameters=values)}}}"


def anchors():
    return "\n".join(f"x-{row}: [{', '.join(f'&a{row}-{i} 1' for i in range(600))}]" for row in "ab")


def task_keys():
    """Just within the limit on values, so the config must load."""
    keys = json.dumps({"task": "t"} | {f"k{i}": 1 for i in range(1000)})
    return f"x-task: &task {keys}\nevaluation: {{tasks: [{', '.join(['*task'] * 90)}]}}"


CONFIGS = {
    "size": (lambda: "# padding\n" * MIB, "larger than the limit"),
    "nesting": (lambda: "presets: " + "[" * 100_000, "more than 32 levels"),
    "aliases": (aliases, "once its aliases are expanded"),
    "grid": (grid, "more than 1024 variants"),
    "sweep": (sweep, "more than 10000 combinations"),
    "entries": (lambda: f"presets: {[0] * 1025}", "more than 1024 entries"),
    "anchors": (anchors, "more than 1024 anchors"),
    "name": (lambda: f"progressive_stages: [{{name: {'a' * 101}}}]", "at most 100 characters"),
    "trials": (lambda: search(1025), "trials must be at most 1024"),
    "variants": (lambda: search(1024, command(env={"A": "a" * 900_000})), "variants are too large together"),
    "mix": (
        lambda: f"progressive_stages: [{{name: a, dataset: {{mix: {['a.jsonl'] * 1001}}}}}]",
        "at most 1,000 parts",
    ),
    "parameters": (parameters, "more than 100000 combinations"),
    "keys of tasks": (task_keys, "no task, group or tag is called 't'"),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_a_config(case):
    make, cause = CONFIGS[case]
    Path("run.yaml").write_text(f"experiment: {{base_model: {GPT2}}}\n{make()}\n")
    message = refusal("run", "run.yaml", "--dry-run")
    assert "run.yaml" in message and cause in message


DATA = {
    "line.jsonl.gz": (lambda: inflating(b'{"text": "', b"a", 4096), "a row is longer than 64 MiB"),
    "open_quote.csv.gz": (lambda: inflating(b'text\n"', b"abc\n", 4096), "a row is longer than 64 MiB"),
    "element.json.gz": (lambda: inflating(b'[{"text": "', b"a", 4096), "a row is longer than 64 MiB"),
    "line.txt.gz": (lambda: inflating(b"a", b"a", 4096), "a row is longer than 64 MiB"),
    "growth.jsonl.gz": (
        lambda: inflating(b'{"text": "a b"}\n', b" " * 1023 + b"\n", 4096),
        "expands over 200 times",
    ),
    "nesting.jsonl": (lambda: b'{"text": ' + b"[" * MIB + b"\n", "more than 64 levels"),
    "values.jsonl": (lambda: b'{"text": [' + b"0," * 20 * MIB + b"0]}\n", "more than 1,000,000 values"),
    "columns.csv": (lambda: b"text" + b",a" * MIB + b"\na\n", "more than 10,000 cells"),
}


@pytest.mark.parametrize("name", DATA)
def test_a_dataset(name):
    make, cause = DATA[name]
    Path(name).write_bytes(make())
    message = refusal("run", stage_config(name), "--dry-run")
    assert name in message and cause in message


def enlarge(path):
    os.truncate(path, 8192 * MIB)


def claim_a_long_header(path):
    path.write_bytes(struct.pack("<Q", 4096 * MIB) + b"{")
    enlarge(path)


def inflate_the_pickle(path):
    path.with_name("model.safetensors").unlink()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("archive/data.pkl", "w") as pickle:
            for _ in range(MEMORY_CAP // MIB):
                pickle.write(b"N" * MIB)


def template(source):
    return lambda path: path.write_text(source)


def safetensors(shapes):
    tensors = {
        str(i): {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]} for i, shape in enumerate(shapes)
    }
    return lambda path: path.write_bytes(struct.pack("<Q", len(text := json.dumps(tensors))) + text.encode())


def enlarge_the_index(path):
    path.with_name("model.safetensors").unlink()
    path.touch()
    enlarge(path)


def lengthen_the_pickle(path):
    path.with_name("model.safetensors").unlink()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", b"X" + struct.pack("<I", 16 * MIB) + b"a" * 16 * MIB + b".")


MODEL_FILES = {
    "tokenizer": ("tokenizer.json", enlarge, "tokenizer.json: is larger than the limit"),
    "settings": ("config.json", enlarge, "config.json: is larger than the limit"),
    "header": ("model.safetensors", claim_a_long_header, "model.safetensors: its header claims more than"),
    "pickle": ("pytorch_model.bin", inflate_the_pickle, "pytorch_model.bin: its pickle has more than"),
    "long pickle": ("pytorch_model.bin", lengthen_the_pickle, "its pickle is longer than"),
    "tensors": (
        "model.safetensors",
        lambda path: safetensors([[0]] * 100_001)(path),
        "more than 100000 tensors",
    ),
    "dimensions": ("model.safetensors", safetensors([[0] * 9]), "more than 8 dimensions"),
    "index": ("model.safetensors.index.json", enlarge_the_index, "index.json: is larger than the limit"),
    "template size": ("chat_template.jinja", template("a" * (MIB + 1)), "chat template: it is longer than"),
    "template nesting": (
        "chat_template.jinja",
        template("{{ " + "(" * 100_000 + "1" + ")" * 100_000 + " }}"),
        "chat template: line 1: it nests more than 100 deep",
    ),
    "template steps": (
        "chat_template.jinja",
        template("{% for m in range(1000) %}" * 5 + "{% endfor %}" * 5),
        "chat template: line 1: it takes more than",
    ),
    "template text": (
        "chat_template.jinja",
        template("{% set a = 'a' %}" + "{% set a = a + a %}" * 60 + "{{ a }}"),
        "chat template: line 1: it needs more than 256 MiB",
    ),
}


@pytest.mark.parametrize("case", MODEL_FILES)
def test_a_models_file(case):
    name, spoil, cause = MODEL_FILES[case]
    shutil.copytree(GPT2, "model")
    spoil(Path("model", name))
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    config = stage_config(write_jsonl("chat.jsonl", [{"messages": turns}]), "model")
    assert cause in refusal("run", config, "--dry-run")


def replacing(pattern, content=""):
    return {"normalizer": {"type": "Replace", "pattern": pattern, "content": content}}


def charsmap(data):
    return {"normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}}


def lengthening_charsmap():
    """A trie in which "a" is a leaf, and stands for 256 bytes."""
    units = [0] * 128
    units[ord("a")] = ord("a") | 1 << 8 | 1 << 10
    return charsmap(struct.pack("<129I", 512, *units) + b"b" * 256 + b"\0")


TOKENIZERS = {
    "id": (lambda: {"model": {"vocab": {"a": 1 << 22}}}, "is not from 0 to 4194303"),
    "merges": (
        lambda: {"model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"] * ((1 << 22) + 1)}},
        "more than 4194304 merges",
    ),
    "added token": (lambda: {"added_tokens": [{"content": "a" * 4097}]}, "longer than 4096 bytes"),
    "regex": (lambda: replacing({"Regex": "a" * 4097}), "longer than 4096 bytes"),
    "unigram": (
        lambda: {"pre_tokenizer": None, "model": {"unk_id": 0, "vocab": [["a" * 256, 0]]}},
        "a token of more than 255 bytes",
    ),
    "charsmap": (lambda: charsmap(bytes(16 * MIB)), "precompiled_charsmap is longer than 16 MiB"),
    "growth by Replace": (lambda: replacing({"String": "a"}, "b" * 256), "more than 32 times as long"),
    "growth by a charsmap": (lengthening_charsmap, "more than 32 times as long"),
}


@pytest.mark.parametrize("case", TOKENIZERS)
def test_a_tokenizer(case):
    make, cause = TOKENIZERS[case]
    Path("tokenizer.json").write_text(
        json.dumps(json.loads(Path(GPT2, "tokenizer.json").read_text()) | make())
    )
    assert cause in refusal("tokenize", "--model", ".", input=json.dumps({"text": "a" * 4 * MIB}))


def field(number, size):
    """The start of a protobuf message's field. Its size is padded to four bytes."""
    return bytes([number << 3 | 2, *(size >> shift & 127 | 128 for shift in (0, 7, 14)), size >> 21])


# What follows a sound model, how many zeros follow that, and the cause.
SENTENCEPIECE = {
    "token": (lambda: field(1, 261) + field(1, 256), 256, "has a token of more than 255 bytes"),
    "tokens": (lambda: b"\n\x03\n\x01a" * (1 << 22), 0, "has more than 4194304 tokens"),
    "charsmap": (lambda: field(3, 250 * MIB + 5) + field(2, 250 * MIB), 250 * MIB, "longer than 16 MiB"),
}


@pytest.mark.parametrize("case", SENTENCEPIECE)
def test_a_sentencepiece_model(case):
    make, zeros, cause = SENTENCEPIECE[case]
    Path("tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    size = Path("spiece.model").write_bytes(
        (ROOT / "tests/fixtures/tokenizers/unigram.model").read_bytes() + make()
    )
    os.truncate("spiece.model", size + zeros)
    message = refusal("tokenize", "--model", ".", input="")
    assert "spiece.model" in message and cause in message


def test_a_line_to_tokenize():
    Path("line").touch()
    enlarge("line")
    with open("line") as line:
        assert "longer than 64 MiB" in refusal("tokenize", "--model", GPT2, stdin=line)
    Path("t.jinja").write_text("a")
    chat = json.dumps({"messages": [{"role": "user", "content": "a"}] * 4097})
    assert "1 to 4096 messages" in refusal(
        "tokenize", "--model", GPT2, "--chat-template", "t.jinja", input=chat
    )


def test_the_caps_leave_room_for_ordinary_input():
    drover("run", stage_config(write_jsonl("qa.jsonl", qa_rows(1000))), "--dry-run", preexec_fn=cap)
