"""Compares the built engine with transformers and PEFT in fp32, on real models or any others.

    cmake --build build --target drover benchmarks
    python scripts/reference/check_models.py openai-community/gpt2 FacebookAI/roberta-base

Prints the largest difference that each check finds, and fails if one is above 1e-3. Needs torch,
transformers and peft. With --fp64 they run in fp64, for a model whose fp32 results there are themselves
further off than that.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.torch import load_file
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "configs" / "samples"
TOLERANCE = 1e-3
GRADED = 6  # tokens at the end of each row whose logits are compared

CLASSIFIERS = ("bert", "roberta", "xlm-roberta", "distilbert", "deberta-v2", "modernbert", "bart")
PROMPTS = ["What is the capital of France?", "Write one line about the sea.", "What is 12 times 7? Explain."]

Row = dict[str, Any]


@dataclass
class Subject:
    folder: Path
    build: Path
    scratch: Path
    config: Any
    tokenizer: Tokenizer
    dtype: torch.dtype  # the reference's
    learning_rate: float
    failures: int = 0

    @property
    def is_decoder(self) -> bool:
        return self.config.model_type not in CLASSIFIERS

    def report(self, what: str, ours: torch.Tensor, theirs: torch.Tensor) -> None:
        worst = float((ours.flatten() - theirs.flatten()).abs().max())
        self.verdict(f"{what}: {worst:.1e}", worst <= TOLERANCE)

    def verdict(self, line: str, passed: bool) -> None:
        print(f"  {line}{'' if passed else '  FAILED'}", flush=True)
        self.failures += not passed

    def drover(self, *arguments: object) -> str:
        done = subprocess.run([self.build / "drover", *map(str, arguments)], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"drover {arguments[0]} failed:\n{done.stderr}")
        return done.stdout

    def engine(self, work: str, rows: list[Row], **job: Any) -> torch.Tensor:
        path = self.scratch / "job.json"
        path.write_text(json.dumps({"work": work, "model": self.folder, "rows": rows, **job}, default=str))
        answer = subprocess.check_output([self.build / "engine_rounds", path], input=b"\n")
        return torch.tensor(json.loads(answer)["outputs"])


# ---- Rows ----


def read_samples(name: str, count: int) -> list[Row]:
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()[:count]]


def text_rows(subject: Subject, count: int, joined: int = 1) -> list[Row]:
    """Each is `joined` sample orders, end to end."""
    texts = [
        f"{row['message']}\n{row['order']}" for row in read_samples("orders_train.jsonl", count * joined)
    ]
    rows = []
    for first in range(0, len(texts), joined):
        ids = subject.tokenizer.encode("\n".join(texts[first : first + joined])).ids
        ids = ids[: subject.config.max_position_embeddings]
        rows.append({"ids": ids, "graded_from": len(ids) - GRADED})
    return rows


def pair_rows(subject: Subject, count: int) -> list[Row]:
    rows = []
    for index, row in enumerate(read_samples("nli_train.jsonl", count)):
        pair = subject.tokenizer.encode(row["premise"], row["hypothesis"])
        second_start = pair.type_ids.index(1) if subject.config.model_type == "bert" else 0
        rows.append({"ids": pair.ids, "second_start": second_start, "label": index % 3})
    return rows


# ---- The reference ----


def load(subject: Subject, classify: bool, folder: Path | None = None, **options: Any) -> Any:
    auto = transformers.AutoModelForSequenceClassification if classify else transformers.AutoModelForCausalLM
    return auto.from_pretrained(
        folder or subject.folder, dtype=subject.dtype, **({"num_labels": 3} if classify else {}), **options
    )


def row_logits(model: Any, row: Row) -> torch.Tensor:
    """A row of logits for each graded token, or one for the label."""
    inputs = {"input_ids": torch.tensor([row["ids"]])}
    if row.get("second_start"):
        inputs["token_type_ids"] = (torch.arange(len(row["ids"])) >= row["second_start"]).long()[None]
    logits: torch.Tensor = model(
        **inputs, **({} if "label" in row else {"logits_to_keep": GRADED + 1})
    ).logits
    return logits if "label" in row else logits[0, :-1]


@torch.no_grad()
def all_logits(model: Any, rows: list[Row]) -> torch.Tensor:
    return torch.cat([row_logits(model.eval(), row) for row in rows])


def random_adapter(subject: Subject, classify: bool) -> tuple[Any, Path]:
    """On every linear layer, with a B that is not zero."""
    torch.manual_seed(0)
    config = peft.LoraConfig(
        task_type="SEQ_CLS" if classify else "CAUSAL_LM",
        lora_alpha=16,
        target_modules="all-linear",
        modules_to_save=["pooler" if subject.config.model_type == "deberta-v2" else "pre_classifier"]
        if classify
        else None,
    )
    model = peft.get_peft_model(load(subject, classify), config).eval()
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.002)
    model.save_pretrained(subject.scratch / "theirs")
    return model, subject.scratch / "theirs"


def mean_loss(model: Any, rows: Sequence[Row]) -> torch.Tensor:
    targets = [[row["label"]] if "label" in row else row["ids"][-GRADED:] for row in rows]
    logits = torch.cat([row_logits(model, row) for row in rows])
    return torch.nn.functional.cross_entropy(logits, torch.tensor(targets).flatten())


def ten_losses(subject: Subject, model: Any, rows: list[Row]) -> torch.Tensor:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=subject.learning_rate, weight_decay=0)
    losses = []
    for batch in zip(rows[::2], rows[1::2], strict=True):
        loss = mean_loss(model, batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


# ---- Checks ----


def check_base(subject: Subject) -> None:
    if subject.is_decoder:
        rows = text_rows(subject, 3) + text_rows(subject, 1, joined=12)
        model = load(subject, False)
        subject.report(
            f"logits, to {len(rows[-1]['ids'])} tokens",
            subject.engine("logits", rows),
            all_logits(model, rows),
        )
        check_replies(subject, model)
    elif subject.config.architectures[0].endswith("ForSequenceClassification"):
        rows = pair_rows(subject, 6)
        theirs = all_logits(load(subject, True), rows)
        subject.report("logits of its own head", subject.engine("classify", rows), theirs)


def check_replies(subject: Subject, model: Any) -> None:
    templates = transformers.AutoTokenizer.from_pretrained(subject.folder)
    chat = ["--chat"] if templates.chat_template else []
    equal = tokens = 0
    for prompt in PROMPTS:
        text, turns = prompt, [{"role": "user", "content": prompt}]
        if chat:
            text = templates.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        ids = torch.tensor([subject.tokenizer.encode(text, add_special_tokens=not chat).ids])
        theirs = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=40)
        options = ["--model", subject.folder, "--max-new-tokens", 40, "--json", *chat]
        ours = json.loads(subject.drover("generate", *options, "--prompt", prompt))["ids"]
        equal += ours == theirs[0, ids.shape[1] :].tolist()
        tokens += len(ours)
    subject.verdict(
        f"greedy replies: {equal} of {len(PROMPTS)} equal ({tokens} tokens)", equal == len(PROMPTS)
    )


def check_gradient(subject: Subject, model: Any, adapter: Path, rows: list[Row]) -> None:
    """Of every factor and of the head, as a share of the largest value."""
    saved = subject.scratch / "gradient"
    saved.mkdir()
    subject.engine("gradient", rows, adapter=adapter, save=saved)
    ours = load_file(saved / "adapter_model.safetensors")
    mean_loss(model, rows).backward()
    gradients = {
        name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in model.named_parameters()
    }
    theirs = peft.get_peft_model_state_dict(model, gradients, save_embedding_layers=False)
    both = [torch.cat([side[name].flatten() for name in theirs]) for side in (ours, theirs)]
    subject.report("gradient", both[0] / both[1].abs().max(), both[1] / both[1].abs().max())


def check_their_adapter(subject: Subject) -> None:
    model, adapter = random_adapter(subject, classify=not subject.is_decoder)
    rows = text_rows(subject, 20) if subject.is_decoder else pair_rows(subject, 20)
    if not subject.is_decoder:  # past ModernBERT's window
        long = [{"ids": text_rows(subject, 1, joined=12)[0]["ids"], "label": 0}]
        ours = subject.engine("classify", long, adapter=adapter)
        subject.report(f"logits of {len(long[0]['ids'])} tokens", ours, all_logits(model, long))
    ours = subject.engine("logits" if subject.is_decoder else "classify", rows[:3], adapter=adapter)
    subject.report("logits with PEFT's adapter", ours, all_logits(model, rows[:3]))
    if subject.config.model_type != "bart":
        check_gradient(subject, model, adapter, rows[:3])
        ours = subject.engine(
            "train", rows, adapter=adapter, batch_size=2, learning_rate=subject.learning_rate
        )
        subject.report("ten training losses", ours, ten_losses(subject, model, rows))


def train_stages(subject: Subject) -> list[Row]:
    """Stacked stages of other ranks and targets, the last with a head."""
    orders = {"path": SAMPLES / "orders_train.jsonl", "prompt": "{message}\n", "completion": "{order}"}
    language, pairs = {"dataset": orders}, {"task": "mnli", "dataset": {"path": SAMPLES / "nli_train.jsonl"}}
    wide = {"r": 3, "use_rslora": True, "target_modules": "all-linear"}
    stages: list[Row] = [
        {"name": "single", **(language if subject.is_decoder else pairs)},
        {"name": "stacked", "adapter_config": wide, **(language if subject.is_decoder else pairs)},
        *([{"name": "classifier", **pairs}] if subject.is_decoder else []),
    ]
    training = {"max_steps": 3, "batch_size": 2, "learning_rate": subject.learning_rate}
    config = {
        "experiment": {"base_model": subject.folder, "output_dir": subject.scratch / "run"},
        "progressive_stages": [{**stage, "training": training} for stage in stages],
    }
    (subject.scratch / "run.yaml").write_text(json.dumps(config, default=str))
    subject.drover("run", subject.scratch / "run.yaml")
    return stages


def check_our_adapter(subject: Subject, name: str, classify: bool) -> None:
    adapter, merged = subject.scratch / "run" / "adapters" / name, subject.scratch / f"merged-{name}"
    rows = pair_rows(subject, 3) if classify else text_rows(subject, 2)
    ours = subject.engine("classify" if classify else "logits", rows, adapter=adapter)

    model = peft.PeftModel.from_pretrained(load(subject, classify), adapter)
    wanted = set(peft.get_peft_model_state_dict(model, save_embedding_layers=False))
    odd_keys = wanted ^ set(safe_open(adapter / "adapter_model.safetensors", "pt").keys())
    subject.verdict(
        f"{name} adapter in PEFT, missing or surplus keys: {sorted(odd_keys) or 'none'}", not odd_keys
    )
    subject.report(f"{name} adapter in PEFT, logits", ours, all_logits(model, rows))
    if name == "single":
        return

    subject.drover("adapter", "merge", adapter, "--output", merged)
    model, loading = load(subject, classify, merged, output_loading_info=True)
    missing = sorted(loading["missing_keys"])
    subject.verdict(f"{name} merged in transformers, missing keys: {missing or 'none'}", not missing)
    subject.report(f"{name} merged in transformers, logits", ours, all_logits(model, rows))


def check_our_adapters(subject: Subject) -> None:
    if subject.config.model_type != "bart":
        for stage in train_stages(subject):
            check_our_adapter(subject, stage["name"], stage.get("task") == "mnli")


def check_embeddings(subject: Subject) -> None:
    """PEFT's adapter for three added tokens trains here, and goes back."""
    if not subject.is_decoder:
        return
    size, rows = subject.config.vocab_size, text_rows(subject, 20)
    added, start, saved = [size, size + 1, size + 2], subject.scratch / "start", subject.scratch / "tokens"
    for index, row in enumerate(rows):
        row["ids"][1] = row["ids"][-2] = added[index % 3]

    def grown() -> Any:
        base = load(subject, False)
        base.resize_token_embeddings(size + 3)
        return base

    config = peft.LoraConfig(task_type="CAUSAL_LM", trainable_token_indices=added)
    if not subject.config.tie_word_embeddings:
        config.trainable_token_indices = {
            "embed_in" if subject.config.model_type == "gpt_neox" else "embed_tokens": added,
            "lm_head": added,
        }
    model = peft.get_peft_model(grown(), config).eval()
    model.save_pretrained(start, save_embedding_layers=False)
    saved.mkdir()
    ours = subject.engine(
        "train", rows, adapter=start, batch_size=2, learning_rate=subject.learning_rate, save=saved
    )
    subject.report("ten losses with added tokens", ours, ten_losses(subject, model, rows))
    theirs = all_logits(peft.PeftModel.from_pretrained(grown(), saved), rows[:2])
    subject.report(
        "our added tokens in PEFT, logits", subject.engine("logits", rows[:2], adapter=saved), theirs
    )


CHECKS = {
    "base": check_base,
    "theirs": check_their_adapter,
    "ours": check_our_adapters,
    "tokens": check_embeddings,
}


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name).resolve()
    wanted = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="a hub id, or a folder with a tokenizer.json"
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument(
        "--only", action="append", choices=CHECKS, help="theirs is PEFT's adapter here, and ours the reverse"
    )
    parser.add_argument("--fp64", action="store_true")
    parser.add_argument(
        "--learning-rate", type=float, default=1e-3, help="AdamW magnifies rounding in proportion to it"
    )
    args = parser.parse_args()
    dtype = torch.float64 if args.fp64 else torch.float32
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in args.models:
        print(name, flush=True)
        folder = find_model(name)
        config = transformers.AutoConfig.from_pretrained(folder)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        with tempfile.TemporaryDirectory() as scratch:
            subject = Subject(
                folder, args.build.resolve(), Path(scratch), config, tokenizer, dtype, args.learning_rate
            )
            for check in args.only or CHECKS:
                CHECKS[check](subject)
        failures += subject.failures
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
