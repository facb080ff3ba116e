"""LoRA steps, MNLI scoring and start-up, beside transformers with PEFT and ONNX Runtime.

"stock" is fp32, padded to the longest row of a batch. "tuned" is the same with length-sorted batches, no
dropout, and logits at graded positions only. Where the CPU multiplies bf16, tuned also runs in that type.
"""

import json
import logging
import random
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from rounds import Engine, Outputs, Setting, fastest, interleave, model_folder, report, require_close, timed

LABELS = ["entailment", "neutral", "contradiction"]
ATTENTION = {"gpt2": ["attn.c_attn", "attn.c_proj"], "llama": ["q_proj", "k_proj", "v_proj", "o_proj"]}
LEARNING_RATE = 1e-4

Row = dict[str, Any]


def mnli_rows(setting: Setting, folder: Path) -> list[Row]:
    """The matched set in file order, as lm-evaluation-harness's prompts."""
    if setting.mnli:
        rows = [json.loads(line) for line in setting.mnli.read_text().splitlines()]
    else:
        import pyarrow.parquet
        from huggingface_hub import hf_hub_download

        name = "mnli/validation_matched-00000-of-00001.parquet"
        rows = pyarrow.parquet.read_table(
            hf_hub_download("nyu-mll/glue", name, repo_type="dataset")
        ).to_pylist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for row in rows:
        question = row["hypothesis"].strip().removesuffix(".")
        row["ids"] = tokenizer.encode(
            f"{row['premise']}\nQuestion: {question}. True, False or Neither?\nAnswer:"
        )
        row["label"] = LABELS.index(row["label"]) if row["label"] in LABELS else row["label"]
    return rows


def premise_rows(setting: Setting, folder: Path, count: int) -> list[Row]:
    """All the rows of the first `count` premises."""
    rows = mnli_rows(setting, folder)
    premises = set(list(dict.fromkeys(row["premise"] for row in rows))[:count])
    return [row for row in rows if row["premise"] in premises]


def load_base(folder: Path, head: bool, dtype: torch.dtype = torch.float32) -> Any:
    if not head:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=dtype, num_labels=3, pad_token_id=pad_id(folder)
    )


def pad_id(folder: Path) -> int:
    return int(transformers.AutoConfig.from_pretrained(folder).eos_token_id)


def new_adapter(setting: Setting, folder: Path, head: bool) -> Path:
    """One starting point for every contender: r=8 on the attention projections, and Drover's kind of head."""
    torch.manual_seed(0)
    model = load_base(folder, head)
    if head:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        words = [tokenizer.encode(word)[0] for word in [" True", " Neither", " False"]]
        rows = model.get_input_embeddings().weight.data[words]
        model.score.weight.data = rows - rows.mean(0)
    family = model.config.model_type
    config = peft.LoraConfig(
        task_type="SEQ_CLS" if head else "CAUSAL_LM",
        r=8,
        lora_alpha=16,
        target_modules=ATTENTION[family],
        fan_in_fan_out=family == "gpt2",
    )
    path = setting.scratch / "adapter"
    peft.get_peft_model(model, config).save_pretrained(path)
    return path


def batches(rows: list[Row], size: int, pad: int) -> list[dict[str, torch.Tensor]]:
    result = []
    for first in range(0, len(rows), size):
        ids = [row["ids"] for row in rows[first : first + size]]
        longest = max(map(len, ids))
        result.append(
            {
                "input_ids": torch.tensor([row + [pad] * (longest - len(row)) for row in ids]),
                "attention_mask": torch.tensor([[1] * len(row) + [0] * (longest - len(row)) for row in ids]),
            }
        )
    return result


def by_length(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: len(row["ids"]))


class TorchSteps:
    def __init__(self, folder: Path, adapter: Path, rows: list[Row], batch_size: int, kind: str) -> None:
        self.head, self.tuned, self.autocast = "label" in rows[0], kind != "stock", "autocast" in kind
        base = load_base(folder, self.head, torch.bfloat16 if "weights" in kind else torch.float32)
        self.model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)
        self.model.train(not self.tuned)
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_("lora_" in name)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.AdamW(self.parameters, lr=LEARNING_RATE, weight_decay=0, fused=True)
        self.rows, self.batch_size = rows, batch_size
        self.batches = batches(rows, batch_size, pad_id(folder))

    def loss(self, batch: dict[str, torch.Tensor], rows: list[Row]) -> Any:
        if self.head:
            return self.model(
                **batch, labels=torch.tensor([row["label"] for row in rows]), use_cache=False
            ).loss
        ids, first = batch["input_ids"], rows[0]["graded_from"]
        if self.tuned:
            logits = self.model(
                **batch, logits_to_keep=torch.arange(first - 1, ids.shape[1] - 1), use_cache=False
            ).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, first:].flatten())
        return self.model(
            **batch, labels=ids.masked_fill(torch.arange(ids.shape[1]) < first, -100), use_cache=False
        ).loss

    def __call__(self) -> Outputs:
        losses = []
        for index, batch in enumerate(self.batches):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
                loss = self.loss(batch, self.rows[index * self.batch_size : (index + 1) * self.batch_size])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
            self.optimiser.step()
            self.optimiser.zero_grad()
            losses.append(loss.item())
        return losses


def bf16_kinds() -> list[str]:
    """Without the instruction, PyTorch's bf16 takes many times as long as its fp32."""
    if not re.search(r"\b(avx512_)?bf16\b", Path("/proc/cpuinfo").read_text()):
        return []
    return ["tuned with bf16 autocast", "tuned with bf16 weights", "tuned with bf16 weights and autocast"]


def compare_steps(setting: Setting, title: str, folder: Path, rows: list[Row], batch_size: int) -> None:
    torch.set_num_threads(setting.threads)
    adapter = new_adapter(setting, folder, head="label" in rows[0])
    job: dict[str, Any] = {
        "work": "train",
        "model": folder,
        "adapter": adapter,
        "batch_size": batch_size,
        "learning_rate": LEARNING_RATE,
    }
    tuned = {
        kind: timed(TorchSteps(folder, adapter, by_length(rows), batch_size, kind))
        for kind in [*bf16_kinds(), "tuned"]
    }
    records = interleave(
        {
            "stock": timed(TorchSteps(folder, adapter, rows, batch_size, "stock")),
            "fp32": Engine(setting, **job, rows=rows),
            "bf16": Engine(setting, **job, rows=rows, precision="bf16"),
            **{name: Engine(setting, **job, rows=rows, precision=name) for name in ("int16", "int8")},
            **tuned,
        },
        setting.rounds,
    )
    best = fastest(records, tuned)
    for ours, peer in [
        ("fp32", "stock"),
        ("fp32", "tuned"),
        ("bf16", "fp32"),
        ("bf16", best),
        ("int16", "stock"),
        ("int8", "stock"),
    ]:
        report(title, records, ours, peer)
    # Stock has dropout, so it is with tuned, on its batches, that the losses can be compared.
    _, losses = Engine(setting, **job, rows=by_length(rows))()
    require_close("losses", losses, records["tuned"].outputs[0], 1e-3)


def short_step(setting: Setting, model: str) -> None:
    folder = model_folder(model)
    tokens = [token for row in mnli_rows(setting, folder)[:20] for token in row["ids"]]
    rows = [{"ids": tokens[at : at + 64], "graded_from": 32} for at in range(0, 3 * 64, 64)]
    compare_steps(setting, f"{model}, three LoRA steps of 1 x 64 tokens", folder, rows, 1)


def mnli_step(setting: Setting, model: str) -> None:
    """The rows are three batches out of 240 sorted rows, so that tuned pads as little as in an epoch."""
    folder = model_folder(model)
    pool = by_length(mnli_rows(setting, folder)[:240])
    rows = [row for first in (40, 120, 200) for row in pool[first : first + 8]]
    random.Random(0).shuffle(rows)
    compare_steps(setting, f"{model}, three LoRA steps of 8 MNLI rows", folder, rows, 8)


class LastTokenHead(torch.nn.Module):
    """For export. With padding on the right, a causal mask is the only one needed."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, last: torch.Tensor) -> Any:
        places = torch.arange(ids.shape[1])
        causal = (places[None, :] <= places[:, None])[None, None]
        states = self.model.base_model(
            input_ids=ids, attention_mask=causal, use_cache=False
        ).last_hidden_state
        return self.model.score(states[torch.arange(ids.shape[0]), last])


def onnx_scorers(setting: Setting, model: Any, sorted_batches: list[dict[str, torch.Tensor]]) -> list[Any]:
    """In fp32, and with ONNX Runtime's dynamic int8."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    feeds = [
        {"ids": batch["input_ids"], "last": batch["attention_mask"].sum(1) - 1} for batch in sorted_batches
    ]
    path, quantized = setting.scratch / "model.onnx", setting.scratch / "int8.onnx"
    axes = {"ids": {0: "rows", 1: "tokens"}, "last": {0: "rows"}}
    torch.onnx.export(
        LastTokenHead(model).eval(),
        tuple(feeds[0].values()),
        path,
        input_names=list(axes),
        dynamic_axes=axes,
        dynamo=False,
    )
    logging.disable(logging.WARNING)
    quantize_dynamic(path, quantized, per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    sessions = [onnxruntime.InferenceSession(file, options) for file in (path, quantized)]

    def score(session: Any, count: int | None = None) -> Outputs:
        runs = (
            session.run(None, {key: value.numpy() for key, value in feed.items()}) for feed in feeds[:count]
        )
        return [float(logit) for (logits,) in runs for logit in logits.flatten()]

    for session in sessions:
        score(session, 1)
    return [partial(score, session) for session in sessions]


def predictions(logits: Outputs) -> list[int]:
    return list(torch.tensor(logits).view(-1, 3).argmax(1).tolist())


def mnli_scoring(setting: Setting, model: str) -> None:
    """The peers get the adapter merged into their weights. Drover runs it as a branch, as it always does."""
    torch.set_num_threads(setting.threads)
    folder = model_folder(model)
    rows = premise_rows(setting, folder, 100)
    adapter = setting.adapter or new_adapter(setting, folder, head=True)
    merged = peft.PeftModel.from_pretrained(load_base(folder, head=True), adapter).merge_and_unload().eval()
    in_order, sorted_batches = (batches(some, 16, pad_id(folder)) for some in (rows, by_length(rows)))

    def score(some: list[dict[str, torch.Tensor]]) -> Outputs:
        with torch.inference_mode():
            return [x for batch in some for x in merged(**batch, use_cache=False).logits.flatten().tolist()]

    score(in_order[:1])
    onnx, onnx_int8 = onnx_scorers(setting, merged, sorted_batches)
    job: dict[str, Any] = {"work": "classify", "model": folder, "adapter": adapter, "rows": rows}
    records = interleave(
        {
            "stock": timed(lambda: score(in_order)),
            "ONNX Runtime's int8": timed(onnx_int8),
            "int8": Engine(setting, **job, precision="int8"),
            "fp32": Engine(setting, **job),
            "tuned": timed(lambda: score(sorted_batches)),
            "ONNX Runtime": timed(onnx),
        },
        setting.rounds,
        warm_up=False,
    )
    peers = {"fp32": ["stock", "tuned", "ONNX Runtime"], "int8": ["stock", "ONNX Runtime's int8"]}
    for ours, theirs in peers.items():
        for peer in theirs:
            report(f"{model}, {len(rows)} MNLI rows of 100 premises", records, ours, peer)
    first = {name: record.outputs[0] for name, record in records.items()}
    require_close("our logits and stock's", first["fp32"], first["stock"], 1e-3)
    require_close("tuned's logits and ONNX Runtime's", first["tuned"], first["ONNX Runtime"], 1e-3)
    for rough, exact in [("int8", "fp32"), ("ONNX Runtime's int8", "ONNX Runtime")]:
        kept = sum(a == b for a, b in zip(predictions(first[rough]), predictions(first[exact]), strict=True))
        print(f"  {rough} keeps {kept} of {len(rows)} predictions ({kept / len(rows):.1%})")


FIRST_TOKEN = """
import json, sys, torch, transformers
torch.set_num_threads(int(sys.argv[3]))
prompt = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt")
with torch.inference_mode():
    logits = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])(**prompt).logits
print(json.dumps({"ids": [int(logits[0, -1].argmax())]}))
"""


def start_up(setting: Setting, model: str) -> None:
    folder, prompt, threads = str(model_folder(model)), "The capital of France is", str(setting.threads)

    def first_token(*command: str) -> Outputs:
        return list(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["ids"])

    ours = [
        str(setting.build / "drover"),
        "generate",
        "--model",
        folder,
        "--prompt",
        prompt,
        "--threads",
        threads,
    ]
    records = interleave(
        {
            "fp32": timed(lambda: first_token(*ours, "--max-new-tokens", "1", "--json")),
            "transformers": timed(
                lambda: first_token(sys.executable, "-c", FIRST_TOKEN, folder, prompt, threads)
            ),
        },
        setting.rounds,
    )
    report(f"{model}, from start to first token", records, "fp32", "transformers")
    require_close("tokens", records["fp32"].outputs[0], records["transformers"].outputs[0], 0)
