"""Times the updates of configs/banking77.yaml beside PEFT's, from one adapter and on the same batches.

"PEFT" trains as its examples do: fp32, each batch padded to its longest row, with the base's dropout. "PEFT
without dropout" does Drover's very work, and its losses must agree. Loading and tokenising are not timed.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from rounds import Contender, Outputs, interleave, model_folder, report, require_close, timed

BATCH, LEARNING_RATE = 32, 2e-3
Row = dict[str, Any]


def sample(path: Path, count: int) -> tuple[list[Row], int]:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    names = sorted({row["category"] for row in rows})
    chosen = random.Random(0).sample(rows, count)
    return [{"text": row["text"], "label": names.index(row["category"])} for row in chosen], len(names)


def load_base(folder: Path, labels: int) -> Any:
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=labels)


def peft_side(folder: Path, adapter: Path, rows: list[Row], labels: int, dropout: bool) -> Contender:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batches = []
    for first in range(0, len(rows), BATCH):
        part = rows[first : first + BATCH]
        batch = tokenizer([row["text"] for row in part], padding=True, return_tensors="pt")
        batches.append({**batch, "labels": torch.tensor([row["label"] for row in part])})

    def once() -> tuple[float, Outputs]:
        model = peft.PeftModel.from_pretrained(load_base(folder, labels), adapter, is_trainable=True)
        model.train(dropout)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(parameters, lr=LEARNING_RATE, weight_decay=0, fused=True)

        def train() -> Outputs:
            losses = []
            for batch in batches:
                loss = model(**batch).loss
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimiser.step()
                optimiser.zero_grad()
                losses.append(loss.item())
            return losses

        return timed(train)()

    return once


def drover_side(args: argparse.Namespace, folder: Path, adapter: Path, rows: list[Row]) -> Contender:
    data, config = adapter.with_name("rows.jsonl"), adapter.with_name("run.yaml")
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    training = {"learning_rate": LEARNING_RATE, "lr_scheduler": "constant", "shuffle": False}
    stage = {"name": "intents", "task": "classify", "init_adapter": str(adapter), "dataset": str(data)}
    stage_config = {**stage, "training": {**training, "batch_size": BATCH, "micro_batch_size": BATCH}}

    def once() -> tuple[float, Outputs]:
        with tempfile.TemporaryDirectory() as out:
            experiment = {"base_model": str(folder), "output_dir": out}
            config.write_text(json.dumps({"experiment": experiment, "progressive_stages": [stage_config]}))
            command = [args.drover, "run", config, "--threads", str(args.threads)]
            subprocess.run(command, check=True, capture_output=True)
            lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
        return sum(line["avg_batch_cost"] for line in lines), [line["loss"] for line in lines]

    return once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="Banking77's train.csv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--drover", type=Path, default=Path(__file__).resolve().parents[2] / "build/drover")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    folder = model_folder(args.model)
    rows, labels = sample(args.train, args.steps * BATCH)
    with tempfile.TemporaryDirectory() as scratch:
        adapter = Path(scratch, "adapter")
        config = peft.LoraConfig(task_type="SEQ_CLS", r=16, lora_alpha=32, target_modules="all-linear")
        peft.get_peft_model(load_base(folder, labels), config).save_pretrained(adapter)
        contenders = {
            "Drover": drover_side(args, folder, adapter, rows),
            "PEFT": peft_side(folder, adapter, rows, labels, dropout=True),
            "PEFT without dropout": peft_side(folder, adapter, rows, labels, dropout=False),
        }
        records = interleave(contenders, args.rounds)
    require_close("Losses", records["Drover"].outputs[0], records["PEFT without dropout"].outputs[0], 1e-2)
    for peer in list(contenders)[1:]:
        report(f"{args.steps} updates of {BATCH} rows on {args.threads} threads", records, "Drover", peer)


if __name__ == "__main__":
    main()
