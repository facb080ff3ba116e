"""Measuring commands: repeats, files, failures, baselines, and workers that differ or stay away."""

import csv
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from cluster import Gate, all_end, command_config
from support import DROVER, drover, summary, until, write_config


def shell(script, *args, **keys):
    """$0 is the test's folder."""
    return command_config("sh", "-c", script, str(Path.cwd()), *args, **keys)


def on_every_worker(config, **keys):
    config["precision_sweep"] |= {"placement": "every_worker", **keys}
    return config


def run(config, *args, status=0):
    return drover("run", write_config(config), "--allow-commands", *args, status=status)


def rows():
    return summary()["sweep"]


def files(folder="out/commands"):
    return {str(p.relative_to(folder)): p.read_text() for p in Path(folder).rglob("*") if p.is_file()}


def test_a_released_config_runs_once_and_its_row_has_time_memory_and_machine():
    burn = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.1: pass\nprint('ran')"
    run(command_config(sys.executable, "-c", burn))
    (row,) = rows()
    assert files() == {"1.txt": "ran\n"} and row["times_s"] == [row["median_s"]] and row["exit_status"] == 0
    assert row["median_s"] >= 0.1 and row["cpu_s"] >= 0.09 and 80 < row["peak_rss_mb"] < 200
    assert row["machine"].keys() >= {"cpu", "cores", "memory_bytes", "kernel", "governor"}
    assert os.uname().release in row["machine"]["kernel"] and row["machine"]["cores"] == os.cpu_count()
    (line,) = csv.DictReader(Path("out/sweep.csv").read_text().splitlines())
    assert float(line["cpu_s"]) == row["cpu_s"]


def test_each_printed_number_gets_statistics_without_the_warm_up():
    script = r"""echo >> count; n=$(wc -l < count)
        printf '50%%\r100%%\r{"n": %d, "in": {"square": %d}, "id": 18446744073709551615, ' $n $((n*n))
        printf '"pad": "%0300d"}' 0"""
    printed = run(shell(script, warmup=2, repeats=3)).stdout
    (row,) = rows()
    assert row["metrics"] == {"n": 4, "in": {"square": 16}, "id": 2**64 - 1, "pad": "0" * 300}
    assert row["metric_statistics"]["in.square"] == {"median": 16, "min": 9, "max": 25, "values": [9, 16, 25]}
    assert sorted(row["times_s"]) == [row["min_s"], row["median_s"], row["max_s"]]
    assert "0000..." in printed and "0" * 200 not in printed


def test_folders_go_out_and_outputs_come_back_and_none_of_an_earlier_run_stays():
    Path("tree/sub/empty").mkdir(parents=True)
    Path("tree/sub/note").write_text("kept")
    script = (
        'test -d tree/sub/empty && mkdir -p a/b && cp tree/sub/note a/b/$1.png && printf "$WHO" > who; >junk'
    )
    keys = {"files": ["tree"], "env": {"WHO": "{n} of {threads}"}, "outputs": ["**/*.png", "who", "*.svg"]}
    done = run(shell(script, "{n}", parameters={"n": ["x", "y"]}, **keys), "--threads", 1)
    assert files() == {"1.txt": "", "1/a/b/x.png": "kept", "1/who": "x of 1"} | {
        "2.txt": "",
        "2/a/b/y.png": "kept",
        "2/who": "y of 1",
    }
    assert rows()[1]["outputs"] == ["commands/2/a/b/y.png", "commands/2/who"]
    assert "nothing matches the output *.svg" in done.stderr
    run(shell("echo broken; exit 1", files=["tree", "out/commands/2/who"]), status=1)
    assert files() == {"1.txt": "broken\n", "2/who": "y of 1"}  # An input stays.


def test_a_failure_keeps_its_row_its_whole_output_and_its_files(cluster):
    cluster.start().worker("a", "--allow-commands")
    config = shell("seq 100000; echo why > core; exit $1", "{n}", parameters={"n": [3, 0]}, outputs=["core"])
    bad, good = cluster.finish(cluster.submit(config), status=1)["sweep"]
    assert [bad[key] for key in ("status", "exit_status", "parameters", "worker")] == [
        "failed",
        3,
        {"n": 3},
        "a",
    ]
    assert Path("out", bad["output"]).read_text().split() == [str(n + 1) for n in range(100000)]
    assert files()["1/core"] == "why\n" and bad["median_s"] is None and good["median_s"] > 0


@pytest.mark.parametrize(("retries", "status"), [(1, 1), (2, 0)])
def test_retries(retries, status):
    run(shell('echo >> "$0/tries"; test $(wc -l < "$0/tries") = 3', retries=retries), status=status)
    assert len(Path("tries").read_text()) == retries + 1 and rows()[0]["exit_status"] == status


STUBBORN = """trap 'echo > "$0/warned"' TERM; echo $$ > "$0/pid"; echo still here
while :; do sleep 0.02; done"""


def test_logs_follow_a_command_and_cancel_sends_sigterm_and_then_sigkill(cluster):
    cluster.start().worker("a", "--allow-commands")
    number = cluster.submit(shell(STUBBORN))
    cluster.spawn("logs", "logs", number, "--follow", "--join", cluster.client_join).says("still here")
    cluster.call("cancel", number)
    all_end([int(Path("pid").read_text())])
    assert Path("warned").exists()


def test_a_timeout_sends_sigterm_and_keeps_the_last_words():
    run(shell("trap 'echo last words; exit 0' TERM; sleep 1000 & wait", timeout_s=1), status=1)
    assert "timed out after 1 s" in rows()[0]["error"] and files() == {"1.txt": "last words\n"}


def test_builds_take_turns_and_are_reported_as_paired_ratios():
    script = 'printf "$1$2 " >> "$0/turns"; echo "{\\"rate\\": $(($1 * $2)), \\"size\\": $2}"'
    keys = {
        "parameters": {"build": [8, 10], "size": [1, 2]},
        "metrics": {"size": "lower", "rate": "higher"},
        "threshold": 20,
    }
    config = shell(script, "{build}", "{size}", baseline={"build": 10}, warmup=1, repeats=2, **keys)
    printed = run(config, "--workers", 1).stdout
    assert Path("turns").read_text() == "101 81 " * 3 + "102 82 " * 3
    new, _, old, _ = rows()
    assert new["baseline"] == old["parameters"] and not old.get("baseline")
    assert new["ratio_ci95"][0] <= new["ratio_to_baseline"] <= new["ratio_ci95"][1]
    rate = new["metric_statistics"]["rate"]
    assert (rate["ratio_to_baseline"], rate["verdict"], new["regression"]) == (0.8, "worse", True)
    assert "has 0.80 times the rate" in printed
    assert "a metric is worse" in drover("compare", "out", status=1).stdout


def test_a_row_without_the_judged_number_is_named_and_a_failure_has_no_figures():
    script = 'echo "{\\"loss\\": $1}"; test $1 != 9'
    run(shell(script, "{loss}", parameters={"loss": ["1", "NaN", "9"]}, metrics={"loss": "lower"}), status=1)
    assert "some rows printed no finite 'loss', and are not judged by it" in summary()["warnings"]
    assert "The sweep has figures for 2 commands." in summary()["findings"]


def test_compare_finds_a_command_that_became_slower_or_fails():
    run(shell("true", parameters={"n": [1, 2, 3]}))
    before = summary()
    for row in before["sweep"]:
        row |= {"median_s": 1.0, "times_s": [1.0]}
    Path("out/summary.json").write_text(json.dumps(before))
    shutil.copytree("out", "after")
    before["sweep"][1] |= {"median_s": 10.0, "times_s": [10.0]}
    before["sweep"][2] |= {"median_s": None, "times_s": None, "status": "failed"}
    Path("after/summary.json").write_text(json.dumps(before | {"status": "failed"}))
    found = json.loads(drover("compare", "out", "after", "--json", status=1).stdout)["sweep"]
    assert [entry["verdict"] for entry in found] == ["timed once", "slower", "failed"]


def test_a_worker_that_stays_away_is_given_up_and_the_rest_are_compared(cluster):
    cluster.start().worker("a", "--allow-commands")
    leaver = cluster.worker("b", "--allow-commands")
    gate = Gate()
    gate.open("a")
    number = cluster.submit(on_every_worker(gate.config, absent_timeout_s=1))
    gate.starts(2)
    leaver.end(signal.SIGTERM)
    result = cluster.finish(number, status=1)
    assert [(row["worker"], row["status"]) for row in result["sweep"]] == [
        ("a", "succeeded"),
        ("b", "absent"),
    ]
    assert result["absent_workers"] == ["b"] and "The worker b stayed away" in " ".join(result["findings"])
    done = drover("compare", "out", "out", "--json")
    assert [entry["worker_b"] for entry in json.loads(done.stdout)["sweep"]] == ["a"]
    assert "b was absent" in done.stderr


def test_a_command_gets_the_worker_and_the_gpus_that_it_needs(cluster):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    cluster.start().worker("plain", "--allow-commands", env=environment)
    options = ["--gpus", "4,5,6", "--slots", 3, "--threads", 3, "--label", "rack=b"]
    cluster.worker("rich", "--allow-commands", *options, env=environment)
    note = 'echo "$DROVER_WORKER [$CUDA_VISIBLE_DEVICES]" >> "$0/seen"'
    wait = f'{note}; until [ -e "$0/open" ]; do sleep 0.02; done'
    runs = [cluster.submit(shell(wait, gpus=2)), cluster.submit(shell(wait, gpus=1))]
    until(lambda: Path("seen").exists() and Path("seen").read_text().count("\n") == 2)
    cluster.finish(cluster.submit(shell(note, labels={"rack": "b"})))
    runs.append(cluster.submit(shell(note, gpus=1)))
    assert "GPUs" in cluster.waits(runs[-1])
    assert sorted(Path("seen").read_text().splitlines()) == ["rich [4,5]", "rich [6]", "rich []"]
    Path("open").touch()
    cluster.finish(runs[-1])


def test_read_only_and_very_deep_folders_do_not_break_a_worker_that_is_not_root(cluster):
    litter = """import os
for depth in range(1500):
    os.mkdir("a-long-name"), os.chdir("a-long-name"), open("file", "w").close()
    os.chmod("..", 0o500 if depth % 2 else 0)
"""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        join = shutil.copy(cluster.start().worker_join, home)
        user = {"user": 65534, "executable": shutil.copy(DROVER, home)} if os.getuid() == 0 else {}
        for path in [home, join] * bool(user):
            os.chown(path, user["user"], -1)
        worker = cluster.worker("a", "--allow-commands", join=join, cwd=home, **user)
        for argv in [(sys.executable, "-c", litter), ("chmod", "0", "."), ("true",)]:
            assert cluster.finish(cluster.submit(command_config(*argv)))["jobs"]["retried"] == 0
        worker.end(signal.SIGTERM)
        assert not list(home.rglob("a-long-name"))


def test_the_dry_run_of_the_most_combinations_is_short_and_one_more_is_refused():
    def dry_run(count, status):
        config = command_config("echo", "{a}", "{b}", parameters={"a": [*range(count)], "b": [*range(1000)]})
        return run(config, "--dry-run", status=status)

    printed = dry_run(100, 0).stdout
    assert "100,000 combinations" in printed and "echo 99 999" in printed and printed.count("\n") < 50
    assert "more than 100000 combinations" in dry_run(101, 2).stderr
