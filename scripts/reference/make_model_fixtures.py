"""Writes tests/fixtures/models: tiny models, PEFT adapters for them, and what PyTorch computes from both.

    python scripts/reference/make_model_fixtures.py [FAMILY...]

Given families, it leaves the others alone but for the results of full fine-tuning.
Needs torch, transformers and peft. The tests that read the result need none of them.
"""

import json
import random
import shutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import save_file
from tiny_models import MAKERS, VOCAB_SIZE, Tensors

ROOT = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "models"
DECODERS = ("gpt2", "dialogpt", "llama", "qwen2", "qwen3", "mistral", "smollm3", "phi3", "gemma3", "gpt_neox")
NEW_TOKENS = 12

# Adapters for the tiny GPT-2, each with options that decide which modules change and by how much.
OPTIONS: dict[str, dict[str, Any]] = {
    "rslora": {"r": 4, "lora_alpha": 6, "use_rslora": True},
    "patterns": {
        "r": 2,
        "target_modules": ["c_attn", "c_proj"],
        "rank_pattern": {"1.mlp.c_proj": 5, "c_proj": 3},
        "alpha_pattern": {r"0\.attn\.c_.*": 3},
    },
    "regex": {"r": 2, "target_modules": r".*\.1\.mlp\.c_(fc|proj)"},
    "layers": {"r": 2, "target_modules": ["c_proj"], "layers_to_transform": [1], "layers_pattern": "h"},
    "exclude": {"r": 2, "target_modules": "all-linear", "exclude_modules": ["mlp.c_proj"]},
    "lm_head": {"r": 2, "target_modules": ["lm_head"]},
    "pickled": {"r": 2},
}


@dataclass
class Row:
    tokens: list[int]
    graded_from: int
    second_start: int
    label: int


def make_rows(family: str) -> list[Row]:
    """Rows of unequal length: three share a prefix, and one is long enough for RoPE's scaling to show."""
    draw = random.Random(7)

    def text(length: int) -> list[int]:
        return [draw.randrange(5, VOCAB_SIZE) for _ in range(length)]

    shared = text(11)
    pairs = [
        (shared, text(6)),
        (text(2), text(2)),
        (shared, text(9)),
        (text(130), text(7)),
        (shared, text(2)),
    ]
    rows = []
    for index, (first, second) in enumerate(pairs):
        if family in ("bert", "distilbert"):
            first, second = [2, *first, 3], [*second, 3]
        elif family not in DECODERS:
            first, second = [0, *first, 2, 2], [*second, 2]
        rows.append(Row(first + second, len(first), len(first) if family == "bert" else 0, index % 3))
    return rows


def load(family: str, classify: bool) -> Any:
    torch.manual_seed(1)  # decides a head that the checkpoint lacks
    if classify:
        auto = transformers.AutoModelForSequenceClassification
        return auto.from_pretrained(ROOT / family, dtype=torch.float32, num_labels=3).eval()
    return transformers.AutoModelForCausalLM.from_pretrained(ROOT / family, dtype=torch.float32).eval()


def add_adapter(base: Any, folder: Path, **options: Any) -> Any:
    """B is random too: with PEFT's zeros, a wrong adapter would give the right logits."""
    model = peft.get_peft_model(base, peft.LoraConfig(**options)).eval()
    generator = torch.Generator().manual_seed(3)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.data = 0.1 * torch.randn(parameter.shape, generator=generator)
            parameter.requires_grad = ".score." not in name  # a decoder's head stays fixed
    model.save_pretrained(folder, safe_serialization=folder.name != "pickled")
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = "tiny"
    for key in ("target_modules", "exclude_modules"):
        if isinstance(config[key], list):
            config[key].sort()
    if "rank_pattern" in options:  # PEFT sorts the keys as it writes, and the first that matches wins
        assert list(config["rank_pattern"]) == list(options["rank_pattern"])
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    return model


def logits_of(model: Any, row: Row) -> torch.Tensor:
    inputs = {"input_ids": torch.tensor([row.tokens])}
    if row.second_start:
        inputs["token_type_ids"] = (torch.arange(len(row.tokens)) >= row.second_start).long()[None]
    logits: torch.Tensor = model(**inputs).logits[0]
    return logits


def token_losses(model: Any, row: Row) -> torch.Tensor:
    logits = logits_of(model, row)[row.graded_from - 1 : -1]
    targets = torch.tensor(row.tokens[row.graded_from :])
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def label_losses(model: Any, row: Row) -> torch.Tensor:
    logits = logits_of(model, row)[None]
    return torch.nn.functional.cross_entropy(logits, torch.tensor([row.label]), reduction="none")


@torch.no_grad()
def language_results(model: Any, rows: list[Row], name: str) -> Tensors:
    replies = []
    for row in rows:
        tokens = list(row.tokens)
        for _ in range(NEW_TOKENS):
            tokens.append(int(logits_of(model, Row(tokens, 0, 0, 0))[-1].argmax()))
        replies.append(tokens[len(row.tokens) :])
    return {
        f"{name}.next_logits": torch.stack([logits_of(model, row)[-1] for row in rows]),
        f"{name}.row_losses": torch.stack([token_losses(model, row).sum() for row in rows]),
        f"{name}.replies": torch.tensor(replies, dtype=torch.float32),
    }


@torch.no_grad()
def class_logits(model: Any, rows: list[Row]) -> torch.Tensor:
    return torch.stack([logits_of(model, row) for row in rows])


def training_results(
    model: Any, rows: list[Row], name: str, losses_of: Callable[[Any, Row], torch.Tensor], schedule: str
) -> Tensors:
    """Every gradient of the first update, then ten updates as transformers' Trainer would make them."""
    trained = {key: value for key, value in model.named_parameters() if value.requires_grad}
    groups = [
        {
            "params": [value for key, value in trained.items() if (value.dim() == 1) == is_vector],
            "weight_decay": decay,
        }
        for is_vector, decay in ((False, 0.1), (True, 0.0))  # biases and norms
    ]
    optimizer = torch.optim.AdamW(groups, lr=3e-3)
    scheduler = transformers.get_scheduler(schedule, optimizer, num_warmup_steps=2, num_training_steps=10)
    results, steps = {}, []
    for step in range(10):
        optimizer.zero_grad()
        loss = torch.cat([losses_of(model, row) for row in rows]).mean()
        loss.backward()
        if step == 0:
            for key, value in trained.items():
                saved = key.removeprefix("base_model.model.").replace(".modules_to_save", "")
                results[f"{name}.gradient.{saved.replace('.default', '')}"] = value.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(list(trained.values()), 1.0)
        steps.append([loss.item(), float(norm), scheduler.get_last_lr()[0]])
        optimizer.step()
        scheduler.step()
    return {**results, f"{name}.steps": torch.tensor(steps)}


def write_reference(family: str) -> None:
    folder = ROOT / "reference" / family
    folder.mkdir(parents=True)
    rows = make_rows(family)
    (folder / "rows.json").write_text(json.dumps([asdict(row) for row in rows]) + "\n")
    results: Tensors = {}
    lora = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"}

    if family in DECODERS:
        results |= language_results(load(family, False), rows, "base")
        model = add_adapter(load(family, False), folder / "causal_lm", task_type="CAUSAL_LM", **lora)
        results |= language_results(model, rows, "causal_lm")
        results |= training_results(model, rows, "causal_lm", token_losses, "linear")
    if family in ("distilbert", "deberta", "bart"):
        results["base.class_logits"] = class_logits(load(family, True), rows)
    if family not in DECODERS or family in ("gpt2", "llama"):
        saved = {"distilbert": ["pre_classifier"], "deberta": ["pooler"]}.get(family)
        model = add_adapter(
            load(family, True), folder / "classify", task_type="SEQ_CLS", modules_to_save=saved, **lora
        )
        results["classify.class_logits"] = class_logits(model, rows)
        if family != "bart":
            results |= training_results(model, rows, "classify", label_losses, "cosine")
    if family == "gpt2":
        for name, options in OPTIONS.items():
            model = add_adapter(load(family, False), folder / name, task_type="CAUSAL_LM", **options)
            results |= language_results(model, rows, name)
            if name in ("lm_head", "layers"):
                results |= training_results(model, rows, name, token_losses, "linear")
    save_file(results, folder / "expected.safetensors")


def write_full_tuning(family: str) -> None:
    """Full fine-tuning: the first gradient of every weight, and ten updates. An encoder gets a head of waves.

    To keep the files small, a gradient [outputs, inputs] is stored as two products with cos(0), cos(1), ...:
    one along its rows, then one along its columns. A vector is a matrix of one row, so it is there whole.
    """
    model = load(family, family not in DECODERS)
    for name, value in model.named_parameters():
        if name.startswith(("classifier.", "pre_classifier.", "pooler.")):
            value.data = 0.1 * torch.arange(value.numel()).double().square().cos().float().view(value.shape)
    losses_of = token_losses if family in DECODERS else label_losses
    results = training_results(
        model, make_rows(family), "full", losses_of, "linear" if family in DECODERS else "cosine"
    )
    stored = {"steps": results.pop("full.steps")}
    for key, value in results.items():
        name = key.removeprefix("full.gradient.")
        gradient = (
            value.T if ".c_" in name and value.dim() == 2 else torch.atleast_2d(value)
        ).double()  # Conv1D
        outputs, inputs = (torch.arange(size).double().cos() for size in gradient.shape)
        name = name.replace("lm_head", "embed_out") if family == "gpt_neox" else name
        stored[name] = torch.cat([gradient @ inputs, outputs @ gradient]).float()
    save_file(stored, ROOT / "reference" / family / "base_gradients.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for family, make in MAKERS.items():
        if family in sys.argv[1:] or len(sys.argv) == 1:
            shutil.rmtree(ROOT / family, ignore_errors=True)
            shutil.rmtree(ROOT / "reference" / family, ignore_errors=True)
            make(ROOT / family)
            write_reference(family)
        if family != "bart":
            write_full_tuning(family)


if __name__ == "__main__":
    main()
