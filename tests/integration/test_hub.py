"""Downloads and the cache, against a hub on loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hub_server import etag_of, running_hub
from support import GPT2, MODELS, ROOT, drover, mnli_rows, result_bytes, started, write_config, write_jsonl

BPE = (ROOT / "tests/fixtures/tokenizers/bpe.json").read_bytes()
WORDPIECE = (ROOT / "tests/fixtures/tokenizers/wordpiece.json").read_bytes()
FILES = {"config.json": b"{}", "tokenizer.json": BPE, "model.safetensors": b"not needed"}
CACHE = Path("cache/huggingface/hub/models--org--tiny")
AT_ONCE = (503, {"Retry-After": 0})
TOKEN = "hf_madeUpForThisTest"


@pytest.fixture
def hub(own_folder, monkeypatch):
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("no_proxy", "*")
        for name in [
            "HF_HUB_OFFLINE",
            "TRANSFORMERS_OFFLINE",
            "HUGGING_FACE_HUB_TOKEN",
            "HF_TOKEN_PATH",
            "HUGGINGFACE_HUB_CACHE",
        ]:
            monkeypatch.delenv(name, raising=False)
        hub.commit = hub.publish("org/tiny", FILES)
        yield hub


def tokenize(model="org/tiny", status=0):
    return drover("tokenize", "--model", model, input='{"text": "the cat"}', status=status)


def blobs():
    return {path.name: path.read_bytes() for path in (CACHE / "blobs").iterdir()}


WHOLE = {etag_of(b"{}"): b"{}", etag_of(BPE): BPE}


@pytest.mark.parametrize("mirror", [False, True])
def test_files_land_in_the_standard_cache_and_are_not_asked_for_again(hub, mirror):
    hub.mirror = mirror
    first = tokenize().stdout
    assert blobs() == WHOLE
    assert (CACHE / "refs/main").read_text() == hub.commit
    assert os.readlink(CACHE / "snapshots" / hub.commit / "tokenizer.json") == f"../../blobs/{etag_of(BPE)}"
    assert (CACHE / ".no_exist" / hub.commit / "chat_template.jinja").read_bytes() == b""
    assert [hub.commit in r.path for r in hub.requests] == [False] + [True] * (len(hub.requests) - 1)
    hub.requests.clear()
    assert tokenize().stdout == first
    assert hub.requests == []


def test_revisions_are_pinned(hub):
    other = hub.publish("org/tiny", {"tokenizer.json": WORDPIECE}, "refs/pr/1")
    assert tokenize("org/tiny@refs/pr/1").stdout == tokenize(f"org/tiny@{other}").stdout != tokenize().stdout
    assert "/resolve/refs%2Fpr%2F1/" in hub.requests[0].path
    assert (CACHE / "refs/refs/pr/1").read_text() == other
    assert "no revision v9" in tokenize("org/tiny@v9", 2).stderr


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_the_token_goes_to_the_endpoint_alone(hub, monkeypatch, host):
    hub.token = TOKEN
    hub.content_url = hub.content_url.replace("localhost", host)
    assert "gated" in tokenize(status=2).stderr
    hub.requests.clear()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("DROVER_LOG", "debug")
    hub.refusals = [AT_ONCE]
    assert TOKEN not in tokenize("renamed/tiny").stderr
    assert {(r.server, r.authorization) for r in hub.requests} == {
        ("hub", f"Bearer {TOKEN}"),
        ("content", None),
    }


def test_the_token_may_be_in_its_file_and_is_never_quoted(hub, monkeypatch):
    hub.token = TOKEN
    Path("cache/huggingface").mkdir(parents=True)
    Path("cache/huggingface/token").write_text(TOKEN + "\n")
    tokenize()
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\r\nAnother: header")
    message = tokenize("org/other", 2).stderr
    assert "token holds" in message and TOKEN not in message


def test_failures_that_may_pass_are_tried_five_more_times(hub):
    hub.refusals = [AT_ONCE] * 6
    assert "status 503" in tokenize(status=1).stderr
    assert len(hub.requests) == 6
    hub.refusals = [(500, {}), (429, {"RateLimit": '"resolvers";r=0;t=0'})]
    assert [line[-3:] for line in tokenize().stderr.splitlines()] == ["1 s", "1 s"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(hub, ranges):
    hub.ranges = ranges
    hub.bodies = [lambda body: body[:500], lambda body: body[:700]]
    tokenize()
    assert [r.range for r in hub.downloads()] == [
        None,
        "bytes=500-",
        "bytes=1200-" if ranges else "bytes=700-",
    ]
    assert blobs() == WHOLE


@pytest.mark.parametrize("damaged", [False, True])
def test_a_later_run_resumes_and_distrusts_what_was_kept(hub, damaged):
    def break_off(body):
        hub.refusals = [AT_ONCE] * 6
        return b"x" * 500 if damaged else body[:500]

    hub.bodies = [break_off]
    tokenize(status=1)
    tokenize()
    assert [r.range for r in hub.downloads()] == [None, "bytes=500-", None][: 2 + damaged]
    assert blobs() == WHOLE


def test_a_file_with_the_wrong_hash_is_not_kept(hub):
    hub.bodies = [lambda body: body.replace(b"BPE", b"EPB")]
    assert "tokenizer.json: the download does not have the hash" in tokenize(status=1).stderr
    assert list(blobs().values()) == [b"{}"]


@pytest.mark.parametrize(("commit", "etag"), [("a" * 40, "../../out"), ("../out", "a" * 40)])
def test_a_reply_cannot_name_a_path(hub, commit, etag):
    hub.refusals = [(200, {"X-Repo-Commit": commit, "ETag": etag})]
    assert "did not answer as a hub" in tokenize(status=1).stderr
    assert not list(Path().rglob("out*"))


def test_processes_that_want_one_file_download_it_once(hub):
    options = {"stdin": subprocess.DEVNULL}
    with (
        started("tokenize", "--model", "org/tiny", **options) as a,
        started("tokenize", "--model", "org/tiny", **options) as b,
    ):
        assert (a.wait(), b.wait()) == (0, 0)
    assert len(hub.downloads()) == 1


def test_a_partial_snapshot_is_used_offline_or_when_the_hub_fails(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "yes")
    assert "HF_HUB_OFFLINE" in tokenize(status=2).stderr
    (CACHE / "snapshots" / hub.commit).mkdir(parents=True)
    (CACHE / "snapshots" / hub.commit / "tokenizer.json").write_bytes(BPE)
    tokenize(f"org/tiny@{hub.commit}")
    assert hub.requests == []
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.refusals = [AT_ONCE]
    assert "using the files that the cache has" in tokenize(f"org/tiny@{hub.commit}").stderr
    assert len(hub.requests) == 1


def test_a_link_to_a_deleted_blob_is_mended(hub):
    tokenize()
    (CACHE / "blobs" / etag_of(BPE)).unlink()
    tokenize()
    assert blobs() == WHOLE


@pytest.mark.parametrize(
    ("mirror", "name", "cause"),
    [
        (False, "org/nothing", "does not have it, or it is private"),
        (True, "org/nothing", "no such repository"),
        (False, "./org/tiny", "no such folder"),
        (False, "org/tiny@../x", "no such folder"),
    ],
)
def test_a_wrong_name_says_so(hub, mirror, name, cause):
    hub.mirror = mirror
    assert cause in tokenize(name, 2).stderr


def validate(model, split, output, status=0):
    config = {
        "experiment": {"base_model": model, "output_dir": output},
        "mnli_validation": {"splits": {"dev": split}},
    }
    return drover("run", write_config(config), status=status)


def test_a_run_takes_a_sharded_model_and_its_data_from_the_hub(hub):
    files = {path.name: path.read_bytes() for path in Path(GPT2).iterdir()}
    weights = files["only.safetensors"] = files.pop("model.safetensors")
    names = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")]).keys() - {"__metadata__"}
    files["model.safetensors.index.json"] = json.dumps(
        {"weight_map": dict.fromkeys(names, "only.safetensors")}
    ).encode()
    hub.publish("org/sharded", {**files, "pytorch_model.bin": b"not needed"})
    rows = write_jsonl("dev.jsonl", mnli_rows(20))
    hub.publish("datasets/org/nli", {})
    hub.publish("datasets/org/nli", {"a folder/dev.jsonl": Path(rows).read_bytes()}, "refs/convert/parquet")

    validate(GPT2, rows, "local")
    validate("org/sharded", "hf://datasets/org/nli@refs/convert/parquet/a folder/dev.jsonl", "remote")
    assert result_bytes("remote") == result_bytes("local")
    assert not any("pytorch_model" in r.path for r in hub.requests)
    assert "it has no dev.jsonl" in validate(GPT2, "hf://datasets/org/nli/dev.jsonl", "absent", 2).stderr
    assert "write it as" in validate(GPT2, "hf://datasets/org/nli/../x", "absent", 2).stderr


@pytest.mark.parametrize(
    ("headers", "waits"),
    [
        ({"RateLimit": '"resolvers";r=5;t=300'}, "1 s"),
        ({"RateLimit": '"resolvers"; r=0; t=2', "Retry-After": 300}, "2 s"),
        ({"RateLimit": '"resolvers";r=5;t=300', "Retry-After": 2}, "2 s"),
    ],
)
def test_a_rate_limits_time_counts_only_when_no_request_remains(hub, headers, waits):
    hub.refusals = [(429, headers)]
    with started("tokenize", "--model", "org/tiny", stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().endswith(f"trying again in {waits}\n")


def test_the_token_can_be_withheld(hub, monkeypatch):
    hub.token = TOKEN
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in tokenize(status=2).stderr
    assert {r.authorization for r in hub.requests} == {None}


def test_paths_expand_the_home_folder_and_variables(hub, monkeypatch):
    hub.token = TOKEN
    Path("secret").write_text(TOKEN)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("DISK", "big")
    monkeypatch.setenv("HF_TOKEN_PATH", "~/secret")
    monkeypatch.setenv("HF_HUB_CACHE", "~/$DISK/${DISK}ger/$UNSET_HERE")
    tokenize()
    assert Path("big/bigger/$UNSET_HERE/models--org--tiny/refs/main").exists()


def test_the_servers_reason_is_shown_unless_it_holds_the_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.refusals = [(403, {"X-Error-Message": "Enable access to gated repositories in the token's settings"})]
    assert "the hub says: Enable access to gated" in tokenize(status=2).stderr
    hub.refusals = [(401, {"X-Error-Message": f"{TOKEN} has expired"})]
    assert TOKEN not in tokenize(status=2).stderr
    hub.refusals = [(400, {}, b'{"error": "This data set is being moved"}')]
    assert "the hub says: This data set is being moved" in validate(GPT2, "org/nli", "out", 1).stderr


def test_an_unsupported_model_is_refused_before_its_weights_are_asked_for(hub):
    hub.publish("org/mamba", {**FILES, "config.json": b'{"model_type": "mamba"}'})
    assert "mamba" in drover("generate", "--model", "org/mamba", "--prompt", "a", status=2).stderr
    assert not any("safetensors" in r.path for r in hub.requests)


def test_an_adapters_base_is_taken_at_its_revision(hub):
    hub.publish("org/base", {"config.json": b'{"model_type": "mamba"}'})
    hub.publish("org/base", {path.name: path.read_bytes() for path in Path(GPT2).iterdir()}, "v1")
    shutil.copytree(MODELS / "reference/gpt2/rslora", "adapter")
    path = Path("adapter/adapter_config.json")
    named = {"base_model_name_or_path": "org/base", "revision": "v1"}
    path.write_text(json.dumps(json.loads(path.read_text()) | named))
    drover("generate", "--adapter", "adapter", "--prompt", "a", "--max-new-tokens", 1)
    assert not any("/main/" in r.path for r in hub.requests)
