"""Writes a GPT-2 or Llama folder as a GGUF file without a vocabulary, for llama.cpp to be given token ids."""

import json
from pathlib import Path
from typing import Any

import gguf
import safetensors.torch

TYPES = {"fp32": "F32", "fp16": "F16", "bf16": "BF16", "int8": "Q8_0"}


def describe(writer: Any, config: dict[str, Any]) -> int:
    """Returns the number of layers."""
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    if config["model_type"] == "gpt2":
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(4 * config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config.get("layer_norm_epsilon", 1e-5))
        return int(config["n_layer"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return int(config["num_hidden_layers"])


def arrange(name: str, values: Any, config: dict[str, Any]) -> Any:
    """GPT-2 stores matrices transposed. llama.cpp rotates neighbouring channels, and Llama halves."""
    if config["model_type"] == "gpt2" and ".c_" in name and values.ndim == 2:
        return values.T.copy()
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return values.reshape(-1, 2, half, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values


def export(folder: Path, precision: str, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    writer = gguf.GGUFWriter(path, family)
    layers = describe(writer, config)
    writer.add_block_count(layers)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for stored, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        if stored.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        name = names.get_name(stored, try_suffixes=(".weight", ".bias"))
        values = arrange(stored, tensor.float().numpy(), config)
        narrowed = values.ndim == 2 and not name.startswith("position")
        kind = gguf.GGMLQuantizationType[TYPES[precision] if narrowed else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
