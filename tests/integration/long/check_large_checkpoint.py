"""A checkpoint above 2 GiB crosses the cluster and is resumed. Needs about 8 GiB of memory and 12 of disk."""

import json
import shutil
import signal
import struct
import time
from pathlib import Path

from cluster import Cluster, send
from support import GPT2, qa_rows, until, write_jsonl

WIDTH, LAYERS, RANK = 512, 6, 3712  # 182 million parameters, and 12 bytes of state for each


def wide_gpt2(folder):
    """The tiny GPT-2's vocabulary on wider layers. Its weights repeat the tiny one's embeddings."""
    source = Path(GPT2)
    data = (source / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    embeddings = json.loads(data[8:start])["wte.weight"]
    values = data[start:][slice(*embeddings["data_offsets"])][:-4]
    shapes = {"wte.weight": [embeddings["shape"][0], WIDTH], "wpe.weight": [64, WIDTH]}
    norms = ["ln_f", *(f"h.{i}.ln_{n}" for i in range(LAYERS) for n in (1, 2))]
    shapes |= {f"{name}.{part}": [WIDTH] for name in norms for part in ("weight", "bias")}
    linears = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for i in range(LAYERS):
        for name, (inputs, outputs) in linears.items():
            shapes[f"h.{i}.{name}.weight"] = [inputs * WIDTH, outputs * WIDTH]
            shapes[f"h.{i}.{name}.bias"] = [outputs * WIDTH]
    header, body = {}, bytearray()
    for name, shape in shapes.items():
        size = 4 * shape[0] * (shape[1] if shape[1:] else 1)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(body), len(body) + size]}
        body += (values * (size // len(values) + 1))[:size]
    text = json.dumps(header).encode()
    Path(folder).mkdir()
    Path(folder, "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        Path(folder, name).write_bytes((source / name).read_bytes())
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": 8, "n_positions": 64, "n_inner": None}
    Path(folder, "config.json").write_text(
        json.dumps(json.loads((source / "config.json").read_text()) | sizes)
    )
    return str(Path(folder).resolve())


def adapter_blobs(cluster):
    """By name, which is their hash. Fetching would also take the spectra of these ranks, for the report."""
    return {blob.name for blob in (cluster.state / "blobs").iterdir() if 2**29 < blob.stat().st_size < 2**30}


def has_large_blob(folder):
    return any(blob.stat().st_size > 2**31 for blob in Path(folder).rglob("[0-9a-f]" * 64))


def saved_step(cluster, run):
    time.sleep(1)
    return cluster.ask("fetch", run, "--output", "partial")["stages"][0]["steps"]


def test_a_checkpoint_above_2_gib_is_resumed_on_another_worker(cluster):
    stage = {
        "name": "wide",
        "dataset": write_jsonl("qa.jsonl", qa_rows(4)),
        "adapter_config": {"r": RANK, "target_modules": "all-linear"},
        "training": {"max_steps": 12, "batch_size": 1, "save_steps": 2},
    }
    config = {"experiment": {"base_model": wide_gpt2("wide")}, "progressive_stages": [stage]}
    first = cluster.start().worker("a")
    run = cluster.submit(config)
    until(lambda: has_large_blob("a-cache"), "a checkpoint")
    time.sleep(0.5)  # for the executor to tell its agent
    executor = first.executor()
    send(executor, signal.SIGSTOP)
    step = until(lambda: saved_step(cluster, run), "the checkpoint's upload")
    assert step < 12 and has_large_blob(cluster.state / "blobs")
    first.end()
    send(executor, signal.SIGKILL)
    shutil.rmtree("a-cache")
    cluster.worker("b")
    cluster.call("wait", run)
    assert f"resuming after step {step}" in cluster.log(run)
    stage["training"]["save_steps"] = 100
    with Cluster("calm") as calm:
        calm.start().worker("c")
        calm.call("wait", calm.submit(config))
        assert adapter_blobs(calm) == adapter_blobs(cluster) != set()
