"""Time the reading and tokenising of 400,000 MNLI rows in each format, with the peak memory.

Usage: scripts/bench load_data MNLI.jsonl [--model M] [--rows N]
The file's rows are repeated, each copy with its own number in both texts. Parquet needs pyarrow.
"""

import argparse
import csv
import gzip
import importlib.util
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "load_examples"


def write_files(source: Path, count: int, folder: Path) -> None:
    seeds = [json.loads(line) for line in source.read_text(encoding="utf-8").splitlines()]
    rows = []
    for i in range(count):
        copy, row = i // len(seeds), seeds[i % len(seeds)]
        texts = {key: f"{copy} {row[key]}" for key in ("premise", "hypothesis")}
        rows.append({**texts, "label": row["label"]})
    with (folder / "rows.jsonl").open("w") as out:
        out.writelines(json.dumps(row) + "\n" for row in rows)
    with (folder / "rows.jsonl").open("rb") as plain, gzip.open(folder / "rows.jsonl.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as out:
        writer = csv.DictWriter(out, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    if importlib.util.find_spec("pyarrow"):
        table = importlib.import_module("pyarrow").Table.from_pylist(rows)
        importlib.import_module("pyarrow.parquet").write_table(table, folder / "rows.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="JSON Lines with premise, hypothesis and label")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_files(args.source, args.rows, Path(folder))
        for path in sorted(Path(folder).iterdir()):
            command = [str(PROGRAM), args.model, str(path), "mnli"]
            runs = [json.loads(subprocess.check_output(command)) for _ in range(args.repeats)]
            seconds, last = statistics.median(run["seconds"] for run in runs), runs[-1]
            print(
                f"{path.name:14} {path.stat().st_size / 1e6:4.0f} MB {last['rows']} rows "
                f"{seconds:5.2f} s, peak {last['peak_mb']} MiB, tokens {last['tokens_hash']}"
            )


if __name__ == "__main__":
    main()
