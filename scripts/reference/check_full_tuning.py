"""Trains a decoder in Drover, and holds the losses and the saved folder against PyTorch's.

    check_full_tuning.py distilbert/distilgpt2 dev_matched.jsonl --text premise
    check_full_tuning.py HuggingFaceTB/SmolLM2-135M dev_matched.jsonl --text premise --add-tokens

Ten updates of full fine-tuning must have PyTorch's losses, from one start and on the same batches. A LoRA
stage follows, and transformers and PEFT must give each folder the loss that Drover gave it on other rows.
With --add-tokens both stages add a marker, whose first values PyTorch is given: the mean row.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

STEPS, BATCH, LEARNING_RATE, WEIGHT_DECAY, TOLERANCE = 10, 2, 5e-5, 0.1, 1e-3
MARKERS = ["<marker>", "<other>"]


def run_drover(args: argparse.Namespace, folder: Path, parts: list[list[str]]) -> None:
    for index, texts in enumerate(parts):
        (folder / f"{index}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    training = {"batch_size": BATCH, "shuffle": False, "weight_decay": WEIGHT_DECAY}
    stages: list[dict[str, Any]] = [
        {"name": "full", "finetuning_type": "full", "training": {**training, "learning_rate": LEARNING_RATE}},
        {"name": "lora", "training": {**training, "learning_rate": 1e-3}},
    ]
    for index, stage in enumerate(stages):
        stage["dataset"] = f"{2 * index}.jsonl"
        stage["eval_dataset"] = {"path": f"{2 * index + 1}.jsonl", "samples": 0}
        stage["add_tokens"] = [MARKERS[index]] if args.add_tokens else []
    config = {"experiment": {"base_model": args.model, "output_dir": "out"}, "progressive_stages": stages}
    (folder / "run.yaml").write_text(json.dumps(config))
    command = [args.drover, "run", "run.yaml", "--threads", str(args.threads)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def mean_loss(model: Any, tokenizer: Any, texts: list[str]) -> torch.Tensor:
    rows = [torch.tensor([[*tokenizer(text).input_ids, tokenizer.eos_token_id]]) for text in texts]
    sums = [model(input_ids=row, labels=row).loss * (row.numel() - 1) for row in rows]
    return torch.stack(sums).sum() / sum(row.numel() - 1 for row in rows)


def load(name: str | Path) -> Any:
    """In eval mode, which turns dropout off."""
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def torch_losses(name: str, tokenizer: Any, texts: list[str]) -> list[float]:
    model = load(name)
    size = model.config.vocab_size
    if len(tokenizer) > size:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        for matrix in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
            matrix.data[size:] = matrix.data[:size].mean(0)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, lr=LEARNING_RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, 0, STEPS)
    losses = []
    for first in range(0, len(texts), BATCH):
        loss = mean_loss(model, tokenizer, texts[first : first + BATCH])
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a hub id, or an absolute path")
    parser.add_argument("file", type=Path, help="JSON Lines")
    parser.add_argument("--text", required=True, help="a column")
    parser.add_argument("--add-tokens", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--drover", type=Path, default=Path(__file__).resolve().parents[2] / "build/drover")
    args = parser.parse_args()
    args.drover = args.drover.resolve()
    torch.set_num_threads(args.threads)
    column = iter(dict.fromkeys(json.loads(line)[args.text] for line in args.file.read_text().splitlines()))
    parts = [
        [next(column) + (MARKERS[index // 2] if args.add_tokens else "") for _ in range(count)]
        for index, count in enumerate([STEPS * BATCH, 4, 3 * BATCH, 4])
    ]
    with tempfile.TemporaryDirectory() as scratch:
        run_drover(args, Path(scratch), parts)
        out = Path(scratch, "out")
        ours = [json.loads(line)["loss"] for line in (out / "metrics.jsonl").read_text().splitlines()][:STEPS]
        scored = [stage["eval_loss"] for stage in json.loads((out / "summary.json").read_text())["stages"]]
        tokenizer = transformers.AutoTokenizer.from_pretrained(out / "models/full")
        theirs = torch_losses(args.model, tokenizer, parts[0])
        errors = {"ten losses": max(abs(a - b) for a, b in zip(ours, theirs, strict=True))}
        with torch.no_grad():
            model = load(out / "models/full")
            errors["transformers"] = abs(mean_loss(model, tokenizer, parts[1]).item() - scored[0])
            tokenizer = transformers.AutoTokenizer.from_pretrained(out / "adapters/lora")
            model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size))
            model = peft.PeftModel.from_pretrained(model, out / "adapters/lora").eval()
            errors["PEFT"] = abs(mean_loss(model, tokenizer, parts[3]).item() - scored[1])
    print(f"losses from {ours[0]:.4f} to {ours[-1]:.4f}")
    for name, error in errors.items():
        print(f"{name}: off by {error:.2g}")
    return int(not all(error <= TOLERANCE for error in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
