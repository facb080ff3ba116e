"""Checks of command sweeps that need a quiet machine.

hyperfine   our medians beside hyperfine's, on real commands
baseline    a program made 10% slower, and sweeps of a build against itself, at a threshold of 5%
many        the time to run, fetch and report 1,000 and 10,000 commands, and to open the report
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DROVER = str(Path(os.environ.get("DROVER_BIN", ROOT / "build/drover")).resolve())
LOOP = ["awk", "BEGIN { for (i = 0; i < {turns}; i++) sum += i }"]


def call(*argv: object) -> str:
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True).stdout


def write_config(folder: Path, **command: object) -> Path:
    config = {"experiment": {"output_dir": str(folder / "out")}, "precision_sweep": {"command": command}}
    (folder / "run.yaml").write_text(json.dumps(config))
    return folder / "run.yaml"


def sweep(folder: Path, **command: object) -> Any:
    config = write_config(folder, exclusive=True, **command)
    return json.loads(call(DROVER, "run", config, "--allow-commands", "--json"))["sweep"]


def against_hyperfine(folder: Path, repeats: int) -> bool:
    text = folder / "numbers.txt"
    text.write_text("".join(f"{n * 7919 % 1000003}\n" for n in range(200_000)))
    commands = [
        ["true"],
        ["sleep", "0.05"],
        ["sha256sum", str(text)],
        ["gzip", "-kf", str(text)],
        ["sort", "-n", "--parallel=1", "-o", "/dev/null", str(text)],
        [sys.executable, "-c", "pass"],
    ]
    print("| Command | Drover's median | hyperfine's median | Its range | Its deviation | Agree |")
    print("|---|--:|--:|--:|--:|---|")
    agreed = []
    for argv in commands:
        ours: list[float] = []
        theirs: list[float] = []
        for _ in range(3):  # in turns, since the machine drifts
            ours += sweep(folder, argv=argv, warmup=3, repeats=repeats)[0]["times_s"]
            options = ["-N", "--warmup", 3, "--runs", repeats, "--export-json", folder / "theirs.json"]
            call("hyperfine", *options, " ".join(argv))
            theirs += json.loads((folder / "theirs.json").read_text())["results"][0]["times"]
        median, reference = 1000 * statistics.median(ours), 1000 * statistics.median(theirs)
        low, high, deviation = 1000 * min(theirs), 1000 * max(theirs), 1000 * statistics.stdev(theirs)
        agreed.append(low <= median <= high)
        print(
            f"| `{Path(argv[0]).name}` | {median:.2f} ms | {reference:.2f} ms | {low:.2f} to {high:.2f} ms "
            f"| {deviation:.2f} ms | {'yes' if agreed[-1] else 'NO'} |"
        )
    return all(agreed)


def against_baseline(folder: Path, repeats: int, sweeps: int, turns: int) -> bool:
    def alarms(other: str) -> int:
        # "N.0" is another value of the parameter, and the same work.
        keys = {"parameters": {"turns": [str(turns), other]}, "baseline": {"turns": str(turns)}}
        rows = [
            sweep(folder, argv=LOOP, warmup=1, repeats=repeats, threshold=5, **keys)[1] for _ in range(sweeps)
        ]
        ratios = [row["ratio_to_baseline"] for row in rows]
        count = sum(row["regression"] for row in rows)
        median_ms = 1000 * statistics.median(row["median_s"] for row in rows)
        print(
            f"{other} turns ({median_ms:.0f} ms) against {turns}: {count} alarms in {sweeps} sweeps of",
            end=" ",
        )
        print(f"{repeats} repeats; ratios from {min(ratios):.3f} to {max(ratios):.3f}")
        return count

    caught, false_alarms = alarms(str(turns * 11 // 10)), alarms(f"{turns}.0")
    return caught >= 0.9 * sweeps and false_alarms <= 0.1 * sweeps


def timed(*argv: object) -> float:
    start = time.monotonic()
    call(*argv)
    return time.monotonic() - start


def open_report(path: Path) -> tuple[float, float]:
    """Seconds until it is drawn, and to filter its commands."""
    sys.path.insert(0, str(ROOT / "tests/integration"))
    with __import__("browser").Browser() as browser:
        start = time.monotonic()
        browser.get(path.as_uri())
        browser.value("document.body.offsetHeight")
        drawn = time.monotonic()
        browser.find_element("css selector", "#commands input").send_keys("7")
        browser.value("document.body.offsetHeight")
        return drawn - start, time.monotonic() - drawn


def many(folder: Path, counts: list[int]) -> bool:
    print("| Commands | Run | Fetch | Report | Compare | Open in Chromium | Filter |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    each = []
    for count in counts:
        state, out = folder / f"state{count}", folder / f"out{count}"
        parameters = {"a": list(range(count // 100)), "b": list(range(100))}
        config = write_config(folder, argv=["echo", '{"a": {a}, "b": {b}}'], parameters=parameters)
        coordinator = subprocess.Popen(
            [DROVER, "coordinator", "--state", state],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert coordinator.stdout and any("listening on" in line for line in coordinator.stdout)
        options = ["--join", str(state / "worker.join"), "--cache", str(state / "cache"), "--allow-commands"]
        worker = subprocess.Popen([DROVER, "worker", *options], stderr=subprocess.DEVNULL)
        try:
            join = ["--join", state / "client.join"]
            seconds = [
                timed(DROVER, "wait", call(DROVER, "submit", config, *join).strip(), *join),
                timed(DROVER, "fetch", 1, "--output", out, *join),
                timed(DROVER, "report", out),
                timed(DROVER, "compare", out, out),
            ]
        finally:
            for process in (worker, coordinator):
                process.terminate()
                process.wait()
        each.append((seconds[1] + seconds[2]) / count)
        print(
            f"| {count:,} |", *(f"{value:.2f} s |" for value in [*seconds, *open_report(out / "report.html")])
        )
    return each[-1] <= 2 * each[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["hyperfine", "baseline", "many"])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--sweeps", type=int, default=20)
    parser.add_argument("--turns", type=int, default=2_000_000, help="of the loop that baseline times")
    parser.add_argument("--counts", type=int, nargs="+", default=[1000, 10000], help="each above 100")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.check == "hyperfine":
            passed = against_hyperfine(folder, args.repeats)
        elif args.check == "baseline":
            passed = against_baseline(folder, args.repeats, args.sweeps, args.turns)
        else:
            passed = many(folder, args.counts)
    sys.exit(0 if passed else "the check failed")


if __name__ == "__main__":
    main()
