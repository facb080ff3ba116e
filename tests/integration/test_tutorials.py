"""Each tutorial's commands, as they are written, with tiny models and local rows in place of the hub's."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from support import DROVER, HANG_S, MODELS, ROOT, read_jsonl, summary, write_jsonl


def follow(name, replacements):
    """A block of YAML is saved under the name in its first line, and a block of sh is run."""
    text = (ROOT / "docs/tutorials" / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    script = "".join(
        f"cat >{block.split()[1]} <<'END'\n{block}END\n" if language == "yaml" else block
        for language, block in re.findall(r"```(sh|yaml)\n(.*?)```", text, re.DOTALL)
    )
    for link, target in {
        "build": Path(DROVER).parent,
        "configs": ROOT / "configs",
        "deploy": ROOT / "deploy",
    }.items():
        Path(link).symlink_to(target)
    with Path("log").open("w") as log:
        shell = subprocess.Popen(["bash", "-ec", script], stdout=log, stderr=log, start_new_session=True)
    try:
        assert shell.wait(HANG_S) == 0, Path("log").read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return Path("log").read_text()


def test_from_a_csv_to_predictions():
    follow("classifier.md", {"sentence-transformers/all-MiniLM-L6-v2": MODELS / "bert"})
    (stage,) = summary("runs/tickets/out")["stages"]
    lines = read_jsonl("runs/tickets/labelled.jsonl")
    assert len(stage["labels"]) == 5 and len(lines) == 20
    assert all(line["prediction"] in stage["labels"] for line in lines)


def test_from_mixed_data_to_a_gguf_file():
    row = {
        "question": "Which barks?",
        "choices": {"text": ["cat", "dog"], "label": ["A", "B"]},
        "answerKey": "B",
    }
    local = f"task: arc_easy, dataset: {write_jsonl('arc.jsonl', [row] * 2)}"
    follow("chat.md", {"HuggingFaceTB/SmolLM2-135M-Instruct": MODELS / "llama", "task: arc_easy": local})
    scored = {(entry["target"], entry["task"]) for entry in summary("runs/clerk/out")["evaluation"]}
    assert scored == {(target, task) for target in ["base", "clerk"] for task in ["orders", "arc_easy"]}
    assert Path("runs/clerk/clerk.gguf").read_bytes()[:4] == b"GGUF"


def test_a_nightly_benchmark_on_two_workers():
    # The threshold keeps a busy machine's timings from counting as a regression.
    lenient = "--threshold 1000000"
    follow(
        "nightly.md",
        {"gzip.yaml results": f"gzip.yaml results {lenient}", "results/runs": f"results/runs {lenient}"},
    )
    nights = list(Path("runs/nights/results/runs").iterdir())
    rows = [
        (row["worker"], row["parameters"]["level"]) for night in nights for row in summary(night)["sweep"]
    ]
    assert sorted(rows) == [(worker, level) for worker in ["left", "right"] for level in [1, 1, 9, 9]]
    assert "bytes" in Path("runs/nights/results/history.html").read_text()
