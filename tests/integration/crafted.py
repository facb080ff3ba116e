"""Variants of the tiny GPT-2 whose outputs are known without running them."""

import json
import math
import random
import shutil
import struct
from array import array
from pathlib import Path

from support import GPT2, LABELS, drover

WIDTH = 32
# With this template a row ends as its hypothesis does.
TEMPLATE = "{premise} {hypothesis}"


def edited_gpt2(folder, edit, **config):
    """A copy of the tiny GPT-2, after `edit` has changed its {name: (shape, values)}."""
    shutil.copytree(GPT2, folder)
    path = Path(folder, "model.safetensors")
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {
        name: (entry["shape"], array("f", data[start:][slice(*entry["data_offsets"])]))
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }
    edit(tensors)

    header, body = {}, b""
    for name, (shape, values) in tensors.items():
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [len(body), len(body) + 4 * len(values)],
        }
        body += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
    settings = Path(folder, "config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | config))
    return str(Path(folder).resolve())


def wide_gpt2(folder, times):
    """Seeded weights, `times` as wide."""
    rng = random.Random(0)

    def widen(tensors):
        for name, (shape, _) in tensors.items():
            kept = name in ("wte.weight", "wpe.weight")
            wider = [size if kept and axis == 0 else size * times for axis, size in enumerate(shape)]
            tensors[name] = (wider, array("f", (rng.uniform(-0.2, 0.2) for _ in range(math.prod(wider)))))

    settings = json.loads(Path(GPT2, "config.json").read_text())
    return edited_gpt2(
        folder, widen, n_embd=WIDTH * times, n_inner=(settings.get("n_inner") or 4 * WIDTH) * times
    )


def digit_reader(folder, names=LABELS, digits="012"):
    """A classifier that sees only the token that it pools: after digits[i], its highest logit is the ith."""
    lines = "".join(json.dumps({"text": digit}) + "\n" for digit in digits)
    answers = drover("tokenize", "--model", GPT2, input=lines).stdout.splitlines()

    def edit(tensors):
        tensors["score.weight"] = ([3, WIDTH], array("f", [0] * 3 * WIDTH))
        for name, (_, values) in tensors.items():
            values[:] = array("f", [name == "ln_f.weight"] * len(values))
        for row, answer in enumerate(answers):
            (token,) = json.loads(answer)["ids"]
            tensors["wte.weight"][1][token * WIDTH + row] = 1
            tensors["score.weight"][1][row * WIDTH + row] = 1

    return edited_gpt2(
        folder, edit, architectures=["GPT2ForSequenceClassification"], id2label=dict(enumerate(names))
    )


def digit_rows(count):
    """Rows of many lengths, which a digit_reader with its defaults gets right."""
    return [
        {
            "premise": "a cat " * (1 + i % 7) + str(2 - i % 3),
            "hypothesis": f"it is {i % 3}",
            "label": LABELS[i % 3],
        }
        for i in range(count)
    ]
