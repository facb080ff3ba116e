"""What a program can see of Drover, as sets of lines that a later build must still have.

Each `SURFACES` entry is recorded in tests/fixtures/released/NAME.txt from a build of the release:

    DROVER_BIN=RELEASE/build/drover python3 tests/integration/released.py
"""

import csv
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster import Cluster
from support import (
    DROVER,
    GPT2,
    MODELS,
    ROOT,
    drover,
    full_config,
    mnli_rows,
    qa_rows,
    until,
    write_config,
    write_jsonl,
)
from test_live import endless_stage, fetch, page_url, samples

RELEASED = ROOT / "tests/fixtures/released"
DECODERS, ENCODERS = ["gpt2", "llama", "qwen2", "qwen3"], ["bert", "distilbert", "roberta"]
PRECISIONS = ["fp32", "bf16", "fp16", "int8"]
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


def output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def fields(name, value):
    """The path and type of every leaf. A list's items share one path."""
    if isinstance(value, dict):
        return {line for key, item in value.items() for line in fields(f"{name}.{key}", item)}
    if isinstance(value, list):
        return {name, name + "[]"} | {line for item in value for line in fields(name + "[]", item)}
    return {name} if value is None else {name, f"{name}: {JSON_TYPES[type(value)]}"}


def folder_fields(folder):
    found = set()
    for path in Path(folder).rglob("*"):
        name = re.sub(r"tfevents.*", "tfevents", str(path.relative_to(folder)))
        if path.is_file() and not name.startswith("."):
            found.add(name)
            if path.suffix == ".json":
                found |= fields(name, json.loads(path.read_text()))
            elif path.suffix == ".jsonl":
                found |= fields(name, [json.loads(line) for line in path.read_text().splitlines()])
            elif path.suffix == ".csv":
                header = next(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
                found |= {f"{name}: column {place} is {column}" for place, column in enumerate(header)}
    return {f"{folder}/{line}" for line in found}


def commands():
    """A flag that takes a value ends in `=`."""
    listed = re.findall(r"\['([\w ]+)'\]='(.*)'", drover("manual", "bash").stdout)
    return {f"{command} {flag}" for command, flags in listed for flag in flags.split()}


def config_keys():
    def walk(path, schema):
        yield path
        if "default" in schema:
            yield f"{path} defaults to {json.dumps(schema['default'])}"
        for word in schema.get("enum", []):
            yield f"{path} takes {json.dumps(word)}"
        for name, key in schema.get("properties", {}).items():
            yield from walk(f"{path}.{name}", key)
        for inner in [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", [])]:
            if isinstance(inner, dict):
                yield from walk(path, inner)

    return set(walk("", json.loads(drover("schema").stdout)))


def outputs():
    config = full_config(steps=2, rows=12)
    talk, judge = config["progressive_stages"]
    talk["eval_dataset"] = {"path": write_jsonl("held.jsonl", qa_rows(4, seed=2)), "exact_match": True}
    talk["training"]["eval_steps"] = 1
    judge["eval_dataset"] = "dev.jsonl"
    write_jsonl("dev.jsonl", [{**row, "genre": "fiction"} for row in mnli_rows(12, seed=1)])
    config["mnli_validation"]["precisions"] = ["fp32", "int8"]
    config["precision_sweep"] |= {
        "workloads": ["generate", "lora_step", "classify", "perplexity", "command"],
        "precisions": ["fp32", "bf16"],
        "command": {"argv": ["echo", '{{"size": {size}}}'], "parameters": {"size": [1]}},
    }
    drover("run", write_config(config), "--threads", 1, "--allow-commands")
    del config["precision_sweep"]
    config["experiment"]["output_dir"] = "grid"
    drover("run", write_config({**config, "grid": {"experiment.seed": [1, 2]}}), "--threads", 1)
    shutil.rmtree("grid/seed-2")
    drover("adapter", "merge", "out/adapters/judge", "--output", "merged")
    found = folder_fields("out") | folder_fields("grid") | folder_fields("merged")
    for name, args in {
        "compare": ["compare", "out", "out"],
        "generate": ["generate", "--model", GPT2, "--prompt", "the cat", "--max-new-tokens", 2],
        "adapter inspect": ["adapter", "inspect", "out/adapters/talk"],
        "adapter diff": ["adapter", "diff", "out/adapters/talk", "out/adapters/judge"],
    }.items():
        found |= fields(name, json.loads(drover(*args, "--json", status=None).stdout))
    return found


def routes():
    """The HTTP routes, and the cluster's commands under --json, while one stage runs and another waits."""
    with Cluster() as cluster:
        url = page_url(cluster.start("--http", ":0").coordinator.log())
        cluster.worker("a")
        run = cluster.submit(endless_stage())
        until(lambda: "drover_job_loss" in samples(fetch(url, "metrics")[1]), "a loss")
        cluster.submit({**endless_stage(), "grid": {"experiment.seed": [1]}})
        found = {f"/{path} {fetch(url, path)[0]}" for path in ["", "status.json", "metrics", "healthz"]}
        found |= fields("/status.json", json.loads(fetch(url, "status.json")[1]))
        for name, values in samples(fetch(url, "metrics")[1]).items():
            found |= {f"/metrics {name} {label}" for labels, _ in values for label in labels}
        found |= fields("status", cluster.ask("status")) | fields("status RUN", cluster.ask("status", run))
        return found | fields("workers", cluster.ask("workers"))


def functions(include=(ROOT / "common/include", ROOT / "engine/include")):
    """Each exported function, and each one's prototype as the compiler reads it from the headers."""
    headers = [path for folder in include for path in sorted(folder.glob("drover/*.h"))]
    Path("all.c").write_text("".join(f"#include <drover/{path.name}>\n" for path in headers))
    output("gcc", "-fsyntax-only", "-aux-info", "all.txt", *(f"-I{folder}" for folder in include), "all.c")
    prototypes = re.findall(r"/drover/\w+\.h:.*\*/ extern (.*)", Path("all.txt").read_text())
    library = Path(DROVER).with_name("libdrover.so")
    return {*prototypes, *output("nm", "-D", "--defined-only", "--format=just-symbols", library).split()}


def program(include=(RELEASED / "include",)):
    """What tests/fixtures/released/program.c prints."""
    build = Path(DROVER).parent
    flags = [*(f"-I{folder}" for folder in include), f"-L{build}", f"-Wl,-rpath,{build}", "-ldrover"]
    output("cc", "-Werror=implicit-function-declaration", RELEASED / "program.c", *flags, "-o", "program")
    return set(output("./program", GPT2, MODELS / "bert").splitlines())


def result_digests():
    """Every tiny family's adapters and predictions, in every precision."""
    found = set()
    for family in [*DECODERS, *ENCODERS, "bart"]:
        config = full_config(steps=3, rows=12)
        del config["precision_sweep"]
        model = shutil.copytree(MODELS / family, Path("models", family))
        if not (model / "tokenizer.json").exists():
            shutil.copy(MODELS / "gpt2/tokenizer.json", model)
            shutil.copy(MODELS / "gpt2/tokenizer_config.json", model)
        config["experiment"] = {"base_model": str(model), "output_dir": family}
        config["grid"] = {"experiment.precision": PRECISIONS}
        for stage in config["progressive_stages"]:
            stage["adapter_config"] = {"r": 4, "lora_dropout": 0.1, "target_modules": "all-linear"}
        if family in ENCODERS:
            del config["progressive_stages"][0], config["mnli_validation"]["targets"]
        elif family == "bart":
            del config["progressive_stages"], config["mnli_validation"]["targets"]
        drover("run", write_config(config), "--threads", 1)
        for pattern in ["*/adapters/*/*.safetensors", "*/validation/*/*.jsonl"]:
            for path in Path(family).glob(pattern):
                found.add(f"{path} {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}")
    return found


SURFACES = [commands, config_keys, outputs, routes, functions, program, result_digests]


def recorded(surface):
    return set((RELEASED / f"{surface.__name__}.txt").read_text().splitlines())


if __name__ == "__main__":
    for surface in SURFACES:
        if surface.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                lines = surface([RELEASED / "include"]) if surface is functions else surface()
            lines -= {line.rpartition(": ")[0] for line in lines}  # a typed field implies the field
            (RELEASED / f"{surface.__name__}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
