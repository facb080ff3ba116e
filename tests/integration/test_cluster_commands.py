"""Command jobs."""

import sys
from pathlib import Path

from cluster import Gate, all_end, command_config
from support import drover, summary, write_config

BENCH = """
import json, os, sys
print(json.dumps({"early": True}))
print(json.dumps({"argv": sys.argv[1:], "files": sorted(os.listdir()), "table": open("table.txt").read(),
                  "threads": os.environ["DROVER_THREADS"], "stdin": sys.stdin.read(), "nan": float("nan")}))
print("[1, 2]\\nfinished")
print('{"on": "stderr"}', file=sys.stderr)
open("litter", "w").close()
"""


def run(config, *args, status=0):
    return drover("run", write_config(config), "--allow-commands", *args, status=status)


def test_a_command_gets_its_files_and_parameters_and_no_shell():
    Path("bench.py").write_text(BENCH)
    Path("lib").mkdir()
    Path("lib/table.txt").write_text("42")
    texts = ["a b", "$(touch pwned); *"]
    argv = [sys.executable, "bench.py", "--size={size}", "{text}"]
    files = ["bench.py", "lib/table.txt"]
    run(command_config(*argv, parameters={"size": [128], "text": texts}, files=files), "--threads", 1)
    common = {"files": ["bench.py", "table.txt"], "table": "42", "threads": "1", "stdin": "", "nan": None}
    assert [(row["parameters"], row["metrics"]) for row in summary()["sweep"]] == [
        ({"size": 128, "text": text}, {"argv": ["--size=128", text], **common}) for text in texts
    ]
    assert not list(Path("out/.drover/scratch").iterdir())


def test_an_executable_file_runs_and_needs_no_metrics():
    Path("tool").write_text("#!/bin/sh\nhead -c 3000000 /dev/zero\n")
    Path("tool").chmod(0o755)
    run(command_config("./tool", files=["tool"]))
    assert summary()["sweep"][0]["metrics"] is None


def test_a_command_that_fails_is_not_retried_and_its_output_is_shown():
    script = "echo the reason >&2; exit $0"
    done = run(command_config("sh", "-c", script, "{code}", parameters={"code": [3, 0]}), status=1)
    assert "exited with status 3" in done.stderr and "the reason" in done.stderr
    assert [summary()["jobs"][key] for key in ("succeeded", "failed", "retried")] == [1, 1, 0]


def test_a_missing_program_is_named():
    assert "cannot run no-such-program" in run(command_config("no-such-program"), status=1).stderr


def test_the_timeout_kills_the_process_group():
    gate = Gate(timeout_s=1)
    assert "timed out after 1 s" in run(gate.config, status=1).stderr
    all_end(gate.starts(1)[0][1])


def test_what_a_command_leaves_running_is_killed():
    gate = Gate()
    gate.open()
    run(gate.config)
    all_end(gate.starts(1)[0][1])


def test_a_run_without_permission_refuses_commands():
    done = drover("run", write_config(command_config("touch", str(Path("ran").resolve()))), status=2)
    assert "--allow-commands" in done.stderr and not Path("ran").exists()
