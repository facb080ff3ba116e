"""A state folder that the release left behind, with one run finished and one stopped among its shards.

tests/fixtures/stored/ is recorded from a build of the release:

    DROVER_BIN=RELEASE/build/drover python3 tests/integration/stored_runs.py
"""

import hashlib
import json
import os
import shutil
import signal
import tarfile
import tempfile
import time
from pathlib import Path

from cluster import Cluster, send
from support import GPT2, ROOT, full_config, mnli_rows, qa_rows, write_jsonl

STORED = ROOT / "tests/fixtures/stored"
KEYS = ["validation_accuracy", "validation", "comparisons", "forgetting", "samples", "stages"]


def model_blobs():
    """The archive leaves these out."""
    return {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in Path(GPT2).iterdir()}


def results(summary):
    files = [*Path("out").glob("validation/*/*"), *Path("out").glob("evaluation/*/*")]
    lines = {
        str(p.relative_to("out")): [json.loads(line) for line in p.read_text().splitlines()] for p in files
    }
    return {"summary": {key: summary[key] for key in KEYS}, "files": lines}


def config(seed):
    made = full_config(steps=2, rows=12)
    del made["precision_sweep"]
    made["experiment"] |= {"seed": seed, "base_model": "./model"}
    talk, judge = made["progressive_stages"]
    held = write_jsonl("held.jsonl", qa_rows(4, seed=seed))
    talk["eval_dataset"] = {"path": held, "exact_match": True, "max_new_tokens": 3}
    judge["eval_dataset"] = write_jsonl("dev.jsonl", mnli_rows(12, seed=seed))
    made["mnli_validation"]["shard_rows"] = 3
    return made


def stop_among_shards(cluster, run, worker):
    """Until the trained target has some of its shards, but not all."""
    while True:
        send(worker.pid, signal.SIGSTOP)
        shards = [
            job["status"] for job in cluster.ask("status", run)["job_list"] if "validate judge" in job["name"]
        ]
        assert set(shards) != {"succeeded"}, "it ended too soon; record again"
        if "succeeded" in shards:
            return worker.end()
        send(worker.pid, signal.SIGCONT)
        time.sleep(0.001)


def record():
    shutil.copytree(GPT2, "model")
    with Cluster() as cluster:
        worker = cluster.start().worker("a")
        expected = [results(cluster.finish(cluster.submit(config(1))))]
        stop_among_shards(cluster, cluster.submit(config(2)), worker)
        cluster.coordinator.end(signal.SIGTERM)
        omitted = {}
        with tarfile.open(STORED / "state.tar.xz", "w:xz") as archive:
            for path in sorted(Path("state").rglob("*")):
                source = model_blobs().get(path.name)
                if source:
                    omitted[str(path)] = source.name
                elif path.is_file() and ("blobs" in path.parts or path.suffix == ".db"):
                    archive.add(path)
        shutil.rmtree("out")
        cluster.start().worker("b")
        expected.append(results(cluster.finish(2)))
    (STORED / "expected.json").write_text(json.dumps({"omitted": omitted, "runs": expected}) + "\n")


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record()
