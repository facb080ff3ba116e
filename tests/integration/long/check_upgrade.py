"""What the last release stored is finished and read by this program, as docs/clusters.md says to upgrade.

DROVER_OLD_BIN names a build of that release. Runs that span the upgrade must give undisturbed runs' bytes.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from cluster import Cluster, command_config, long_config, send
from stored_runs import model_blobs
from support import (
    GPT2,
    drover,
    qa_rows,
    read_jsonl,
    result_bytes,
    started,
    summary,
    until,
    write_config,
    write_jsonl,
)
from test_stored_runs import assert_holds

if "DROVER_OLD_BIN" not in os.environ:
    pytest.exit("set DROVER_OLD_BIN to the program of the last release", 2)
OLD = str(Path(os.environ["DROVER_OLD_BIN"]).resolve())
SCORES = ["validation_accuracy", "comparisons", "forgetting", "samples"]


@contextlib.contextmanager
def old_program():
    with mock.patch("support.DROVER", OLD), mock.patch("cluster.DROVER", OLD):
        yield


def pipeline(seed, steps=6):
    """A sweep, two stages with held-out rows, and validation. The seed keeps runs from sharing jobs."""
    config = long_config(steps)
    config["experiment"] |= {"name": "nightly", "seed": seed}
    talk, judge = config["progressive_stages"]
    # Numerics versions 1 and 2 sum alike up to three micro-batches, if none has rows that share a prefix.
    for stage in (talk, judge):
        stage["training"] |= {"batch_size": 2, "micro_batch_size": 1}
    held = write_jsonl("held.jsonl", qa_rows(4, seed=2))
    talk["eval_dataset"] = {"path": held, "exact_match": True, "max_new_tokens": 3}
    talk["training"]["eval_steps"] = max(steps // 10, 3)
    judge["eval_dataset"] = config["mnli_validation"]["splits"]["matched"]
    return config


def grid(seed):
    config = pipeline(seed)
    del config["precision_sweep"]
    return config | {"grid": {"progressive_stages.1.training.learning_rate": [0.001, 0.01]}}


def command(*argv):
    return command_config(*argv, "{n}", parameters={"n": [1, 2]})


def calm(config, folder):
    """An undisturbed run by the old program."""
    with old_program():
        drover("run", write_config(config), "--threads", 1, "--set", f"experiment.output_dir={folder}")
    return folder


def variants(folder):
    return sorted(path.parent for path in Path(folder).glob("*/summary.json")) or [Path(folder)]


def assert_same_results(folder, expected):
    """`folder` may have more files and fields than the old program wrote to `expected`."""
    for now, then in zip(variants(folder), variants(expected), strict=True):
        assert_holds(summary(now), {key: summary(then)[key] for key in SCORES})
        found = result_bytes(now)
        for name, content in result_bytes(then).items():
            if name.endswith(".jsonl"):
                assert_holds(read_jsonl(now / name), read_jsonl(then / name), name)
            elif name.endswith(".json"):
                assert_holds(json.loads(found[name]), json.loads(content), name)
            elif not name.endswith(".md"):
                assert found[name] == content, name
        assert losses(now) == losses(then)


def losses(folder):
    return [(line["stage"], line["step"], line.get("loss")) for line in read_jsonl(folder / "metrics.jsonl")]


def fetch(cluster, run, folder, status=0):
    cluster.call("wait", run, status=status)
    cluster.call("fetch", run, "--output", folder, status=None)
    return folder


def test_a_cluster_is_upgraded_with_finished_half_trained_and_queued_runs(cluster):
    flaky = command("sh", "-c", f"test -e {Path.cwd()}/mended")
    done = {"pipeline": pipeline(1), "grid": grid(2), "command": command("echo"), "failed": flaky}
    stopped = {"cancelled": pipeline(3, 600), "half": pipeline(4, 600)}
    queued = {"queued": pipeline(5), "queued-grid": grid(6), "queued-command": command("echo", "later")}
    runs = {}

    with old_program():
        worker = cluster.start().worker("a", "--allow-commands")
        for name, config in done.items():
            runs[name] = cluster.submit(config)
            fetch(cluster, runs[name], f"old/{name}", status=int(name == "failed"))
        logs = {name: cluster.log(runs[name]) for name in done}
        statuses = {name: cluster.ask("status", runs[name]) for name in done}
        for name, stage in [("cancelled", "talk"), ("half", "judge")]:
            worker.end(signal.SIGTERM)
            worker = cluster.worker("a", "--allow-commands")  # hold_at needs a log without earlier runs
            runs[name] = cluster.submit(stopped[name])
            executor = cluster.hold_at(worker, runs[name], f"train {stage}", 45)
            if name == "cancelled":
                cluster.call("cancel", runs[name])
                send(executor, signal.SIGCONT)
        runs |= {name: cluster.submit(config) for name, config in queued.items()}
        assert cluster.coordinator.end(signal.SIGTERM) == 0
        worker.end()
    joins = [shutil.copy(path, path.name) for path in (cluster.worker_join, cluster.client_join)]
    cluster.worker_join, cluster.client_join = joins

    cluster.start()
    with old_program():
        assert "upgrade" in cluster.call("status", status=None).stderr
        stale = cluster.worker("stale", wait=False)
        assert stale.wait() == 2 and "upgrade" in stale.log()
    cluster.call("backup", "--output", "backup")
    for name in done:
        assert cluster.log(runs[name]) == logs[name]
        assert_holds(cluster.ask("status", runs[name]), statuses[name], name)
        fetch(cluster, runs[name], f"new/{name}", status=int(name == "failed"))
        for now, then in zip(variants(f"new/{name}"), variants(f"old/{name}"), strict=True):
            assert_holds(summary(now), summary(then), name)
        old_files = {
            p.relative_to(f"old/{name}") for p in Path("old", name).rglob("*") if "tfevents" not in p.name
        }
        assert all(Path("new", name, path).exists() for path in old_files)
    for name in ["pipeline", "grid"]:
        assert_same_results(f"new/{name}", f"old/{name}")

    cached = {
        path: path.stat().st_ino for path in Path("a-cache/blobs").iterdir() if path.name in model_blobs()
    }
    cluster.worker("a", "--allow-commands")
    Path("mended").touch()
    for name in ["failed", "cancelled"]:
        cluster.call("retry", runs[name])
    for name in ["failed", *stopped, *queued]:
        assert summary(fetch(cluster, runs[name], f"new/{name}"))["status"] == "succeeded"
    for name in stopped:
        assert "resuming after step" in cluster.log(runs[name])
    assert "numerics" in str(summary("new/half")["warnings"])
    assert cached and cached == {path: path.stat().st_ino for path in cached}
    for name, config in [
        *stopped.items(),
        ("queued", queued["queued"]),
        ("queued-grid", queued["queued-grid"]),
    ]:
        assert_same_results(f"new/{name}", calm(config, f"calm/{name}"))

    again = fetch(cluster, cluster.submit(done["pipeline"]), "new/again")
    assert_same_results(again, "old/pipeline")
    assert "other rows" not in drover("compare", "new/queued", again).stderr
    history = json.loads(cluster.call("history", "--name", "nightly", "--json", status=None).stdout)
    assert len(history["runs"]) == 7

    cluster.call("gc")
    assert_same_results(fetch(cluster, runs["pipeline"], "after-gc"), "old/pipeline")
    cluster.call("gc", "--keep", 0)
    assert not cluster.ask("status")["runs"]
    assert json.loads(cluster.call("history", "--name", "nightly", "--json", status=None).stdout) == history
    cluster.coordinator.end(signal.SIGTERM)
    with old_program():
        assert "newer" in drover("coordinator", "--state", cluster.state, status=None).stderr

    with Cluster("backup") as restored:
        restored.start().worker("b", "--allow-commands")
        assert_same_results(fetch(restored, runs["half"], "restored"), "calm/half")


def test_a_local_run_that_was_stopped_half_way_is_finished():
    config = pipeline(1, 1500)
    path = write_config(config, "local.yaml")
    with old_program(), started("run", path, "--threads", 1, stderr=subprocess.DEVNULL) as run:
        local = Cluster("out/.drover")
        until(lambda: local.client_join.exists() and local.ask("status")["runs"], "the run")
        until(lambda: (local.job(1, "train judge")["progress"] or {"done": 0})["done"] > 45, "a checkpoint")
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    drover("run", path, "--threads", 1)
    assert_same_results("out", calm(config, "calm"))
    with local:
        runs = local.start().ask("status")["runs"]
        assert any("resuming after step" in local.log(run["run"]) for run in runs)
    drover("gc", "--state", "out", "--keep", 0)


def test_old_output_folders_and_adapters_are_read():
    uses = [
        ("generate", "--adapter", "old/adapters/talk", "--prompt", "Q: the cat\nA:", "--max-new-tokens", 8),
        ("adapter", "inspect", "old/adapters/talk"),
        ("adapter", "inspect", "old/adapters/judge"),
        ("adapter", "inspect", "old/config.resolved.yaml"),
        ("adapter", "diff", "old/adapters/talk", "other/adapters/talk"),
        ("compare", "old", "other", "--threshold", 10_000),
    ]
    with old_program():
        calm(pipeline(1), "old"), calm(pipeline(2), "other"), calm(grid(3), "grid")
        answers = [json.loads(drover(*use, "--json").stdout) for use in uses]
        drover("adapter", "merge", "old/adapters/talk", "--output", "merged-old")
    for use, answer in zip(uses, answers, strict=True):
        assert_holds(json.loads(drover(*use, "--json").stdout), answer, " ".join(map(str, use)))
    drover("adapter", "merge", "old/adapters/talk", "--output", "merged-new")
    assert (
        Path("merged-new/model.safetensors").read_bytes() == Path("merged-old/model.safetensors").read_bytes()
    )

    for folder in ["old", "grid"]:
        Path(folder, "report.html").unlink()
        drover("report", folder)
        assert "judge" in Path(folder, "report.html").read_text()
    drover("run", "old/config.resolved.yaml", "--threads", 1, "--set", "experiment.output_dir=new")
    assert_same_results("new", "old")
    drover("compare", "old", "new", "--threshold", 10_000, "--fail-on-accuracy")
    assert (
        len(json.loads(drover("history", "old", "other", "new", "--json", status=None).stdout)["runs"]) == 3
    )

    drover(
        "predict",
        "--model",
        GPT2,
        "--adapter",
        "old/adapters/judge",
        "--input",
        "dev.jsonl",
        "--output",
        "p.jsonl",
    )
    (validated,) = Path("old/validation/judge").glob("*.jsonl")
    assert [line["prediction"] for line in read_jsonl("p.jsonl")] == [
        line["prediction"] for line in read_jsonl(validated)
    ]
    drover("export", "old/adapters/talk", "--format", "gguf", "--output", "talk.gguf")
    assert Path("talk.gguf").read_bytes().startswith(b"GGUF")
