"""Running the program, and small configs and data for the tiny models in tests/fixtures."""

import contextlib
import json
import os
import random
import subprocess
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
DROVER = str(Path(os.environ.get("DROVER_BIN", ROOT / "build/drover")).resolve())
MODELS = ROOT / "tests/fixtures/models"
GPT2 = str(MODELS / "gpt2")
LABELS = ["entailment", "neutral", "contradiction"]
HANG_S = 300  # only to end a test that hangs; nothing is timed


def drover(*args, status=0, **options):
    """Runs a command to its end and checks its exit status, unless that is None."""
    done = subprocess.run(
        [DROVER, *map(str, args)], capture_output=True, text=True, timeout=HANG_S, **options
    )
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


@contextlib.contextmanager
def started(*args, **options):
    """A command in the background, killed at the end if it is still there."""
    with subprocess.Popen([DROVER, *map(str, args)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition, what="the condition"):
    deadline = time.monotonic() + HANG_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} never came"
        time.sleep(0.02)
    return value


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(Path(path).resolve())


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_config(config, path="run.yaml"):
    Path(path).write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def result_bytes(folder="out"):
    """The files that must not depend on how a run was carried out: weights and predictions."""
    paths = [p for part in ("adapters", "models", "validation") for p in Path(folder).glob(f"{part}/**/*")]
    found = {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}
    assert found
    return found


def _sentence(rng):
    words = "the cat dog man woman sat has is on in a red ball mat house reading playing outside".split()
    return " ".join(rng.choices(words, k=rng.randint(3, 9)))


def qa_rows(count, seed=0):
    rng = random.Random(seed)
    return [{"prompt": f"Q: {_sentence(rng)}\nA:", "completion": f" {_sentence(rng)}"} for _ in range(count)]


def mnli_rows(count, seed=0):
    """Three rows share each premise, as in MNLI."""
    rng = random.Random(seed)
    premises = [_sentence(rng) + "." for _ in range(count // 3 + 1)]
    return [
        {"premise": premises[i // 3], "hypothesis": _sentence(rng), "label": rng.choice(LABELS)}
        for i in range(count)
    ]


def full_config(steps=6, rows=40):
    """All three kinds of job on the tiny GPT-2, with its data written to the current folder."""
    training = {"max_steps": steps, "batch_size": 4, "micro_batch_size": 2, "learning_rate": 0.005}
    return {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "precision_sweep": {"repeats": 2, "new_tokens": 4, "sequence_length": [16]},
        "progressive_stages": [
            {
                "name": "talk",
                "dataset": {"path": write_jsonl("qa.jsonl", qa_rows(rows))},
                "adapter_config": {"r": 4, "lora_dropout": 0.1},
                "training": dict(training),
            },
            {
                "name": "judge",
                "task": "mnli",
                "dataset": {"path": write_jsonl("nli.jsonl", mnli_rows(rows))},
                "training": dict(training),
            },
        ],
        "mnli_validation": {
            "splits": {"matched": write_jsonl("dev.jsonl", mnli_rows(rows, seed=1))},
            "targets": ["base", "judge"],
            "shard_rows": 16,
        },
    }
