"""What a job costs the cluster: `rate` beside Dask distributed, `distance` over a long link, and `scale`."""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rounds
from slow_link import slow_link

WORKERS = 2


@contextlib.contextmanager
def started(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def coordinator(build: Path) -> Iterator[tuple[Path, int]]:
    """Its state is beside the build, not in a temporary folder, which may be in memory and never flush."""
    with (
        tempfile.TemporaryDirectory(dir=build) as state,
        started(build / "drover", "coordinator", "--state", state) as process,
    ):
        if not process.stdout or not process.stdout.readline():
            raise SystemExit("the coordinator did not start")
        yield Path(state), process.pid


def output_of(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(part) for part in command]))


def nothing(_index: int) -> None:
    pass


def rate(build: Path, jobs: int, round_count: int) -> None:
    """Each side is timed from submitting until its client knows that every job is done."""
    from distributed import Client, LocalCluster, wait

    with contextlib.ExitStack() as stack:
        state, _ = stack.enter_context(coordinator(build))
        for index in range(WORKERS):
            options = ["--join", state / "worker.join", "--threads", 1, "--cache", state / f"cache{index}"]
            stack.enter_context(started(build / "drover", "worker", "--name", f"w{index}", *options))
        cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, dashboard_address=None)
        client = stack.enter_context(Client(stack.enter_context(cluster)))

        def ours() -> tuple[float, rounds.Outputs]:
            return output_of(build / "cluster_load", state, jobs)["seconds"], []

        def dask() -> tuple[float, rounds.Outputs]:
            start = time.perf_counter()
            futures = client.map(nothing, range(jobs), pure=False)
            wait(futures)
            seconds = time.perf_counter() - start
            # Dask goes on working while it forgets them, which must not fall in the next round.
            del futures
            while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                time.sleep(0.1)
            return seconds, []

        records = rounds.interleave({"Drover": ours, "Dask": dask}, round_count)
    rounds.report(f"{jobs:,} jobs that do nothing, {WORKERS} workers", records, "Drover", "Dask")
    for name, record in records.items():
        print(f"  {name}: {jobs / statistics.median(record.seconds):,.0f} jobs a second")


def distance(build: Path, jobs: int, round_count: int) -> None:
    """Each side is timed from the start of `submit --wait` until it has written the output folder."""
    command = {
        "argv": ["sh", "-c", "echo $0 > n", "{n}"],
        "parameters": {"n": list(range(jobs))},
        "outputs": ["n"],
    }

    def side(stack: contextlib.ExitStack, round_trip_s: float) -> Callable[[], tuple[float, rounds.Outputs]]:
        state, _ = stack.enter_context(coordinator(build))
        joins = {role: state / f"{role}.join" for role in ("worker", "client")}
        for role, join in joins.items() if round_trip_s else ():
            joins[role] = state / f"far-{role}.join"
            stack.enter_context(slow_link(join, joins[role], round_trip_s))
        options = ["--join", joins["worker"], "--threads", 1, "--cache", state / "cache", "--allow-commands"]
        stack.enter_context(started(build / "drover", "worker", *options))
        config = {
            "experiment": {"output_dir": str(state / "out")},
            "precision_sweep": {"workloads": ["command"], "command": command},
        }
        (state / "run.yaml").write_text(json.dumps(config))
        submit = [
            str(part)
            for part in (build / "drover", "submit", state / "run.yaml", "--wait", "--join", joins["client"])
        ]

        def run() -> tuple[float, rounds.Outputs]:
            shutil.rmtree(state / "out", ignore_errors=True)
            start = time.perf_counter()
            subprocess.run(submit, check=True, capture_output=True)
            seconds = time.perf_counter() - start
            assert len(list(state.glob("out/commands/*/n"))) == jobs
            return seconds, []

        return run

    with contextlib.ExitStack() as stack:
        records = rounds.interleave({"loopback": side(stack, 0), "50 ms": side(stack, 0.05)}, round_count)
    rounds.report(f"{jobs:,} short commands on one worker, fetching included", records, "loopback", "50 ms")


def cpu_seconds(pid: int) -> float:
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def peak_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def latencies(seconds: list[float]) -> str:
    return f"median {1e3 * statistics.median(seconds):.1f} ms, worst {1e3 * max(seconds):.0f} ms"


def scale(build: Path, jobs: int, workers: int) -> None:
    """The coordinator's CPU time leaves out that of connecting, which would flatter the larger run."""
    costs = []
    for count in (jobs // 10, jobs):
        with coordinator(build) as (state, pid):
            command = [str(part) for part in (build / "cluster_load", state, count, workers)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
                assert load.stdout
                load.stdout.readline()
                before = cpu_seconds(pid)
                seen = json.load(load.stdout)
            costs.append((cpu_seconds(pid) - before) / count)
            print(f"{count:,} jobs, {workers:,} workers: peak {peak_mb(pid):.0f} MB")
            print(f"  a job: {1e6 * costs[-1]:.0f} us of CPU, {1e6 * seen['seconds'] / count:.0f} us in all")
            print(f"  status with the queue full: {latencies(seen['status_queued_s'])}")
            print(f"  status while it drains: {latencies(seen['status_working_s'])}")
    print(f"A job costs {costs[1] / costs[0]:.2f}x as much CPU at {jobs:,} as at {jobs // 10:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["rate", "distance", "scale"], help="default: all")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument(
        "--jobs", type=int, help="default: 10,000 for rate, 1,000 for distance and 100,000 for scale"
    )
    parser.add_argument("--workers", type=int, default=1000, help="for scale")
    parser.add_argument("--rounds", type=int, default=5, help="for rate and distance")
    args = parser.parse_args()
    if args.part in (None, "rate"):
        rate(args.build, args.jobs or 10_000, args.rounds)
    if args.part in (None, "distance"):
        distance(args.build, args.jobs or 1000, args.rounds)
    if args.part in (None, "scale"):
        scale(args.build, args.jobs or 100_000, args.workers)


if __name__ == "__main__":
    main()
