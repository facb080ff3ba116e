"""Steps of full fine-tuning beside PyTorch, and of DPO beside TRL, in fp32: time and peak memory.

PyTorch's stock step is Trainer's: padded to a batch's longest row, with dropout, clipping and fused AdamW.
TRL's stock step has its defaults: the reference runs in each step, and activations are recomputed. Tuned, it
scores the reference beforehand, as Drover does, and keeps its activations.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from against_torch import LEARNING_RATE, batches, load_base, mnli_rows, new_adapter, pad_id
from memory import peak_mib
from rounds import Contender, Engine, Outputs, Setting, interleave, model_folder, report, require_close, timed

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts/reference"))
STEPS = 3


def stepper(model: Any, loss_of: Callable[[Any], Any], inputs: list[Any]) -> Callable[[], Outputs]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=LEARNING_RATE, weight_decay=0, fused=True)

    def steps() -> Outputs:
        losses = []
        for batch in inputs:
            loss = loss_of(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        return losses

    return steps


def report_memory(ours: Engine, peer: str, their_peak: float) -> None:
    peak = peak_mib(ours.process.pid)
    print(
        f"  peak memory: {peak:.0f} MiB, {peak / their_peak:.2f} of {peer}'s {their_peak:.0f} MiB", flush=True
    )


def full_step(setting: Setting, name: str) -> None:
    torch.set_num_threads(setting.threads)
    torch.manual_seed(0)
    folder = model_folder(name)
    rows = mnli_rows(setting, folder)[: 8 * STEPS]
    model = load_base(folder, head=True)
    model.save_pretrained(setting.scratch / "start")
    inputs = batches(rows, 8, pad_id(folder))
    for index, batch in enumerate(inputs):
        batch["labels"] = torch.tensor([row["label"] for row in rows[8 * index : 8 * index + 8]])
    steps = stepper(model, lambda batch: model(**batch, use_cache=False).loss, inputs)
    job = {"work": "train", "full": True, "head": True, "batch_size": 8, "learning_rate": LEARNING_RATE}
    ours = Engine(setting, "engine_rounds", **job, model=setting.scratch / "start", rows=rows)
    # The warm-up has no dropout, so that the losses can be compared.
    require_close("losses", ours()[1], steps(), 1e-3)
    model.train()
    records = interleave({"stock": timed(steps), "fp32": ours}, setting.rounds, warm_up=False)
    report(f"{name}, {STEPS} full steps of 8 MNLI rows", records, "fp32", "stock")
    report_memory(ours, "PyTorch", peak_mib(os.getpid()))


def read_pairs(setting: Setting, folder: Path, count: int) -> list[dict[str, list[int]]]:
    """The file's first pairs of at most 256 tokens a row. Without one, a sample order over the next."""
    path = setting.pairs or ROOT / "configs/samples/orders_train.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    if not setting.pairs:
        rows = [
            {"prompt": row["message"], "chosen": row["order"], "rejected": other["order"]}
            for row, other in zip(rows, rows[1:], strict=False)
        ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [
        {"prompt_ids": tokenizer.encode(row["prompt"] + "\n")}
        | {
            f"{key}_ids": [*tokenizer.encode(row[key]), tokenizer.eos_token_id]
            for key in ("chosen", "rejected")
        }
        for row in rows
    ]
    return [
        p for p in pairs if len(p["prompt_ids"]) + max(len(p["chosen_ids"]), len(p["rejected_ids"])) <= 256
    ][:count]


def trl_steps(folder: Path, adapter: Path, pairs: list[Any], stock: bool) -> Callable[[], Outputs]:
    import trl_pairs

    model = peft.PeftModel.from_pretrained(load_base(folder, head=False), adapter, is_trainable=True)
    options = {"gradient_checkpointing": stock, "precompute_ref_log_probs": not stock}
    trainer = trl_pairs.make_trainer(model, pairs, per_device_train_batch_size=4, **options)
    if stock:
        model.gradient_checkpointing_enable(trainer.args.gradient_checkpointing_kwargs)
    model.train()
    return stepper(
        model, lambda batch: trainer.compute_loss(model, batch), list(trainer.get_train_dataloader())
    )


def dpo_step(setting: Setting, name: str) -> None:
    import trl_pairs

    torch.set_num_threads(setting.threads)
    folder = model_folder(name)
    adapter, pairs = new_adapter(setting, folder, head=False), read_pairs(setting, folder, 4 * 2)
    job: dict[str, Any] = {
        "model": folder,
        "adapter": adapter,
        "rows": [trl_pairs.engine_row(pair) for pair in pairs],
    }
    ours = Engine(setting, work="train", batch_size=4, learning_rate=LEARNING_RATE, beta=0.1, **job)
    reference, losses = Engine(setting, work="pairs", **job), ours()[1]
    reference()
    stock = trl_steps(folder, adapter, pairs, stock=True)
    require_close("losses", losses, stock(), 1e-3)
    stock_peak = peak_mib(os.getpid())
    tuned = trl_steps(folder, adapter, pairs, stock=False)
    contenders: dict[str, Contender] = {
        "stock": timed(stock),
        "fp32": ours,
        "fp32 with the reference's pass": lambda: (reference()[0] + ours()[0], []),
        "tuned": timed(tuned),
    }
    records = interleave(contenders, setting.rounds, warm_up=False)
    for mine, peer in [("fp32", "stock"), ("fp32 with the reference's pass", "stock"), ("fp32", "tuned")]:
        report(f"{name}, 2 LoRA steps of DPO on 4 pairs", records, mine, peer)
    report_memory(ours, "stock TRL", stock_peak)
