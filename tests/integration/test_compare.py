"""`drover compare`. A sweep's times are written into its summary, so that no test depends on a clock."""

import json
import shutil
from pathlib import Path

import pytest
from crafted import TEMPLATE, digit_reader, digit_rows
from support import GPT2, drover, summary, write_config, write_jsonl
from test_practice import coin, practice
from test_stages import run, stage


def validate(name, rows, digits="012", split="dev"):
    section = {
        "splits": {split: write_jsonl(f"{name}.jsonl", rows)},
        "targets": [digit_reader(f"{name}-model", digits=digits)],
        "template": TEMPLATE,
    }
    drover("run", write_config({"experiment": {"output_dir": name}, "mnli_validation": section}))


def compare(*args, status=0):
    return json.loads(drover("compare", *args, "--json", status=status).stdout)


def test_validation_is_compared_row_by_row():
    validate("a", digit_rows(30))
    validate("b", digit_rows(30), digits="102", split="renamed")
    (entry,) = compare("a", "b")["validation"]
    assert entry["difference"] == pytest.approx(-2 / 3)
    assert entry["ci95"][0] < entry["difference"] < entry["ci95"][1] < 0
    assert entry["mcnemar_p"] == pytest.approx(2 / 2**20)
    assert entry["flipped"] == {"gained": [], "lost": [i for i in range(30) if i % 3 < 2], "other": []}

    text = drover("compare", "a", "b", "--fail-on-accuracy", status=1).stdout
    assert "B is 66.67 points below A" in text and "flipped to wrong: 0, 1, 3, 4," in text
    assert "66.67 points above" in drover("compare", "b", "a", "--fail-on-accuracy").stdout
    assert "the same predictions" in drover("compare", "a", "a").stdout


def test_runs_on_different_data_are_refused():
    rows = digit_rows(6)
    validate("a", rows)
    rows[4]["premise"] += "!"
    validate("b", rows)
    validate("c", rows, split="other")
    for other in "bc":
        assert "different data" in drover("compare", "a", other, status=2).stderr


def test_a_damaged_or_unfinished_run_is_refused():
    validate("a", digit_rows(3))
    assert "absent/summary.json" in drover("compare", "a", "absent", status=2).stderr
    shutil.copytree("a", "b", ignore=shutil.ignore_patterns(".drover"))
    path = Path("b", summary("b")["validation"][0]["predictions"])
    first, second, third = path.read_text().splitlines(keepends=True)
    for text, message in [(first + third, "dev.fp32.jsonl:2"), (first + second, "has 2 rows"), ("{", ":1")]:
        path.write_text(text)
        assert message in drover("compare", "a", "b", status=2).stderr
    Path("b/summary.json").write_text(json.dumps(summary("a") | {"status": "failed"}))
    assert "'failed'" in drover("compare", "a", "b", status=2).stderr


def test_sweeps_regress_only_beyond_the_noise():
    section = {"workloads": ["generate"], "precisions": ["fp32"], "repeats": 1, "new_tokens": 2}
    drover(
        "run",
        write_config({"experiment": {"base_model": GPT2, "output_dir": "out"}, "precision_sweep": section}),
    )

    def run(name, times, **changes):
        result = summary()
        result["sweep"][0] |= {
            "times_s": times,
            "median_s": times[len(times) // 2],
            "peak_rss_mb": 500,
        } | changes
        Path(name).mkdir()
        Path(name, "summary.json").write_text(json.dumps(result))
        return name

    def verdict(other, *options, status=0):
        (entry,) = compare("before", other, *options, status=status)["sweep"]
        assert entry["regression"] == bool(status)
        return entry["verdict"]

    steady = [0.99, 1.0, 1.0, 1.0, 1.01]
    run("before", steady)
    assert verdict(run("slower", [1.5 * time for time in steady]), status=1) == "slower"
    assert verdict("slower", "--threshold", 60) == "within noise"
    assert verdict(run("noisy", [0.7, 1.0, 1.5, 2.0, 3.0])) == "within noise"
    assert verdict(run("faster", [time / 2 for time in steady])) == "faster"
    assert verdict(run("once", [9.0])) == "timed once"
    assert verdict(run("larger", steady, peak_rss_mb=700), status=1) == "within noise"
    assert verdict(run("worse", steady, within_bounds=False), status=1) == "within noise"
    assert "REGRESSION: slower" in drover("compare", "before", "slower", status=1).stdout
    other_input = run("other", steady, input_sha256="0" * 64)
    assert "nothing to compare" in drover("compare", "before", other_input, status=2).stderr


def test_a_classifier_is_compared_though_a_later_stage_drops_its_head():
    rows = [{"text": f"it is {i}", "label": "ab"[i % 2]} for i in range(8)]
    for folder, rate in [("slow", 1e-5), ("fast", 1e-2)]:
        sort = stage("sort", rows, scored=rows, task="classify", training={"learning_rate": rate})
        run(sort, stage("talk"), output_dir=folder)
    (loss,) = [one for one in compare("slow", "fast")["stages"] if one["metric"] == "loss"]
    assert [loss["value_a"], loss["value_b"]] == [
        summary(f)["stages"][0]["eval_loss"] for f in ["slow", "fast"]
    ]
    assert "needs two runs" in drover("compare", "fast", "--fail-on-accuracy", status=2).stderr


def test_the_share_of_replies_that_practice_kept():
    run(coin(), practice(), output_dir="a")
    run(coin(), practice(sampling={"keep": "all"}), output_dir="b")
    shares = [summary(folder)["stages"][1]["sampling"]["share_kept"] for folder in "ab"]
    (entry,) = compare("a", "b")["practice"]
    assert [entry[side]["share_kept"] for side in "ab"] == shares
    assert entry["difference"] == pytest.approx(shares[1] - shares[0]) and entry["difference"] > 0
    assert f"{shares[0]:.1%} of 36" in drover("compare", "a", "b").stdout
