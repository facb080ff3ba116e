"""Tiny transformers folders with seeded random weights, one for each family that the engine reads.

Each is stored in a different way that real checkpoints are, so that together they cover the loader.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

VOCAB_SIZE = 389  # a prime, so that every kernel meets a partial tile
POSITIONS = 512
END = "<|endoftext|>"

CORPUS = (
    ["The cat sat on the mat.\nQuestion: A dog is in the house. True, False or Neither?\nAnswer: True"] * 8
    + ["A woman is reading.\nQuestion: The man has a red ball. True, False or Neither?\nAnswer: False"] * 8
    + ["Q: What is two and three?\nA: Neither of them is five, and that was not the answer."] * 8
    + ["system user assistant hello world yes no one four"] * 4
    + ["Children were playing with their friends outside while people walked along every street."] * 2
)

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

Tensors = dict[str, torch.Tensor]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def byte_level_tokenizer(special_tokens: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=special_tokens,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    assert tokenizer.get_vocab_size() == VOCAB_SIZE
    assert all(len(tokenizer.encode(word).ids) == 1 for word in (" True", " Neither", " False"))
    return tokenizer


def write_decoder_tokenizer(folder: Path) -> None:
    byte_level_tokenizer([END, "<|im_start|>", "<|im_end|>"]).save(str(folder / "tokenizer.json"), False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": END,
        "eos_token": END,
        "chat_template": CHAT_TEMPLATE,
    }
    write_json(folder / "tokenizer_config.json", settings)


def write_roberta_tokenizer(folder: Path) -> None:
    tokenizer = byte_level_tokenizer(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"), False)
    roles = {"bos": "<s>", "cls": "<s>", "pad": "<pad>", "eos": "</s>", "sep": "</s>", "unk": "<unk>"}
    write_json(folder / "tokenizer_config.json", {f"{role}_token": token for role, token in roles.items()})


def write_bert_tokenizer(folder: Path) -> None:
    roles = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    words = sorted({word for line in CORPUS for word in line.lower().split() if word.isalpha()})
    pieces = dict.fromkeys([*roles.values(), *letters, *(f"##{letter}" for letter in letters), *words])
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.add_special_tokens(list(roles.values()))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.save(str(folder / "tokenizer.json"), False)
    write_json(folder / "tokenizer_config.json", {f"{role}_token": token for role, token in roles.items()})


def random_tensors(class_name: str, config: dict[str, Any], dtype: torch.dtype) -> Tensors:
    """Weights large enough that attention, every bias and every norm change the result."""
    model_class = getattr(transformers, class_name)
    settings = {key: value for key, value in json.loads(json.dumps(config)).items() if key != "model_type"}
    model = model_class(model_class.config_class(**settings))
    generator = torch.Generator().manual_seed(sum(class_name.encode()))
    tensors = {}
    for name, parameter in model.named_parameters():  # a tied matrix is listed once
        noise = torch.randn(parameter.shape, generator=generator)
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        tensors[name] = (1 + 0.1 * noise if is_gain else 0.15 * noise).to(dtype)
    return tensors


def write_model(folder: Path, class_name: str, config: dict[str, Any], tensors: Tensors | None) -> None:
    folder.mkdir(parents=True)
    write_json(folder / "config.json", {"architectures": [class_name], **config})
    if tensors is not None:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCAB_SIZE,
    "n_positions": POSITIONS,
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LLAMA = {
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": POSITIONS,
    "hidden_size": 32,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
BERT = {
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": POSITIONS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def make_gpt2(folder: Path) -> None:
    """As the original: fp32, with no "transformer." before the names."""
    tensors = random_tensors("GPT2LMHeadModel", GPT2, torch.float32)
    bare = {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    write_model(folder, "GPT2LMHeadModel", GPT2, bare)
    write_decoder_tokenizer(folder)


def make_dialogpt(folder: Path) -> None:
    """A pytorch_model.bin in fp16, with attention masks and a second copy of the head."""
    config = {**GPT2, "n_positions": 160, "n_inner": 40, "scale_attn_by_inverse_layer_idx": True}
    tensors = random_tensors("GPT2LMHeadModel", config, torch.float16)
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"].clone()
    tensors["transformer.h.0.attn.bias"] = torch.ones(1, 1, 8, 8, dtype=torch.float16).tril()
    write_model(folder, "GPT2LMHeadModel", config, None)
    torch.save(tensors, folder / "pytorch_model.bin")


def make_llama(folder: Path) -> None:
    """A transformers 4 config with Llama 3.2's RoPE scaling; tied, in bf16."""
    scaling = {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    config = {
        **LLAMA,
        "model_type": "llama",
        "head_dim": 16,
        "rope_theta": 500.0,
        "rope_scaling": scaling,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
    }
    write_model(
        folder, "LlamaForCausalLM", config, random_tensors("LlamaForCausalLM", config, torch.bfloat16)
    )
    write_json(folder / "generation_config.json", {"eos_token_id": [0, 2]})
    write_decoder_tokenizer(folder)


def make_qwen2(folder: Path) -> None:
    """A transformers 5 config; untied, in two shards."""
    config = {
        **LLAMA,
        "model_type": "qwen2",
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
        "sliding_window": 16,
        "use_sliding_window": False,
        "dtype": "bfloat16",
    }
    tensors = random_tensors("Qwen2ForCausalLM", config, torch.bfloat16)
    write_model(folder, "Qwen2ForCausalLM", config, None)
    files = {name: f"model-0000{1 + ('layers.1' in name)}-of-00002.safetensors" for name in tensors}
    for file in set(files.values()):
        shard = {name: tensor for name, tensor in tensors.items() if files[name] == file}
        save_file(shard, folder / file, {"format": "pt"})
    size = sum(tensor.nbytes for tensor in tensors.values())
    write_json(
        folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": files}
    )


def make_qwen3(folder: Path) -> None:
    """Norms on queries and keys, and heads that are wider together than the hidden state."""
    config = {**LLAMA, "model_type": "qwen3", "head_dim": 16, "rope_theta": 1e6, "tie_word_embeddings": True}
    write_model(
        folder, "Qwen3ForCausalLM", config, random_tensors("Qwen3ForCausalLM", config, torch.bfloat16)
    )


def make_bert(folder: Path) -> None:
    """As the original: pre-training heads to skip, and norms that are spelt gamma and beta."""
    config = {**BERT, "model_type": "bert"}
    tensors = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
            "LayerNorm.bias", "LayerNorm.beta"
        ): tensor
        for name, tensor in random_tensors("BertForPreTraining", config, torch.float16).items()
    }
    write_model(folder, "BertForMaskedLM", config, tensors)
    write_bert_tokenizer(folder)


def make_distilbert(folder: Path) -> None:
    """A classifier of its own, with labels in upper case and in another order than ours."""
    config = {
        "model_type": "distilbert",
        "vocab_size": VOCAB_SIZE,
        "max_position_embeddings": POSITIONS,
        "dim": 32,
        "hidden_dim": 48,
        "n_layers": 2,
        "n_heads": 2,
        "id2label": {"0": "NEUTRAL", "1": "CONTRADICTION", "2": "ENTAILMENT"},
    }
    name = "DistilBertForSequenceClassification"
    write_model(folder, name, config, random_tensors(name, config, torch.float16))
    write_bert_tokenizer(folder)


def make_roberta(folder: Path) -> None:
    """A masked-LM head and an integer buffer to skip, and no classifier."""
    config = {
        **BERT,
        "model_type": "roberta",
        "max_position_embeddings": POSITIONS + 2,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
        "pad_token_id": 1,
    }
    tensors = random_tensors("RobertaForMaskedLM", config, torch.float16)
    tensors["roberta.embeddings.position_ids"] = torch.arange(POSITIONS + 2)[None]
    write_model(folder, "RobertaForMaskedLM", config, tensors)
    write_roberta_tokenizer(folder)


def make_bart(folder: Path) -> None:
    """As bart-large-mnli: one shared embedding, and the labels reversed."""
    config: dict[str, Any] = {
        "model_type": "bart",
        "vocab_size": VOCAB_SIZE,
        "max_position_embeddings": POSITIONS,
        "d_model": 32,
        "scale_embedding": True,
        "id2label": {"0": "contradiction", "1": "neutral", "2": "entailment"},
    }
    for side in ("encoder", "decoder"):
        config |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
    name = "BartForSequenceClassification"
    write_model(folder, name, config, random_tensors(name, config, torch.float16))
    write_roberta_tokenizer(folder)


def maker(
    class_name: str, config: dict[str, Any], tokenizer: Callable[[Path], None] | None = None
) -> Callable[[Path], None]:
    """For a family that is stored in no new way."""

    def make(folder: Path) -> None:
        tensors = random_tensors(class_name, config, torch.bfloat16)
        if config["model_type"] == "gpt_neox":
            tensors["embed_out.weight"] = tensors.pop("lm_head.weight")
        if config["model_type"] == "xlm-roberta":
            tensors["roberta.embeddings.word_embeddings.weight"] = tensors.pop("lm_head.decoder.weight")
        write_model(folder, class_name, config, tensors)
        if tokenizer:
            tokenizer(folder)

    return make


# Every window is shorter than the reference's long row. Phi-3's rows and replies lie on both sides of the
# length at which LongRoPE changes its factors, and three replies cross it.
MISTRAL = {
    **LLAMA,
    "model_type": "mistral",
    "sliding_window": 19,
    "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128},
}
SMOLLM3 = {
    **LLAMA,
    "model_type": "smollm3",
    "num_hidden_layers": 3,
    "no_rope_layer_interval": 2,
    "use_sliding_window": True,
    "sliding_window": 7,
    "pad_token_id": 9,
}
PHI3 = {
    **LLAMA,
    "model_type": "phi3",
    "partial_rotary_factor": 0.75,
    "original_max_position_embeddings": 22,
    "rope_scaling": {"type": "longrope", "short_factor": [1.0, 1.1, 1.3], "long_factor": [1.5, 4.0, 9.0]},
    "sliding_window": 100,
    "pad_token_id": 0,
}
GEMMA3 = {
    **LLAMA,
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "query_pre_attn_scalar": 20,
    "sliding_window": 8,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GPT_NEOX = {**BERT, "model_type": "gpt_neox", "rotary_pct": 0.25, "rotary_emb_base": 300, "eos_token_id": 0}
XLM_ROBERTA = {**BERT, "model_type": "xlm-roberta", "max_position_embeddings": 200, "type_vocab_size": 1}
DEBERTA = {
    **BERT,
    "model_type": "deberta-v2",
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 16,
    "max_relative_positions": 100,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "id2label": {"0": "entailment", "1": "neutral", "2": "contradiction"},
}
MODERNBERT = {
    **BERT,
    **{f"{role}_token_id": index for index, role in enumerate(("bos", "pad", "eos"))},
    "model_type": "modernbert",
    "num_hidden_layers": 3,
    "global_attn_every_n_layers": 2,
    "local_attention": 12,
    "local_rope_theta": 100.0,
    "classifier_pooling": "mean",
    "cls_token_id": 0,
    "sep_token_id": 2,
}

MAKERS: dict[str, Callable[[Path], None]] = {
    "gpt2": make_gpt2,
    "dialogpt": make_dialogpt,
    "llama": make_llama,
    "qwen2": make_qwen2,
    "qwen3": make_qwen3,
    "bert": make_bert,
    "distilbert": make_distilbert,
    "roberta": make_roberta,
    "bart": make_bart,
    "mistral": maker("MistralForCausalLM", MISTRAL, write_decoder_tokenizer),
    "smollm3": maker("SmolLM3ForCausalLM", SMOLLM3, write_decoder_tokenizer),
    "phi3": maker("Phi3ForCausalLM", PHI3, write_decoder_tokenizer),
    "gemma3": maker("Gemma3ForCausalLM", GEMMA3, write_decoder_tokenizer),
    "gpt_neox": maker("GPTNeoXForCausalLM", GPT_NEOX, write_decoder_tokenizer),
    "xlm_roberta": maker("XLMRobertaForMaskedLM", XLM_ROBERTA, write_roberta_tokenizer),
    "deberta": maker("DebertaV2ForSequenceClassification", DEBERTA, write_bert_tokenizer),
    "modernbert": maker("ModernBertForMaskedLM", MODERNBERT, write_roberta_tokenizer),
}
