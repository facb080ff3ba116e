"""Makes tests/fixtures/state/vN: a state folder with a finished run, and one whose stage is stopped half
way, with its evaluation and validation still queued. expected/ holds what that build makes of the second.

Run it once for each new state or checkpoint version, and keep the older folders: every build must
resume them all.

    python3 scripts/reference/make_state_fixture.py N [DROVER]
"""

import hashlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "tests/fixtures/models/gpt2"

CONFIG = """\
experiment: {name: fixture, base_model: gpt2, output_dir: out}
progressive_stages:
  - name: count
    dataset: {path: rows.jsonl}
    eval_dataset: {path: rows.jsonl, limit: 4, exact_match: true, max_new_tokens: 4}
    adapter_config: {r: 2, lora_dropout: 0.1}
    training: {max_steps: 150, batch_size: 2, learning_rate: 0.005, save_steps: 75}
mnli_validation:
  splits: {dev: dev.jsonl}
  targets: [base, count]
  shard_rows: 4
"""


def has_checkpoint(database: Path) -> bool:
    with closing(sqlite3.connect(database)) as db:
        return bool(db.execute("SELECT count(*) FROM checkpoints").fetchone()[0])


def make_runs(drover: Path, work: Path) -> None:
    command = [str(drover), "run", "run.yaml", "--threads", "1", "--state", "state"]
    subprocess.run([*command, "--set", "progressive_stages.0.training.max_steps=2"], cwd=work, check=True)
    with subprocess.Popen(command, cwd=work) as run:
        while run.poll() is None and not has_checkpoint(work / "state/state.db"):
            time.sleep(0.002)
        run.send_signal(signal.SIGINT)
    if not has_checkpoint(work / "state/state.db"):
        raise SystemExit("the run ended before it could be stopped; try again")


def make_expected(drover: Path, work: Path) -> None:
    subprocess.run([drover, "run", "run.yaml", "--set", "experiment.output_dir=whole"], cwd=work, check=True)
    for pattern in ["summary.json", "adapters/*/*.safetensors", "validation/*/*", "evaluation/*/*"]:
        for path in (work / "whole").glob(pattern):
            copy = work / "expected" / path.relative_to(work / "whole")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    shutil.rmtree(work / "whole")


def strip(state: Path) -> None:
    """Leaves no key, which a coordinator makes anew, and no model, which the test submits again."""
    with closing(sqlite3.connect(state / "state.db", isolation_level=None)) as db:
        db.executescript(
            "DELETE FROM keys; DELETE FROM settings WHERE name = 'port'; UPDATE attempts SET host = 'host';"
            "PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM"
        )
    for path in MODEL.iterdir():
        (state / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest()).unlink(missing_ok=True)


def main() -> None:
    target = ROOT / f"tests/fixtures/state/v{int(sys.argv[1])}"
    drover = Path(sys.argv[2] if len(sys.argv) > 2 else ROOT / "build/drover").resolve()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.copytree(MODEL, work / "gpt2")
        rows = [{"prompt": f"After {n} comes", "completion": f" {n + 1}"} for n in range(12)]
        (work / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (work / "run.yaml").write_text(CONFIG)
        pairs = [
            {"premise": f"It is {n // 3}.", "hypothesis": f"It is {n}.", "label": n % 3} for n in range(9)
        ]
        (work / "dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in pairs))
        make_runs(drover, work)
        make_expected(drover, work)
        strip(work / "state")
        unwanted = shutil.ignore_patterns("gpt2", "out", "*.join", "*.log", "lock", "scratch")
        shutil.copytree(work, target, ignore=unwanted)


if __name__ == "__main__":
    main()
