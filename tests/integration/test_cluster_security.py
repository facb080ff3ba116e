"""Keys, roles and versions, and a worker's guards against a coordinator that asks too much."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import zmq
from cluster import Gate, command_config
from support import HANG_S, drover, until, write_config
from zmq.utils import z85


def edited(source, path, **changes):
    Path(path).write_text(json.dumps({**json.loads(Path(source).read_text()), **changes}))
    Path(path).chmod(0o600)
    return path


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, *values):
    """A protobuf field: a number, or the pieces of a string or of a message."""
    if values and isinstance(values[0], int):
        return varint(number << 3) + varint(values[0])
    body = b"".join(values)
    return varint(number << 3 | 2) + varint(len(body)) + body


@contextlib.contextmanager
def curve_socket(kind, secret_hex):
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.rcvtimeo = 0, HANG_S * 1000
        socket.curve_secretkey = z85.encode(bytes.fromhex(secret_hex))
        yield socket


def public_key(secret_hex):
    return z85.decode(zmq.curve_public(z85.encode(bytes.fromhex(secret_hex))))


def test_join_files_are_private_and_the_default_is_loopback(cluster):
    cluster.start()
    for path in (cluster.worker_join, cluster.client_join):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert json.loads(path.read_text())["address"].startswith("127.0.0.1:")
    cluster.client_join.chmod(0o644)
    assert "chmod 600" in cluster.call("workers").stderr


def test_a_workers_key_cannot_act_as_a_client_nor_a_clients_as_a_worker(cluster):
    run = cluster.start().submit(command_config("true"))
    forged = edited(cluster.worker_join, "forged.join", role="client")
    calls = [[word, run] for word in ("status", "logs", "fetch", "cancel", "retry")]
    for call in [*calls, ["submit", "run.yaml"], ["workers"], ["gc"], ["keys", "rotate"]]:
        done = drover(*call, "--join", forged, status=2)
        assert "worker" in done.stderr and not done.stdout
    assert [r["status"] for r in cluster.ask("status")["runs"]] == ["running"]
    assert "worker.join" in drover("worker", "--join", cluster.client_join, status=2).stderr
    forged = edited(cluster.client_join, "forged.join", role="worker")
    assert "refused this worker" in drover("worker", "--join", forged, status=2).stderr


def test_a_wrong_key_a_wrong_server_and_a_wrong_address_are_told_apart(cluster):
    cluster.start()
    stranger = edited(cluster.worker_join, "stranger.join", secret_key="12" * 32)
    assert "refused the key" in drover("worker", "--join", stranger, status=2).stderr
    misled = edited(cluster.worker_join, "misled.join", server_key=public_key("12" * 32).hex())
    cluster.worker("a", join=misled, wait=False).says("does not hold the server key")
    cluster.coordinator.end()
    done = drover("worker", "--join", cluster.worker_join, "--idle-timeout", "0.2", status=1)
    assert "nothing accepts connections" in done.stderr


def test_another_protocol_version_and_nonsense_are_refused(cluster):
    join = json.loads(cluster.start().client_join.read_text())
    with curve_socket(zmq.DEALER, join["secret_key"]) as socket:
        socket.curve_publickey = z85.encode(public_key(join["secret_key"]))
        socket.curve_serverkey = z85.encode(bytes.fromhex(join["server_key"]))
        socket.routing_id = b"sixteen bytes ok"
        socket.connect("tcp://" + join["address"])
        socket.send_multipart([b"two", b"frames"])
        socket.send(field(1, 99) + field(34))
        refusal = socket.recv()
        assert b"version" in refusal and b"99" in refusal
        socket.send(b"\xff" * 100)
    cluster.call("workers")


def test_rotation_shuts_out_old_keys_and_keeps_a_worker_whose_file_is_renewed(cluster):
    gate = Gate()
    cluster.start()
    old_client = shutil.copy(cluster.client_join, "old.join")
    stale = cluster.worker("stale", join=shutil.copy(cluster.worker_join, "stale.join"))
    renewed = cluster.worker("renewed", "--allow-commands")
    run = cluster.submit(gate.config)
    gate.starts(1)
    cluster.call("keys", "rotate")
    assert stale.wait(HANG_S) == 2
    assert "key" in drover("status", "--join", old_client, status=2).stderr
    renewed.says("using the new one")
    gate.open()
    assert cluster.finish(run)["jobs"]["retried"] == 0


def test_a_result_survives_a_rotation_that_its_upload_meets_first(cluster):
    # Neither a heartbeat nor a line of output may draw the refusal earlier.
    Path("silent.sh").write_text('cd "$1"; echo once >> starts; until [ -e open ]; do sleep 0.02; done')
    cluster.start("--lease", 1000)
    cluster.worker("renewed", "--allow-commands")
    run = cluster.submit(command_config("sh", "silent.sh", str(Path.cwd()), files=["silent.sh"]))
    until(Path("starts").exists)
    cluster.call("keys", "rotate", "--workers")
    Path("open").touch()
    cluster.finish(run)
    assert Path("starts").read_text() == "once\n"


def test_a_local_run_is_encrypted_too(cluster):
    gate = Gate()
    local = cluster.spawn("run", "run", write_config(gate.config), "--allow-commands")
    gate.starts(1)
    stranger = edited("out/.drover/worker.join", "stranger.join", secret_key="12" * 32)
    assert "refused the key" in drover("worker", "--join", stranger, status=2).stderr
    gate.open()
    assert local.wait(HANG_S) == 0


@contextlib.contextmanager
def stand_in_coordinator(cluster, *worker_args):
    """Yields a worker, a function that answers it, and its socket."""
    secret = "34" * 32
    with curve_socket(zmq.ROUTER, secret) as socket:
        socket.curve_server = True
        join = {
            "format": 1,
            "role": "worker",
            "server_key": public_key(secret).hex(),
            "secret_key": "56" * 32,
        }
        join["address"] = f"127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        Path("w.join").write_text(json.dumps(join))
        worker = cluster.worker("a", *worker_args, join="w.join", wait=False)
        peer, hello = socket.recv_multipart()
        session = hello[2:11]  # the field that follows the version
        yield (
            worker,
            lambda body, version=2: socket.send_multipart([peer, field(1, version) + session + body]),
            socket,
        )


def test_a_worker_reports_a_coordinator_of_another_version(cluster):
    with stand_in_coordinator(cluster) as (worker, answer, _):
        answer(field(5, field(1, 1), field(2, b"it speaks protocol version 2")), version=2)
        assert worker.wait(HANG_S) == 2
        assert "protocol version 2" in worker.log()


@pytest.mark.parametrize(
    ("worker_args", "name", "refusal"),
    [
        ([], "fine", b"not started with --allow-commands"),
        (["--allow-commands"], "../../../../planted", b"does not stay inside"),
        (["--allow-commands"], "{here}/planted", b"does not stay inside"),
    ],
)
def test_a_worker_checks_permission_and_file_names_itself(cluster, worker_args, name, refusal):
    blob = field(2, field(1, hashlib.sha256(b"").digest()))
    file = field(1, field(1, name.format(here=Path.cwd()).encode()), blob)
    command = field(3, field(1, b"touch"), field(1, bytes(Path.cwd() / "ran")))
    with stand_in_coordinator(cluster, *worker_args) as (_, answer, socket):
        answer(field(3, 1) + field(11, field(1, 1000), field(2, 100000)))
        answer(field(3, 1) + field(13, field(2, field(1, 7), field(2, file, command))))
        until(lambda: refusal in socket.recv_multipart()[1])
    # The worker may be removing the job's folder, which os.walk allows and rglob does not.
    assert not any("planted" in folders + files for _, folders, files in os.walk("."))
    assert not Path("ran").exists()
