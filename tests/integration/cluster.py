"""A coordinator and workers as real processes, each with a folder of its own, and ways to disturb them."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from support import DROVER, HANG_S, drover, full_config, result_bytes, until, write_config


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Daemon(subprocess.Popen):
    """A drover command in the background. `prefix` is a command that execs it, such as prlimit or nsenter."""

    def __init__(self, name, args, prefix=(), **options):
        self.name = name
        self.log_path = Path(f"{name}.log").resolve()
        with self.log_path.open("w") as log:
            super().__init__([*prefix, DROVER, *map(str, args)], stdout=log, stderr=log, **options)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def says(self, text):
        def found():
            gone = self.poll() is not None
            assert not gone or text in self.log(), f"{self.name} ended without {text!r}:\n{self.log()}"
            return text in self.log()

        until(found, f"{text!r} from {self.name}")

    def end(self, number=signal.SIGKILL):
        self.send_signal(number)
        return self.wait(HANG_S)

    def executor(self):
        return until(lambda: list(filter(is_alive, children(self.pid))), f"{self.name}'s executor")[0]


class Cluster(contextlib.AbstractContextManager):
    def __init__(self, state="state"):
        self.state = Path(state).resolve()
        self.worker_join, self.client_join = self.state / "worker.join", self.state / "client.join"
        self.daemons = []
        self.coordinator = None

    def __exit__(self, *_):
        for daemon in self.daemons:
            daemon.end()
            print(f"---- {daemon.name}\n{daemon.log()[-3000:]}")  # pytest shows this after a failure
        for daemon in self.daemons:
            assert "Sanitizer" not in daemon.log() and "runtime error" not in daemon.log(), daemon.log()

    def spawn(self, name, *args, **options):
        self.daemons.append(Daemon(f"{name}.{len(self.daemons)}", args, **options))
        return self.daemons[-1]

    def start(self, *args, **options):
        self.coordinator = self.spawn("coordinator", "coordinator", "--state", self.state, *args, **options)
        self.coordinator.says("listening on")
        return self

    def worker(self, name, *args, join=None, wait=True, **options):
        usual = [
            "--join",
            join or self.worker_join,
            "--name",
            name,
            "--cache",
            f"{name}-cache",
            "--threads",
            1,
        ]
        worker = self.spawn(name, "worker", *usual, *args, **options)
        if wait:
            worker.says("joined the coordinator")
        return worker

    def call(self, *args, **options):
        return drover(*args, "--join", self.client_join, **options)

    def ask(self, *args):
        return json.loads(self.call(*args, "--json").stdout)

    def submit(self, config):
        return int(self.call("submit", write_config(config)).stdout)

    def finish(self, run, status=0):
        """Waits for the run, writes its outputs to out/ and returns its summary."""
        self.call("wait", run, status=status)
        return self.ask("fetch", run, "--output", "out")

    def workers(self):
        return {worker["name"]: worker for worker in self.ask("workers")["workers"]}

    def job(self, run, name=""):
        return next(job for job in self.ask("status", run)["job_list"] if name in job["name"])

    def log(self, run):
        return self.call("logs", run).stdout

    def waits(self, run):
        return "\n".join(wait["reason"] for wait in self.ask("status", run)["waiting"])

    def hold_at(self, worker, run, name, step):
        """Lets the worker's executor run in short slices, and leaves it frozen once the job is past `step`.

        The worker itself goes on, so a test can act in the middle of a job however fast that is.
        """
        until(lambda: f"{name}: started" in worker.log(), f"the start of {name}")
        while True:
            executor = worker.executor()
            send(executor, signal.SIGSTOP)
            time.sleep(0.05)
            job = self.job(run, name)
            assert job["status"] in ("queued", "running"), f"it ended before step {step}: {job}"
            if job["status"] == "running" and job["progress"] and job["progress"]["done"] > step:
                return executor
            send(executor, signal.SIGCONT)
            time.sleep(0.005)


class Meter(contextlib.AbstractContextManager):
    """A TCP relay in front of a coordinator, which counts what that sends. `join` leads through it."""

    def __init__(self, join):
        fields = json.loads(Path(join).read_text())
        host, _, port = fields["address"].rpartition(":")
        self.target, self.counts = (host, int(port)), []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.join = Path("metered.join").resolve()
        self.join.touch(0o600)
        self.join.write_text(json.dumps(fields | {"address": f"127.0.0.1:{self.listener.getsockname()[1]}"}))
        threading.Thread(target=self.accept, daemon=True).start()

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    @property
    def from_coordinator(self):
        return sum(self.counts)

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.target)
                for ends in (near, far, []), (far, near, self.counts):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    @staticmethod
    def carry(source, sink, counts):
        with source, contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                counts.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def long_config(steps):
    """All three kinds of job, with stages that checkpoint often."""
    config = full_config(steps=steps)
    config["precision_sweep"]["precisions"] = ["fp32", "bf16"]
    for stage in config["progressive_stages"]:
        stage["training"]["save_steps"] = 20
    return config


def undisturbed(config):
    drover("run", write_config(config), "--threads", 1, "--set", "experiment.output_dir=calm")
    return result_bytes("calm")


def command_config(*argv, **keys):
    command = {"argv": list(argv), **keys}
    return {
        "experiment": {"output_dir": "out"},
        "precision_sweep": {"workloads": ["command"], "command": command},
    }


class Gate:
    """A command job that notes each start, and then waits to be let through."""

    def __init__(self, **keys):
        self.folder = Path.cwd()
        Path("gate.sh").write_text(
            'sleep 1000 &\necho "$DROVER_WORKER $$ $! $2" >> "$1/starts"\n'
            'until [ -e "$1/open" ] || [ -e "$1/open-$DROVER_WORKER" ]; do sleep 0.02; done\n'
            'echo "{\\"by\\": \\"$DROVER_WORKER\\"}"\n'
        )
        label = "{label}" if "parameters" in keys else "-"
        self.config = command_config("sh", "gate.sh", str(self.folder), label, files=["gate.sh"], **keys)

    def starts(self, count=0):
        """Waits for `count` starts. Each is the worker's name, the ids of two processes, and a label."""
        path = self.folder / "starts"
        until(lambda: count <= (path.read_text().count("\n") if path.exists() else 0), f"start {count}")
        rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [(name, [int(shell), int(child)], label) for name, shell, child, label in rows]

    def open(self, worker=None):
        (self.folder / (f"open-{worker}" if worker else "open")).touch()


def all_end(pids):
    until(lambda: not any(map(is_alive, pids)), f"the end of {pids}")
