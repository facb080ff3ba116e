"""Writes tests/fuzz/seeds/wire: short conversations that between them use every message.

Run it after a change to the protocol. tests/fuzz/wire_fuzz.c describes the format.

    python3 scripts/reference/make_wire_seeds.py
"""

import hashlib
import struct
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FROM_CLIENT, OTHER_PEER, SAME_BATCH, LEASE_PASSES, RESTART, FROM_PEER = 1, 2, 4, 8, 16, 32
FIRST_ATTEMPT = 2**61 + 1


def quoted(data: bytes) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def envelope(text: str) -> bytes:
    command = ["protoc-c", "--encode=drover.Envelope", "proto/schemas/wire.proto"]
    return subprocess.check_output(command, input=f"version: 2 {text}".encode(), cwd=ROOT)


def frame(flags: int, text: str) -> bytes:
    message = envelope(text)
    return struct.pack("<BH", flags, len(message)) + message


def client(text: str, flags: int = 0) -> bytes:
    return frame(FROM_CLIENT | flags, text)


def worker(number: int, text: str, flags: int = 0, epoch: int = 1) -> bytes:
    return frame(flags | (OTHER_PEER if number == 2 else 0), f"epoch: {epoch} session: {number} {text}")


def blob(data: bytes) -> str:
    return f"{{hash: {quoted(hashlib.sha256(data).digest())} size: {len(data)}}}"


def attempt(job: int) -> str:
    """Of run 1, whose token is 1. A seal is random_at(token, run) + job."""
    bits = (1 + 2 * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return f"attempt: {FIRST_ATTEMPT + job} seal: {(bits ^ bits >> 31) + job}"


def key(number: int) -> str:
    return quoted(bytes([number - 1]) * 32)


def hello(number: int, offer: str = "") -> bytes:
    info = f'name: "w{number}" host: "h{number}" threads: 2 numerics: 2 {offer}'
    return worker(number, f"hello {{info {{{info}}} peer {{key: {key(number)} port: 7401}}}}")


def submit(submission: str) -> bytes:
    return client(f'submit {{token: 1 owner: "o" submission {{name: "r" numerics: 2 {submission}}}}}')


def end(job: int, outcome: str, number: int = 1) -> bytes:
    return worker(number, f"report {{outcomes {{{attempt(job)} elapsed_us: 100 {outcome}}}}}")


def source(number: int, request: str) -> bytes:
    return worker(number, f"find_source {{blob {DATA} generation: 1 {request}}}")


def variant(job: str = "", stage: str = "", rest: str = "") -> str:
    job = f"job {{model {{folder {{}}}} examples {DATA} steps: 4 {job}}}"
    return f'variants {{stages {{stages {{name: "s" {job} {stage}}}}} {rest}}}'


def tasks(section: str, scoring: str = "") -> str:
    return f"""evaluation {{targets {{name: "t" model {{}}}} groups {{name: "g" tasks: 0}}
        tasks {{name: "k" section: TASK_SECTION_{section} row_count: 2 rows {DATA} metrics {{name: "acc"}}}}
        scorings {{precisions: PRECISION_FP32 memory_bytes: 0 requests {{examples {DATA}}} costs: [1, 2]
                   shard_rows: 1 {scoring}}}}}"""


DATA = blob(b"data")
STORE = worker(1, 'bundle {contents: "data"}')
CANCEL = client("cancel {run: 1}")
STATUS = client("status {run: 1 max_jobs: 9}")
PROGRESS = 'progress {done: 1 total: 2 unit: "step" figures {name: "loss" value: 1}}'
BEAT = f'heartbeat {{held: {FIRST_ATTEMPT} affinities: "m" running {{attempt: {FIRST_ATTEMPT} {PROGRESS}}}}}'
RESULT = f'kind: SUCCEEDED result {{files {{name: "f" blob {DATA}}} notes: "n"}} blobs: "data" {PROGRESS}'
CHECKPOINT = f"checkpoint {{state {DATA} step: 2 lines {DATA}}}"
STREAM = f"from: {FIRST_ATTEMPT + 1} to: {FIRST_ATTEMPT}"
LETTER = struct.pack("<QQQ", 2, 1, 0) + b"hi"
ENCLOSED = envelope("workers {}")
COMMAND = """sweep {placement: EVERY_WORKER absent_timeout_s: 1
    command {job {arguments: "x"} needs {gpus: 1 retries: 1}
    parameters {values {name: "p" text: "1" json: "1"} values {name: "p" text: "2" json: "2"}
                compared: true}}}"""
TIMING = """sweep {
    cases {workload: "generate" precisions {} precisions {precision: PRECISION_INT8 memory_bytes: 9}}
    backends: BACKEND_NATIVE threads: 1 rounds {repeats: 1} bounds {} placement: EACH_CPU_MODEL}"""


def conversations() -> dict[str, list[bytes]]:
    noop, noops = submit("noop_jobs: 1"), submit("noop_jobs: 2")
    return {
        "run": [
            noop,
            hello(1),
            end(0, RESULT),
            client("fetch {run: 1}"),
            client('history {name: "r" most: 2}'),
        ],
        "beat": [
            noops,
            hello(1, "slots: 2"),
            worker(1, f'report {{{BEAT} logs {{attempt: {FIRST_ATTEMPT} text: "l"}} round_trip_ms: 3}}'),
            STATUS,
            client("logs {run: 1}"),
        ],
        "retry": [noop, hello(1), end(0, 'kind: REJECTED error: "e"'), client("retry {run: 1}")],
        "restart": [
            STORE,
            submit(variant()),
            hello(1),
            worker(1, f"report {{checkpoints {{{attempt(0)} {CHECKPOINT}}}}}", RESTART),
            hello(1),
            worker(1, f"report {{outcomes {{{attempt(0)}}}}}", epoch=2),
            client("status {run: 1 hold_ms: 50}", LEASE_PASSES),
        ],
        "gc": [noop, CANCEL, client("gc {forget: 1 dry_run: true}"), client('gc {names: "r" keep_ms: 1}')],
        "leave": [hello(1), client('drain {worker: "w1"}', SAME_BATCH), worker(1, "report {goodbye: true}")],
        "upkeep": [
            client("rotate {token: 3 workers: true clients: true grace_s: 60}"),
            client("backup {token: 1}"),
            client("status {}"),
        ],
        "blobs": [
            worker(1, f'blob_put {{blob {DATA} data: "data"}}'),
            worker(1, f"blob_get {{blob {DATA} runs {{size: 1 stride: 2 count: 2}}}}"),
            worker(1, f"blob_get {{blob {DATA} doubt: true}}"),
            worker(1, f"bundle_get {{blobs {DATA}}}"),
        ],
        "enclosure": [
            client(f"bundle {{contents: {quoted(ENCLOSED)}}}"),
            client(f"enclosure {blob(ENCLOSED)}"),
        ],
        "links": [
            noop,
            hello(1),
            hello(2),
            worker(2, "attach {linked: 1}"),
            worker(2, f"relay {{{STREAM} payload: {quoted(LETTER[:10])}}}"),
            frame(FROM_PEER, f"relay {{{STREAM} offset: 10 payload: {quoted(LETTER[10:])}}}"),
            worker(2, f"relay {{{STREAM} offset: 10}}"),
            client("workers {}"),
        ],
        "sources": [
            hello(1),
            hello(2),
            STORE,
            source(1, "have: 4"),
            source(2, ""),
            frame(FROM_PEER, f"blob_get {{blob {DATA} offset: 1 length: 2}}"),
            source(2, f"have: 2 trouble: LACKING source: {key(1)}"),
            source(1, "have: 1"),
            source(2, f"trouble: SILENT source: {key(1)}"),
            source(2, "trouble: CORRUPT"),
        ],
        "team": [
            STORE,
            submit(variant(stage="team_bytes {own: 1 divided: 2}", rest="team_size: 2")),
            hello(1),
            hello(2),
            end(1, 'error: "e"', number=2),
        ],
        "tasks": [STORE, submit(variant(rest=tasks("EVALUATION", "request_counts: [2, 1]"))), CANCEL],
        "preference": [
            STORE,
            submit(
                variant(
                    "task: STAGE_TASK_DPO preference {reference_shards: 1}",
                    rest=tasks("STAGE", "is_reference: true"),
                )
            ),
            CANCEL,
        ],
        "practice": [
            STORE,
            submit(variant("practice {epochs: 1}", "practice {keep {replies: 1}}", tasks("PRACTICE"))),
            CANCEL,
        ],
        "halving": [
            STORE,
            submit(f"{variant()} search {{factor: 2 rungs: 1 eval_examples {DATA}}}"),
            hello(1),
            end(0, f"kind: SUCCEEDED result {{pause {{step: 2 loss: 1 {CHECKPOINT}}}}}"),
            CANCEL,
        ],
        "command": [
            hello(1, 'commands: true gpus: "0" labels {key: "k" value: "v"}'),
            submit(f"variants {{{COMMAND}}}"),
            end(0, "kind: REJECTED"),
            client("status {run: 1}", LEASE_PASSES),
        ],
        "timing": [hello(1, "memory_bytes: 5"), submit(f"variants {{{TIMING}}}"), STATUS, CANCEL],
    }


def main() -> None:
    for name, frames in conversations().items():
        (ROOT / "tests/fuzz/seeds/wire" / name).write_bytes(b"".join(frames))


if __name__ == "__main__":
    main()
