"""The integer precisions: a step beside our fp32, and an encoder in int8 beside OpenVINO."""

import os
from functools import partial
from typing import Any

import torch
import transformers
from against_torch import batches, by_length, mnli_rows, new_adapter
from rounds import Engine, Outputs, Setting, fastest, interleave, model_folder, report, timed


def integer_step(setting: Setting, model: str) -> None:
    folder = model_folder(model)
    tokens = [token for row in mnli_rows(setting, folder)[:40] for token in row["ids"]]
    job: dict[str, Any] = {
        "work": "train",
        "model": folder,
        "adapter": new_adapter(setting, folder, head=False),
        "batch_size": 4,
        "learning_rate": 1e-4,
        "rows": [{"ids": tokens[at : at + 128], "graded_from": 1} for at in range(0, 4 * 128, 128)],
    }
    names = ["fp32", "int16", "int8", "int4"]
    records = interleave({name: Engine(setting, **job, precision=name) for name in names}, setting.rounds)
    for name in names[1:]:
        report(f"{model}, a LoRA step of 4 x 128 tokens", records, name, "fp32")


def encoder_scoring(setting: Setting, model: str) -> None:
    """OpenVINO's int8 is NNCF's static one, calibrated on these rows, at the best of three batch sizes."""
    os.environ.update(CI="true", NNCF_CI="1")  # which turns off their telemetry
    import nncf
    import openvino

    folder = model_folder(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = mnli_rows(setting, folder)[:256]
    rows = by_length([{"ids": tokenizer.encode(row["premise"], row["hypothesis"])} for row in pairs])
    feeds = {size: batches(rows, size, tokenizer.pad_token_id) for size in (4, 16, 32)}
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(folder, return_dict=False)
    path, example = setting.scratch / "model.onnx", feeds[16][0]
    axes = {name: {0: "rows", 1: "tokens"} for name in example}
    torch.onnx.export(
        classifier.eval(),
        tuple(example.values()),
        path,
        input_names=list(axes),
        dynamic_axes=axes,
        dynamo=False,
    )
    quantized = nncf.quantize(
        openvino.convert_model(path),
        nncf.Dataset(feeds[16]),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    compiled = openvino.compile_model(quantized, "CPU", {"INFERENCE_NUM_THREADS": setting.threads})

    def score(some: list[dict[str, torch.Tensor]]) -> Outputs:
        return [float(logit) for feed in some for logit in compiled(feed)[0].flatten()]

    peers = {f"OpenVINO's int8 by {size}": timed(partial(score, some)) for size, some in feeds.items()}
    job: dict[str, Any] = {"work": "classify", "model": folder, "rows": rows}
    records = interleave({"int8": Engine(setting, **job, precision="int8"), **peers}, setting.rounds)
    best = fastest(records, peers)
    report(f"{model}, {len(rows)} MNLI rows", records, "int8", best)
    exact = torch.tensor(Engine(setting, **job)()[1]).view(len(rows), -1).argmax(1)
    for name in ("int8", best):
        kept = (torch.tensor(records[name].outputs[0]).view(len(rows), -1).argmax(1) == exact).sum()
        print(f"  {name} keeps {int(kept)} of fp32's {len(rows)} predictions")
