"""Lints the units in deploy/, and runs their command lines by hand. No systemd starts them here."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from support import DROVER, ROOT


def command_line(unit, **variables):
    text = (ROOT / "deploy" / unit).read_text()
    variables.update(
        shlex.split(line)[0].split("=", 1) for line in re.findall("^Environment=(.*)", text, re.M)
    )
    line = re.search("^ExecStart=(.*)", text, re.M)[1]
    return re.sub(r"\$\{?(\w+)\}?", lambda match: str(variables[match[1]]), line).split()[1:]


def test_systemd_finds_no_fault_in_the_units():
    program = shutil.copy(DROVER, "drover")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/usr/local/bin"], check=True)
    shutil.copy(program, "/usr/local/bin")
    units = sorted((ROOT / "deploy").glob("*.service"))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True, check=False)
    assert (len(units), done.returncode, done.stdout + done.stderr) == (2, 0, "")


def test_the_units_command_lines_make_a_cluster(cluster):
    coordinator = cluster.spawn(
        "c", *command_line("drover-coordinator.service", STATE_DIRECTORY=cluster.state)
    )
    coordinator.says("listening on")
    folders = {"CREDENTIALS_DIRECTORY": cluster.state, "CACHE_DIRECTORY": Path("cache")}
    worker = cluster.spawn("w", *command_line("drover-worker.service", **folders))
    worker.says("joined the coordinator")
    assert list(cluster.workers()) == [os.uname().nodename]
    assert worker.end(signal.SIGTERM) == coordinator.end(signal.SIGTERM) == 0
