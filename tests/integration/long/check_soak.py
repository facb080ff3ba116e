"""Run after run under random faults, watching bytes, memory, descriptors and disk.

One worker is never restarted, nor is the coordinator in the second half, so that a leak has time to show.
Two of the three workers listen for links, so teams and blobs take both a link and the relay.
"""

import collections
import contextlib
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import test_search
from cluster import children, command_config, long_config, send
from support import GPT2, drover, mnli_rows, qa_rows, until, write_config, write_jsonl
from test_evaluation import tasks
from test_practice import coin, practice
from test_preferences import dpo_stage, many_pairs
from test_tensor_parallel import LINKED, with_team

MINUTES = float(os.environ.get("SOAK_MINUTES", "20"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
LEASE_S = 2
ROUND_S = 12  # the rest of a round is spent idle, which keeps the load low
WORKER_OPTIONS = ["--cache-size", "2M", "--allow-commands"]
OPTIONS = {"steady": [*LINKED, "--label", "is=steady"], "a": LINKED, "b": []}
ALLOWED_GROWTH = {"MiB resident": 4, "descriptors": 4, "MiB on disk": 2}


def usage(name, pid, folder):
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    figures = {
        (name, "MiB resident"): resident_pages * os.sysconf("SC_PAGESIZE") / 2**20,
        (name, "descriptors"): len(os.listdir(f"/proc/{pid}/fd")),
    }
    if folder:
        figures[name, "MiB on disk"] = sum(path.lstat().st_size for path in Path(folder).rglob("*")) / 2**20
    return figures


class Soak:
    def __init__(self, cluster):
        self.cluster = cluster.start("--lease", LEASE_S)
        self.random = random.Random(SEED)
        self.steady = self.start_worker("steady")
        self.victims = {name: self.start_worker(name) for name in ("a", "b")}
        self.faults = collections.Counter()
        self.retried = self.linked = 0
        self.executors = set()

    def start_worker(self, name):
        return self.cluster.worker(name, *WORKER_OPTIONS, *OPTIONS[name])

    def strike(self, coordinator_too):
        kinds = ["kill worker", "stop worker", "freeze worker", "kill executor"]
        kind = self.random.choice(kinds + ["kill coordinator"] * coordinator_too)
        busy = [name for name, worker in self.cluster.workers().items() if worker["run"] and name != "steady"]
        name = self.random.choice(busy or list(self.victims))
        victim = self.victims[name]
        self.faults[kind] += 1
        if kind == "kill coordinator":
            self.cluster.coordinator.end()
            self.cluster.start("--lease", LEASE_S)
        elif kind == "kill executor":
            for pid in children(victim.pid):
                send(pid, signal.SIGKILL)
        elif kind == "freeze worker":
            victim.send_signal(signal.SIGSTOP)
            time.sleep(self.random.uniform(0.5, 1.5) * LEASE_S)
            victim.send_signal(signal.SIGCONT)
        else:
            assert victim.poll() is None, victim.log()
            victim.end(signal.SIGKILL if kind == "kill worker" else signal.SIGTERM)
            self.victims[name] = self.start_worker(name)

    def round(self, config, coordinator_too):
        run = self.cluster.submit(config)
        # Two faults cannot use up a job's retries, so every run must succeed.
        for _ in range(2):
            time.sleep(self.random.uniform(0, 0.4))
            self.strike(coordinator_too)
        self.retried += self.cluster.finish(run)["jobs"]["retried"]
        self.linked += "from other workers" in self.cluster.log(run)
        self.settle()

    def settle(self):
        until(lambda: [w["status"] for w in self.cluster.workers().values()] == ["idle"] * 3)
        # With the run forgotten, the next cannot come from the cache.
        self.cluster.call("gc", "--keep", 0)

    def measure(self):
        """Always after the same job: an executor keeps its memory, but a command or a sweep frees it."""
        stage = {"name": "same", "dataset": write_jsonl("same.jsonl", qa_rows(4)), "labels": {"is": "steady"}}
        config = {"experiment": {"base_model": GPT2}, "progressive_stages": [stage]}
        self.cluster.call("wait", self.cluster.submit(config))
        self.settle()
        figures = usage("coordinator", self.cluster.coordinator.pid, "state")
        figures |= usage("worker", self.steady.pid, "steady-cache")
        self.executors.add(self.steady.executor())
        return figures | usage("executor", self.steady.executor(), None)


def every_kind_of_job():
    """Each config's data is in a folder of its own."""

    def shared():
        config = long_config(100)
        config["progressive_stages"][0]["training"]["data_parallel"] = 2
        return config

    def pipeline():
        stages = [coin(), practice(training={"max_steps": 40}), dpo_stage(many_pairs(16), max_steps=40)]
        return {"progressive_stages": stages, "evaluation": {"targets": ["base", "prefer"], "tasks": tasks()}}

    def classifier():
        rows = {"path": write_jsonl("nli.jsonl", mnli_rows(60)), "holdout": 0.2}
        training = {"max_steps": 100, "save_steps": 20, "micro_batch_size": 1, "data_parallel": 2}
        stage = {
            "name": "c",
            "task": "classify",
            "finetuning_type": "full",
            "dataset": rows,
            "training": training,
        }
        return {"progressive_stages": [stage]}

    def commands():
        return command_config(
            "sh",
            "-c",
            "sleep 0.2; echo $0 >n.txt",
            "{n}",
            parameters={"n": [1, 2, 3]},
            outputs=["n.txt"],
            repeats=2,
        )

    def search():
        return test_search.config(later=True)

    def team():
        config = long_config(8)
        del config["precision_sweep"]
        config["progressive_stages"][0] |= {"finetuning_type": "full", "adapter_config": None}
        for stage in config["progressive_stages"]:
            stage["training"]["save_steps"] = 2
        return with_team(config, 2)

    def spread():
        """A file that is large enough to pass from worker to worker."""
        Path("data.bin").write_bytes(random.Random(0).randbytes(3 << 19))
        script = "sleep 0.3; sha256sum data.bin >sum.txt; echo $0"
        keys = {
            "files": [os.path.abspath("data.bin")],
            "outputs": ["sum.txt"],
            "parameters": {"n": [1, 2, 3]},
        }
        return command_config("sh", "-c", script, "{n}", **keys)

    for make in [lambda: long_config(100), team, spread, shared, pipeline, classifier, commands, search]:
        with contextlib.chdir(tempfile.mkdtemp(dir=".")):
            config = {"experiment": {"base_model": GPT2, "output_dir": "out"}, **make()}
        yield config


def results(folder):
    kinds = {"adapters", "models", "validation", "tasks", "practice", "commands"}
    paths = [path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()]
    found = {
        path: Path(folder, path).read_bytes()
        for path in paths
        if kinds & set(path.parts) and path.parts[0][0] != "."
    }
    assert found
    return found


def undisturbed(config):
    drover(
        "run", write_config(config), "--threads", 1, "--allow-commands", "--set", "experiment.output_dir=calm"
    )
    return results("calm")


def test_soak(cluster):
    configs = list(every_kind_of_job())
    expected = [undisturbed(config) for config in configs]

    soak, samples, rounds = Soak(cluster), [], 0
    start = time.monotonic()
    while (part := (time.monotonic() - start) / (60 * MINUTES)) < 1:
        began = time.monotonic()
        soak.round(configs[rounds % len(configs)], coordinator_too=part < 0.5)
        assert results("out") == expected[rounds % len(configs)], f"round {rounds}"
        rounds += 1
        if part >= 0.5:
            samples.append(soak.measure())
        time.sleep(max(0, began + ROUND_S - time.monotonic()))

    print(f"\n{rounds} runs gave the right bytes, with {soak.retried} retries after {dict(soak.faults)}.")
    print(f"{soak.linked} fetched over links. The steady worker's measured executors: {len(soak.executors)}.")
    grown = []
    for key in samples[-1]:
        early, late = (
            max(s.get(key, 0) for s in half)
            for half in (samples[: len(samples) // 2], samples[len(samples) // 2 :])
        )
        print(f"{key[0]}, most {key[1]}: {early:.1f} in the third quarter, {late:.1f} in the last")
        grown += [key] * (late > early + ALLOWED_GROWTH[key[1]])
    assert not grown
    assert soak.linked
