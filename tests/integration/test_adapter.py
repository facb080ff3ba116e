"""drover adapter inspect, diff and merge."""

import json
import math
import struct
from pathlib import Path

import pytest
from support import GPT2, MODELS, drover, full_config, write_config

REFERENCE = MODELS / "reference/gpt2"
C_ATTN = "transformer.h.0.attn.c_attn"


def as_json(*arguments):
    return json.loads(drover("adapter", *arguments, "--json").stdout)


def matrix(folder, name):
    data = Path(folder, "adapter_model.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    entry = json.loads(data[8 : 8 + size])[f"base_model.model.{name}.weight"]
    rows, cols = entry["shape"]
    values = struct.unpack_from(f"<{rows * cols}f", data, 8 + size + entry["data_offsets"][0])
    return [values[row * cols : (row + 1) * cols] for row in range(rows)]


def update(folder, module, scale):
    a, b = matrix(folder, f"{module}.lora_A"), matrix(folder, f"{module}.lora_B")
    return [
        scale * sum(x * y for x, y in zip(row, col, strict=True)) for row in b for col in zip(*a, strict=True)
    ]


def write_hollow_gpt2(folder):
    """A model with the shapes of the real GPT-2, in a sparse file that holds only zeros."""
    shapes = {"wte.weight": [50257, 768], "wpe.weight": [1024, 768], "ln_f.weight": [768], "ln_f.bias": [768]}
    parts = {"ln_1": [768], "ln_2": [768], "attn.c_attn": [768, 2304], "attn.c_proj": [768, 768]}
    parts |= {"mlp.c_fc": [768, 3072], "mlp.c_proj": [3072, 768]}
    for layer in range(12):
        for name, shape in parts.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


def bare_config(model, **targets):
    stages = [
        {"name": name, "adapter_config": {"r": 8, "target_modules": names}} for name, names in targets.items()
    ]
    return write_config(
        {"experiment": {"base_model": str(model), "output_dir": "out"}, "progressive_stages": stages}
    )


def test_a_bare_config_is_reported_from_the_models_shapes(tmp_path):
    write_hollow_gpt2(tmp_path / "gpt2")
    config = bare_config(
        "gpt2", both=["c_attn", "c_proj"], proj=["c_proj"], out=["attn.c_proj"], qkv=["c_attn"]
    )
    stages = as_json("inspect", config)["stages"]
    sizes = [(len(stage["modules"]), stage["total_parameters"]) for stage in stages]
    assert sizes == [(36, 811008), (24, 516096), (12, 147456), (12, 294912)]
    assert stages[0]["base_parameters"] == 124439808 and stages[0]["adapter"] is None
    first = stages[0]["modules"][0]
    assert (first["a_shape"], first["b_shape"], first["compression_ratio"]) == ([8, 768], [2304, 8], 72)
    assert first["update_norm"] is None
    assert "811,008 parameters in 36 modules" in drover("adapter", "inspect", config).stdout


def test_a_dead_target_names_its_line():
    error = drover("adapter", "inspect", bare_config(GPT2, first=["proj"]), status=2).stderr
    assert "run.yaml:" in error and '"proj" matches no linear layer' in error


def test_a_trained_config_is_reported_from_each_stages_own_adapter():
    config = full_config(steps=2, rows=8)
    del config["precision_sweep"], config["mnli_validation"]
    planned = as_json("inspect", write_config(config))["stages"]
    drover("run", "run.yaml")
    trained = as_json("inspect", "run.yaml")["stages"]
    assert [stage["adapter"] for stage in trained] == ["out/adapters/talk", "out/adapters/judge/own"]
    assert [stage["total_parameters"] for stage in trained] == [
        stage["total_parameters"] for stage in planned
    ]
    assert all(module["update_norm"] > 0 for stage in trained for module in stage["modules"])


def test_a_folder_is_reported_with_its_spectrum():
    result = as_json("inspect", REFERENCE / "rslora", "--model", GPT2)
    assert (result["total_parameters"], result["bytes"], result["base_parameters"]) == (1024, 4096, 54304)
    module = result["modules"][0]
    assert module["name"] == C_ATTN and module["original_parameters"] == 32 * 96
    assert module["update_norm"] == pytest.approx(math.hypot(*update(REFERENCE / "rslora", C_ATTN, 3)))
    assert module["singular_values"] == sorted(module["singular_values"], reverse=True)
    assert 1 < module["effective_rank"] < len(module["singular_values"]) == 4


def test_a_folder_whose_base_is_absent_is_reported_without_it():
    done = drover("adapter", "inspect", REFERENCE / "classify", "--json")
    result = json.loads(done.stdout)
    assert result["base_parameters"] is None and result["head_parameters"] == 96
    assert "--model" in done.stderr
    wrong = drover("adapter", "inspect", REFERENCE / "classify", "--model", MODELS / "llama", status=2)
    assert "another model" in wrong.stderr


def test_diff_compares_updates_of_different_ranks_and_targets():
    a, b = REFERENCE / "rslora", REFERENCE / "causal_lm"
    result = as_json("diff", a, b)
    modules = {module["name"]: module for module in result["modules"]}
    assert modules[C_ATTN]["distance"] == pytest.approx(
        math.dist(update(a, C_ATTN, 3), update(b, C_ATTN, 5 / 3))
    )
    only_b = modules["transformer.h.1.mlp.c_fc"]
    assert only_b["norm_a"] == 0 and only_b["distance"] == only_b["norm_b"] and only_b["cosine"] is None
    assert [layer["name"] for layer in result["layers"]] == ["transformer.h.0", "transformer.h.1"]
    assert result["total"]["distance"] == pytest.approx(
        math.hypot(*(layer["distance"] for layer in result["layers"]))
    )

    same = as_json("diff", a, a)["total"]
    assert same["distance"] == 0 and same["cosine"] == pytest.approx(1)
    assert "transformer.h.1" in drover("adapter", "diff", a, b).stdout


def test_a_merged_folder_replies_as_base_and_adapter_do():
    adapter, prompt = REFERENCE / "causal_lm", ["--chat", "--prompt", "hello", "--top-k", 20, "--json"]
    report = as_json("merge", adapter, "--model", GPT2, "--output", "merged")
    assert 0 < report["rounding"]["fp16"]["relative_error"] < report["rounding"]["bf16"]["relative_error"]
    wanted = drover("generate", "--model", GPT2, "--adapter", adapter, *prompt).stdout
    assert drover("generate", "--model", "merged", *prompt).stdout == wanted

    again = drover("adapter", "merge", adapter, "--model", GPT2, "--output", "merged", status=2)
    assert "not an empty folder" in again.stderr
    half = drover("adapter", "merge", adapter, "--model", GPT2, "--output", "half", "--dtype", "bf16")
    assert "Rounding to bf16 changed" in half.stdout
    assert json.loads(Path("half/config.json").read_text())["dtype"] == "bfloat16"
