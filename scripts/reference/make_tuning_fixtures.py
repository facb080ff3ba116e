"""Writes tests/fixtures/models/tuning: adapters with embeddings of their own, added tokens, and DPO.

    python scripts/reference/make_tuning_fixtures.py

Needs torch, transformers, peft and trl, and the models that make_model_fixtures.py writes.
"""

import shutil
import warnings
from typing import Any

import peft
import torch
import transformers
import trl_pairs
from make_model_fixtures import (
    ROOT,
    Row,
    add_adapter,
    class_logits,
    label_losses,
    language_results,
    load,
    make_rows,
    token_losses,
    training_results,
)
from safetensors.torch import save_file
from tiny_models import VOCAB_SIZE, Tensors

FOLDER = ROOT / "tuning"
ADDED = [VOCAB_SIZE, VOCAB_SIZE + 1, VOCAB_SIZE + 2]
SOME = [200, 7, 31]
ROWS, WHOLE = "trainable_token_indices", "modules_to_save"

# gpt2 and llama tie their lm_head, and qwen2 does not. A name with "grown" has three more tokens.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "tied_rows": ("gpt2", {ROWS: SOME}),
    "scaled_rows": ("gemma3", {ROWS: SOME}),
    "input_rows": ("qwen2", {ROWS: SOME}),
    "output_rows": ("llama", {ROWS: {"lm_head": SOME}}),
    "different_rows": ("llama", {ROWS: {"embed_tokens": SOME, "lm_head": SOME[:2]}}),
    "whole_output": ("gpt2", {WHOLE: ["lm_head"]}),
    "whole_tied": ("llama", {WHOLE: ["embed_tokens"], "ensure_weight_tying": True}),
    "grown_whole": ("llama", {WHOLE: ["embed_tokens", "lm_head"]}),
    "grown_tied_rows": ("gpt2", {ROWS: [7, *ADDED]}),
    "grown_both_rows": ("qwen2", {ROWS: {"embed_tokens": ADDED, "lm_head": ADDED}}),
    "grown_and_saved": ("llama", {ROWS: ADDED}),
    "grown_classifier": ("bert", {ROWS: [7, *ADDED]}),
}


def marked_rows(family: str, grown: bool) -> list[Row]:
    """The usual rows, with the tokens above at the second place and at the last but one."""
    rows = make_rows(family)
    for index, row in enumerate(rows):
        row.tokens[1] = row.tokens[-2] = (ADDED if grown and index else SOME)[(index + 1) % 3]
    return rows


def steps_of(results: Tensors) -> Tensors:
    return {key: value for key, value in results.items() if ".gradient." not in key}


def adapter_results(name: str, family: str, options: dict[str, Any]) -> Tensors:
    classify, grown = family == "bert", "grown" in name
    base, rows = load(family, classify), marked_rows(family, grown)
    if grown:
        base.resize_token_embeddings(ADDED[-1] + 1)
    if name != "grown_and_saved":  # PEFT saves whole tables if it can see that the base's size has changed
        base.name_or_path = ""
    task = "SEQ_CLS" if classify else "CAUSAL_LM"
    model = add_adapter(base, FOLDER / name, task_type=task, r=2, **options)
    if classify:
        logits = {f"{name}.logits": class_logits(model, rows)}
        return logits | steps_of(training_results(model, rows, name, label_losses, "cosine"))
    logits = {f"{name}.logits": language_results(model, rows, name)[f"{name}.next_logits"]}
    return logits | steps_of(training_results(model, rows, name, token_losses, "linear"))


def full_results(family: str) -> Tensors:
    model = load(family, False)
    model.resize_token_embeddings(ADDED[-1] + 1)
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        table.weight.data[VOCAB_SIZE:] = table.weight.data[:VOCAB_SIZE].mean(0)  # without the slight noise
    return steps_of(
        training_results(model, marked_rows(family, True), f"full_{family}", token_losses, "linear")
    )


def make_pairs(family: str) -> list[trl_pairs.Pair]:
    """A row's reply is chosen over the next row's. In the last pair, the two begin alike."""
    rows = make_rows(family)
    replies = [row.tokens[row.graded_from :] for row in rows]
    rejected = [*replies[1:], replies[-1][:1] + replies[0]]
    return [
        {"prompt_ids": row.tokens[: row.graded_from], "chosen_ids": chosen, "rejected_ids": other}
        for row, chosen, other in zip(rows, replies, rejected, strict=True)
    ]


def dpo_results(family: str, adapter: str) -> Tensors:
    model, reference = load(family, False), None
    if adapter == "full":
        reference = load(family, False)
    else:
        model = peft.PeftModel.from_pretrained(
            model, ROOT / "reference" / family / adapter, is_trainable=True
        )
    trainer = trl_pairs.make_trainer(
        model,
        make_pairs(family),
        reference,
        per_device_train_batch_size=5,
        max_steps=10,
        warmup_steps=2,
        learning_rate=3e-4 if adapter == "full" else 3e-3,
        weight_decay=0.1,
        beta=0.2,
    )
    return {f"dpo_{family}_{adapter}": torch.tensor(trl_pairs.train(trainer))}


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.rmtree(FOLDER, ignore_errors=True)
    results: Tensors = {}
    for name, (family, options) in ADAPTERS.items():
        results |= adapter_results(name, family, options)
    for family in ("gpt2", "qwen2"):
        results |= full_results(family)
    for family, adapter in [
        ("gpt2", "causal_lm"),
        ("llama", "causal_lm"),
        ("mistral", "causal_lm"),
        ("gpt2", "full"),
        ("qwen2", "full"),
    ]:
        results |= dpo_results(family, adapter)
    save_file(results, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()
