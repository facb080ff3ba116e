"""Workers' caches and the coordinator's store."""

import hashlib
import random
import signal
from pathlib import Path

from cluster import command_config, undisturbed
from support import GPT2, full_config, qa_rows, read_jsonl, result_bytes, write_jsonl

MIB = 1 << 20


def checksum_config(seed, size):
    """A job that fails unless its file arrives whole. Returns the config and the name of the file's blob."""
    data = random.Random(seed).randbytes(size)
    Path("data.bin").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()
    return command_config("sh", "-c", f"sha256sum data.bin | grep -q {digest}", files=["data.bin"]), digest


def run_and_log(cluster, config):
    run = cluster.submit(config)
    cluster.call("wait", run)
    return cluster.log(run)


def folder_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


def test_a_cache_survives_a_restart_and_a_corrupt_entry_is_fetched_again(cluster):
    config, digest = checksum_config(0, 3 * MIB + 5)
    worker = cluster.start().worker("a", "--allow-commands")
    assert "fetched 3.0 MiB" in run_and_log(cluster, config)
    worker.end(signal.SIGTERM)
    cluster.worker("a", "--allow-commands")
    assert "fetched" not in run_and_log(cluster, config)
    with Path("a-cache/blobs", digest).open("r+b") as entry:
        entry.write(b"rot")
    assert "corrupt" in run_and_log(cluster, config)


def test_a_cache_keeps_to_its_limit_yet_runs_a_job_that_exceeds_it(cluster):
    cluster.start().worker("a", "--allow-commands", "--cache-size", "2.5M")
    digests = []
    for seed in range(3):
        config, digest = checksum_config(seed, MIB)
        run_and_log(cluster, config)
        digests.append(digest)
    assert [Path("a-cache/blobs", digest).exists() for digest in digests] == [False, True, True]
    assert "--cache-size" in run_and_log(cluster, checksum_config(3, 3 * MIB)[0])
    assert folder_bytes("a-cache/blobs") <= 2.5 * MIB


def saving_every_step():
    config = full_config(steps=100)
    del config["precision_sweep"], config["mnli_validation"], config["progressive_stages"][1]
    config["progressive_stages"][0]["training"]["save_steps"] = 1
    return config


def test_a_cache_that_is_too_small_keeps_what_a_stage_has_yet_to_upload(cluster):
    cluster.start().worker("a", "--cache-size", "1K")
    run = cluster.submit(saving_every_step())
    assert cluster.finish(run)["jobs"]["retried"] == 0
    assert "cannot upload" not in cluster.log(run)
    assert folder_bytes("a-cache/blobs") <= 1024


def test_a_checkpoint_does_not_grow_with_the_number_before_it(cluster):
    cluster.start().worker("a")
    cluster.finish(cluster.submit(saving_every_step()))
    assert [line["step"] for line in read_jsonl("out/metrics.jsonl")] == list(range(1, 101))
    cluster.call("gc")
    assert len(list(Path("state/blobs").iterdir())) < 30


def test_transfers_carry_on_from_partial_files(cluster):
    config, digest = checksum_config(0, 3 * MIB)
    cluster.start().worker("a", "--allow-commands")
    partials = [Path(folder, "blobs", digest + ".part") for folder in ("state", "a-cache")]
    for partial in partials:
        partial.write_bytes(Path("data.bin").read_bytes()[: MIB + 7])
        partial.with_name("same-file").hardlink_to(partial)
    run_and_log(cluster, config)
    for partial in partials:
        assert partial.with_name("same-file").samefile(partial.with_suffix(""))


def test_workers_can_share_a_cache(cluster):
    config, _ = checksum_config(0, 4 * MIB)
    config["precision_sweep"]["command"]["argv"].append("{n}")
    config["precision_sweep"]["command"]["parameters"] = {"n": list(range(6))}
    cluster.start()
    for name in "abc":
        cluster.worker(name, "--allow-commands", "--cache", "common", "--cache-size", "1M")
    assert cluster.finish(cluster.submit(config))["jobs"]["retried"] == 0


def test_a_corrupt_blob_on_the_coordinator_is_never_used(cluster):
    config, digest = checksum_config(0, MIB)
    run = cluster.start().submit(config)
    (cluster.state / "blobs" / digest).write_bytes(bytes(MIB))
    cluster.worker("a", "--allow-commands")
    cluster.finish(run, status=1)
    assert f"copy of {digest} is corrupt" in cluster.job(run)["error"]


def stage_config(seed):
    config = full_config()
    config["experiment"]["seed"] = seed
    return {"experiment": config["experiment"], "progressive_stages": config["progressive_stages"][:1]}


def test_jobs_prefer_the_worker_that_holds_their_model_even_after_its_restart(cluster):
    warm = cluster.start().worker("warm")
    cluster.call("wait", cluster.submit(stage_config(0)))
    warm.end(signal.SIGTERM)
    for name in ("before", "warm", "after"):
        cluster.worker(name)
    for seed in (1, 2):
        run = cluster.submit(stage_config(seed))
        cluster.call("wait", run)
        assert cluster.job(run)["worker"] == "warm"


def test_gc_frees_only_what_no_kept_run_needs(cluster):
    cluster.start().worker("a", "--allow-commands")
    config, digest = checksum_config(0, MIB)
    run_and_log(cluster, config)
    kept = cluster.submit(stage_config(0))
    cluster.finish(kept)
    expected = result_bytes()
    cluster.call("gc")
    assert (cluster.state / "blobs" / digest).exists()
    assert cluster.ask("gc", "--keep", 1)["bytes_freed"] >= MIB
    assert not (cluster.state / "blobs" / digest).exists()
    cluster.call("fetch", 1, status=2)
    cluster.call("fetch", kept, "--output", "again")
    assert result_bytes("again") == expected


def test_jobs_after_a_full_stage_do_not_fetch_the_weights_that_it_replaced(cluster):
    rows = write_jsonl("qa.jsonl", qa_rows(4))
    scored = {"path": rows, "max_new_tokens": 2}  # The base's scores are then in the cache.
    stage = {"dataset": rows, "eval_dataset": scored, "training": {"max_steps": 1}}
    stages = [{"name": "all", "finetuning_type": "full", **stage}]
    config = {"experiment": {"base_model": GPT2}, "progressive_stages": stages}
    first = cluster.start().worker("a")
    cluster.finish(cluster.submit(config))
    first.end(signal.SIGTERM)
    second = cluster.worker("b")
    stages.append({"name": "more", **stage})
    config["experiment"]["output_dir"] = "out"
    cluster.finish(cluster.submit(config))
    assert "replies of more" in second.log()
    weights = hashlib.sha256(Path(GPT2, "model.safetensors").read_bytes()).hexdigest()
    assert Path("a-cache/blobs", weights).exists() and not Path("b-cache/blobs", weights).exists()
    assert not list(Path("b-cache/models").iterdir())
    assert result_bytes() == undisturbed(config)
