"""Input past a stated limit is refused by name, within a cap on memory and CPU time."""

import gzip
import json
import os
import resource
import shutil
import struct
import zipfile
from pathlib import Path

import pytest
from support import GPT2, drover, qa_rows, write_config, write_jsonl

MIB = 1 << 20
MEMORY_CAP, CPU_CAP_S = 768 * MIB, 30


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))


def refusal(*args):
    return drover(*args, status=2, preexec_fn=cap).stderr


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


CONFIGS = {
    "size": (lambda: "# padding\n" * MIB, "larger than the limit"),
    "nesting": (lambda: "presets: " + "[" * 100_000, "more than 32 levels"),
    "aliases": (aliases, "once its aliases are expanded"),
    "grid": (grid, "more than 1024 variants"),
    "sweep": (sweep, "more than 10000 combinations"),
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


MODEL_FILES = {
    "tokenizer": ("tokenizer.json", enlarge, "tokenizer.json: is larger than the limit"),
    "settings": ("config.json", enlarge, "config.json: is larger than the limit"),
    "header": ("model.safetensors", claim_a_long_header, "model.safetensors: its header claims more than"),
    "pickle": ("pytorch_model.bin", inflate_the_pickle, "pytorch_model.bin: its pickle has more than"),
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


def test_the_caps_leave_room_for_ordinary_input():
    drover("run", stage_config(write_jsonl("qa.jsonl", qa_rows(1000))), "--dry-run", preexec_fn=cap)
