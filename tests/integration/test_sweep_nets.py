"""The sweep workloads that train every weight."""

import gzip
import math
import random
import struct
from pathlib import Path

import pytest
from support import drover, read_jsonl, summary, write_config

TEXT = {"source": "a.txt", "target": "b.txt", "source_vocab": "a.words", "target_vocab": "b.words"}
IMAGES = {"images": "images.gz", "labels": "labels", "image_size": 8}


def sweep(workload, settings, *options, status=0, **section):
    small = {"workloads": [workload], "precisions": ["fp32"], "repeats": 1, "warmup": 0, "batch_size": [4]}
    config = {"experiment": {"output_dir": "out"}, "precision_sweep": small | section | {workload: settings}}
    done = drover("run", write_config(config), "--threads", 1, *options, status=status)
    return done.stdout + done.stderr


def by_precision():
    return {row["precision"]: row for row in summary()["sweep"]}


def write_text(count=64, name=""):
    """A target is its source in capitals. One vocabulary has the markers, and the other lacks them."""
    rng = random.Random(name)
    lines = [" ".join(rng.choices("abcd", k=rng.randint(1, 4))) for _ in range(count)]
    Path(f"{name}a.txt").write_text("\n".join(lines) + "\n")
    Path(f"{name}b.txt").write_bytes(gzip.compress("\r\n".join(lines).upper().encode()))
    Path("a.words").write_text("</s>\n<unk>\n<s>\na\nb\nc\nd\n")
    Path("b.words").write_text("A\nB\nC\nD\n\n")
    return [len(line.split()) for line in lines]


def idx(shape, values, kind=8):
    return struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + bytes(values)


def write_images(count=8, name="", height=8):
    """The label says which half is bright."""
    rng = random.Random(name)
    labels = [i % 2 for i in range(count)]
    pixels = [rng.randrange(40) + 200 * (i % 8 // 4 == label) for label in labels for i in range(height * 8)]
    Path(f"{name}images.gz").write_bytes(gzip.compress(idx([count, height, 8], pixels)))
    Path(f"{name}labels").write_bytes(idx([count], labels))


def test_seq2seq_learns_from_text_in_every_precision_and_logs_its_windows():
    lengths, held_out = write_text(), write_text(10, "test_")
    settings = TEXT | {
        "test_source": "test_a.txt",
        "test_target": "test_b.txt",
        "hidden_size": 32,
        "max_len": 3,
    }
    precisions = ["fp32", "bf16", "fp16", "int16", "int8", "int4", "pure_fp16", "as_stored"]
    said = sweep("seq2seq", settings, precisions=precisions, train_steps=16, repeats=6, log_steps=16)
    assert "int8 is skipped for seq2seq" in said
    assert f"{lengths.count(4)} of the 64 sentences of a.txt are cut" in said

    rows = by_precision()
    assert list(rows) == [name for name in precisions if "int" not in name]
    for name, row in rows.items():
        assert row["work_per_round"] == sum(min(length, 3) + 1 for length in lengths)
        assert row["predictions"] == sum(min(length, 3) + 1 for length in held_out)
        assert row["perplexity"] < 5 and row["non_finite"] == 0  # guessing among its 7 words gives 7
        assert (row["kl_to_fp32"] > 0) == (row["loss_drift"] > 0) == (name not in ["fp32", "as_stored"])
        assert row["loss_scale"] == (1024 if "fp16" in name else 1)
        assert (row["storage"], row["activations"]) == ("fp32", "fp16" if name == "pure_fp16" else "fp32")
        assert len(row["layer_errors"]) == 3
    assert rows["bf16"]["kernel_detail"].endswith("inputs rounded to bf16")

    windows = [line for line in read_jsonl("out/sweep_metrics.jsonl") if line["precision"] == "fp32"]
    assert [(line["step"], line["total"], line["avg_samples"]) for line in windows] == [
        (step, 96, 4) for step in range(16, 97, 16)
    ]
    assert windows[-1]["loss"] < 0.8 * windows[0]["loss"]
    for line in windows:
        assert line["ips"] * line["avg_batch_cost"] * 16 == pytest.approx(rows["fp32"]["work_per_round"])
        assert 0 <= line["avg_reader_cost"] < line["avg_batch_cost"] and line["peak_rss_mb"] > 0


def test_blank_last_lines_and_the_spelling_of_accents_change_no_input():
    def input_hash(source, folder):
        Path("a.txt").write_text(source, encoding="utf-8")
        sweep("seq2seq", TEXT | {"hidden_size": 2}, "--set", f"experiment.output_dir={folder}")
        return summary(folder)["sweep"][0]["input_sha256"]

    write_text(2)
    Path("a.words").write_text("a\n\u00e9\n", encoding="utf-8")
    assert (
        input_hash("a \u00e9\na", "1") == input_hash("a e\u0301\na\n \n\n", "2") != input_hash("a e\na", "3")
    )


def test_seq2seqs_seeded_input_has_7709_target_words():
    sweep("seq2seq", {"hidden_size": 4, "max_len": 4, "init_scale": 0.001}, backends=["blas"])
    (row,) = summary()["sweep"]
    assert row["loss"] * 4 / row["work_per_round"] == pytest.approx(math.log(7709))


def test_resnet18_learns_from_idx_files_and_is_scored_on_others():
    write_images(height=5)
    write_images(6, "test_", height=5)
    settings = IMAGES | {"test_images": "test_images.gz", "test_labels": "test_labels"}
    said = sweep("resnet18", settings, batch_size=[8], train_steps=4, log_steps=1)
    assert "are 5 by 8, and are resized to image_size, 8" in said
    (row,) = summary()["sweep"]
    assert row["images_per_s"] == pytest.approx(32 / row["median_s"])
    assert row["predictions"] == 6 and row["accuracy"] is not None and len(row["layer_errors"]) == 9
    losses = [line["loss"] for line in read_jsonl("out/sweep_metrics.jsonl")]
    assert len(losses) == 4 and losses[-1] < losses[0] / 4


def test_resnet18_infers_on_seeded_images():
    sweep("resnet18", {"mode": "infer", "image_size": 8}, precisions=["fp32", "pure_bf16"], batch_size=[16])
    row = by_precision()["pure_bf16"]
    assert (row["work_per_round"], row["loss"], row["accuracy"], row["activations"]) == (
        16,
        None,
        None,
        "bf16",
    )
    assert 0 < row["kl_to_fp32"] < 0.01 and 0 < row["layer_errors"][0] < 0.02


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.txt", b"A\nB\n", "a.txt has 64 lines and"),
        ("a.txt", b" \n\n", "a.txt has no words"),
        ("a.words", b"a\nb\na\n", "a.words:3: 'a' is on line 1 too"),
        ("a.words", b"a\nb 17\n", "a.words:2: a vocabulary has one word a line"),
        ("a.words", b"a\n\nb\n", "a.words:2: a vocabulary has one word a line"),
        ("b.words", None, "b.words: no such file"),
        ("images.gz", b"hello\n", "images.gz is not an IDX file"),
        ("images.gz", idx([8], range(8)), "has 1 dimension, and images have 3"),
        ("images.gz", idx([8, 8, 8], range(9)), "it has 9 of the 512 values"),
        ("images.gz", idx([8, 1, 1], range(9)), "more than the 8 values"),
        ("images.gz", idx([8, 8, 8], [])[:10], "ends within its header"),
        ("images.gz", idx([2**32 - 1] * 4, []), "over the limit"),
        ("images.gz", idx([8, 1, 1], range(32), kind=13), "only unsigned bytes"),
        ("images.gz", gzip.compress(idx([8, 4, 4], range(128)))[:-12], "truncated"),
        ("labels", idx([7], range(7)), "images.gz has 8 images and"),
        ("labels", idx([0], []), "no values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_before_any_job(name, content, message):
    write_text()
    write_images()
    Path(name).unlink()
    if content:
        Path(name).write_bytes(content)
    workload, settings = ("seq2seq", TEXT) if name in TEXT.values() else ("resnet18", IMAGES)
    said = sweep(workload, settings, status=2)
    assert message in said and "run.yaml:" in said and not Path("out").exists()


def test_settings_that_cannot_run_are_refused():
    assert "batch_size of 2 or more" in sweep("resnet18", {"image_size": 32}, batch_size=[1], status=2)
    assert "cannot run in int8" in sweep("seq2seq", {}, precisions=["int8"], status=2)
    assert "go together" in sweep("seq2seq", {"test_source": "a.txt", "test_target": "b.txt"}, status=2)
