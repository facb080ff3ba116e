"""drover predict: a line for each row, in order, however the work is cut up or stopped."""

import json
import subprocess
from pathlib import Path

import pytest
from crafted import digit_reader
from support import GPT2, MODELS, drover, read_jsonl, started, until, write_jsonl

NAMES = ["zero", "one", "two"]


def digits(count):
    return [{"text": "a cat " * (i % 5) + str(i * i // 3 % 3)} for i in range(count)]


def command(*args, model="reader", source="in.jsonl", output="out.jsonl"):
    return ["predict", "--model", model, "--input", source, "--output", output, *args]


def predict(*args, status=0, **names):
    return drover(*command("--threads", 1, *args, **names), status=status)


def output(name="out.jsonl"):
    return Path(name).read_bytes()


@pytest.fixture
def rows():
    digit_reader("reader", NAMES)
    write_jsonl("in.jsonl", digits(600))
    return digits(600)


def test_each_row_gets_its_line_whatever_the_pieces_and_workers(rows):
    assert "600 rows are in out.jsonl" in predict().stderr
    lines = read_jsonl("out.jsonl")
    assert [line["index"] for line in lines] == list(range(600))
    assert [line["prediction"] for line in lines] == [NAMES[int(row["text"][-1])] for row in rows]
    assert list(lines[0]["logits"]) == NAMES and not Path("out.jsonl.drover").exists()
    predict("--piece-rows", 97, "--workers", 2, output="again.jsonl")
    assert output("again.jsonl") == output()


def test_a_cluster_gives_the_same_bytes_and_keeps_one_run(rows, cluster):
    predict()
    cluster.start().worker("a")
    cluster.call(*command("--piece-rows", 150, output="far.jsonl"))
    assert output("far.jsonl") == output()
    assert len(cluster.ask("status")["runs"]) == 1


def test_it_resumes_after_a_kill_to_the_same_bytes(rows):
    predict(output="calm.jsonl")
    journal = Path("out.jsonl.drover/journal")
    with started(*command("--threads", 1, "--piece-rows", 20), stderr=subprocess.DEVNULL):
        until(lambda: journal.exists() and journal.stat().st_size > 0, "a first piece")
    assert not Path("out.jsonl").exists()
    with Path("out.jsonl.drover/lines.jsonl").open("a") as lines:
        lines.write('{"index": 9')
    assert "resuming after" in predict("--piece-rows", 20).stderr
    assert output() == output("calm.jsonl")


@pytest.mark.parametrize("changed", [None, 250])
def test_mending_a_bad_row_keeps_the_pieces_that_are_unchanged(rows, changed):
    write_jsonl("in.jsonl", [*rows[:550], {"body": "0"}])
    assert "in.jsonl:551: there is no column 'text'" in predict("--piece-rows", 100, status=2).stderr
    if changed:
        rows[changed] = {"text": "the dog 2"}
    write_jsonl("in.jsonl", rows)
    assert f"resuming after {200 if changed else 400} rows" in predict("--piece-rows", 100).stderr
    predict(output="calm.jsonl")
    assert output() == output("calm.jsonl")


def test_a_decoder_replies_as_generate_does():
    Path("in.csv").write_text("the cat;sat\na dog;is\n")
    table = ["--delimiter", ";", "--column", "who", "--column", "verb"]
    predict(*table, "--prompt", "{who} {verb}", "--chat", "--max-new-tokens", 5, model=GPT2, source="in.csv")
    for prompt, line in zip(["the cat sat", "a dog is"], read_jsonl("out.jsonl"), strict=True):
        done = drover(
            "generate", "--model", GPT2, "--chat", "--prompt", prompt, "--max-new-tokens", 5, "--json"
        )
        assert line["reply"] == json.loads(done.stdout)["text"]


def test_rows_that_are_cut_are_counted(rows):
    assert "of 600 rows were cut to max_length" in predict("--max-length", 3).stderr


@pytest.mark.parametrize(
    ("args", "names", "message"),
    [
        ([], {"output": "in.jsonl"}, "the output would replace the input"),
        ([], {"source": "i*.jsonl", "output": "in.jsonl"}, "the output would replace the input"),
        ([], {"output": "reader"}, "the output must be a plain file"),
        ([], {"source": "absent.csv"}, "absent.csv"),
        (["--chat"], {}, "the model is a classifier"),
        (["--text", "{text}"], {"model": GPT2}, "no classification head, so it replies"),
        (["--format", "xml"], {}, "--format must be"),
        (["--join", "x"], {}, "--workers and --threads are for this machine"),
        ([], {"model": MODELS / "bert"}, "train one with task: classify"),
        (["--text", "{body}"], {}, "in.jsonl:1: there is no column 'body'"),
    ],
)
def test_a_slip_is_refused_and_leaves_nothing(rows, args, names, message):
    assert message in predict(*args, status=2, **names).stderr
    assert not list(Path().glob("*.drover")) and not Path("out.jsonl").exists()
