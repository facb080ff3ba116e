"""`drover history`, over made-up output folders and over real runs."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from cluster import command_config
from support import DROVER, HANG_S, ROOT, drover, summary, until, write_config
from test_live import page_url
from test_pages import HOSTILE, SPELT_OUT, browser, chromium, open_report  # noqa: F401


def command_row(seconds, worker="a", **more):
    row = {"workload": "command", "parameters": {"size": 1}, "worker": worker, "cpu": "Acme"}
    return row | {"median_s": seconds} | more


def write_runs(sections, name="nightly"):
    """A folder under runs/ for each. Their names sort the other way from their times."""
    for number, section in enumerate(sections):
        folder = Path("runs", f"r{99 - number}")
        folder.mkdir(parents=True)
        git = {"commit": f"{number:02}" * 20, "tag": None, "dirty": False}
        fields = {"format": 1, "status": "succeeded", "name": name, "git": git} | section
        (folder / "summary.json").write_text(json.dumps(fields))
        (folder / "timeline.json").write_text(json.dumps({"submitted_unix_ms": 1_700_000_000_000 + number}))


def noisy(*levels, seed=0):
    """Ten runs at each level, with a noise of 3%."""
    rng = random.Random(seed)
    return [level * rng.gauss(1, 0.03) for level in levels for _ in range(10)]


def history(*args, status=0):
    return json.loads(drover("history", *args, "--json", status=status).stdout)


def shifts(found):
    return {
        (one["figure"], one["machine"]): [(shift["index"], shift["verdict"]) for shift in one["shifts"]]
        for one in found["series"]
    }


def test_a_shift_is_placed_by_machine_and_named_by_its_commit():
    pairs = zip(noisy(1, 1.3), noisy(2, 2, seed=1), strict=True)
    write_runs({"sweep": [command_row(a), command_row(b, "b")]} for a, b in pairs)
    found = history(*sorted(Path("runs").iterdir()), status=1)
    assert shifts(found) == {("median_s", "a"): [(10, "regression")], ("median_s", "b"): []}
    assert found["regressions"] == 1 and found["series"][0]["shifts"][0]["change"] == pytest.approx(
        0.3, abs=0.05
    )
    printed = drover("history", "runs", "--markdown", "pr/note.md", status=1).stdout
    assert "runs/r89 (1010101010)  REGRESSION" in printed
    assert "`runs/r89 (1010101010)` | **REGRESSION** |" in Path("pr/note.md").read_text()

    assert shifts(history("runs", "--keep-order"))["median_s", "a"] == [(10, "improvement")]
    for options in [("--recent", 9), ("--last", 10), ("--threshold", 50), ("--filter", "b")]:
        assert history("runs", *options)["regressions"] == 0
    assert list(shifts(history("runs", "--by", "cpu", status=1))) == [("median_s", "Acme")]


def test_a_regression_that_was_mended_passes():
    write_runs({"sweep": [command_row(seconds)]} for seconds in noisy(1, 1.5, 1))
    assert shifts(history("runs")) == {("median_s", "a"): [(10, "regression"), (20, "improvement")]}


def test_workers_whose_names_keep_changing_count_as_their_cpu_model():
    write_runs({"sweep": [command_row(seconds, f"node-{i}")]} for i, seconds in enumerate(noisy(1, 1.3)))
    assert shifts(history("runs", status=1)) == {("median_s", "Acme"): [(10, "regression")]}


def test_scores_and_metrics_regress_the_way_that_is_worse():
    def sections(after):
        scores = {"acc": 0.62 - 0.01 * after, "word_perplexity": 30 - after}
        task = {"target": "base", "task": "piqa", "precision": "fp32", "rows": 10, "metrics": scores}
        declared = {"rate": {"better": "higher"}}
        row = command_row(
            1, metrics={"rate": 100 - 20 * after, "rows": 5 + after}, metric_statistics=declared
        )
        failed = command_row(None, "b", error="it broke", metrics={"rate": 0})
        return {"evaluation": [task | {"lower_is_better": ["word_perplexity"]}], "sweep": [row, failed]}

    write_runs(sections(number == 5) for number in range(6))
    assert shifts(history("runs", status=1)) == {
        ("median_s", "a"): [],
        ("rate", "a"): [(5, "regression")],
        ("rows", "a"): [(5, "change")],
        ("acc", None): [(5, "regression")],
        ("word_perplexity", None): [(5, "improvement")],
    }


def test_a_falling_calibration_error_is_an_improvement():
    row = {"target": "base", "split": "dev", "precision": "fp32"}
    write_runs(
        {"validation": [row | {"metrics": {"calibration_error": error}}]} for error in noisy(0.2, 0.05)
    )
    assert list(shifts(history("runs")).values()) == [[(10, "improvement")]]


def test_an_accuracy_that_a_split_has_under_two_keys_regresses_once():
    row = {"target": "base", "split": "dev", "precision": "fp32"}
    write_runs({"validation": [row | {"accuracy": a, "metrics": {"acc": a}}]} for a in noisy(0.8, 0.5))
    assert shifts(history("runs", status=1)) == {("accuracy", None): [(10, "regression")]}


def test_what_is_no_history_is_refused():
    write_runs([{"sweep": [command_row(1)]}])
    Path("empty").mkdir()
    for args, message in [
        ((), "needs output folders"),
        (("absent",), "absent: No such file"),
        (("empty",), "holds none"),
        (("runs", "--name", "other"), "is named 'other'"),
        (("runs", "--filter", "other"), "no figures that match"),
        (("--name", "nightly"), "--join"),
        (("--name", "nightly", "--keep-order"), "--keep-order is for folders"),
    ]:
        assert message in drover("history", *args, status=2).stderr


def test_the_page_and_the_markdown_keep_hostile_text_as_text(browser):  # noqa: F811
    rows = (
        [command_row(seconds, parameters={"n": n}) for n in range(30)]
        + [command_row(seconds, HOSTILE + "`|")]
        for seconds in noisy(1, 2)
    )
    write_runs(({"sweep": sweep} for sweep in rows), name="</script>" + HOSTILE)
    done = drover("history", "runs", "--html", "history.html", "--markdown", "note.md", status=1)
    assert "\x1b" not in done.stdout
    (line,) = [
        line for line in Path("note.md").read_text().splitlines() if line.startswith("| ") and "SUM" in line
    ]
    assert (line.count("|"), line.count("`"), line.count("<")) == (10, 8, 0)

    browser.get(Path("history.html").resolve().as_uri())
    browser.assert_sound()
    assert (browser.count("script"), browser.count("img"), browser.count("#plots .chart")) == (2, 0, 24)
    browser.find_element("css selector", "#plots input").send_keys("sum(a1)")
    assert browser.count("#plots circle") == 20 and SPELT_OUT in browser.text("#plots")
    browser.emulate(width=400, scheme="dark")
    browser.assert_sound()


def test_a_report_of_many_commands_has_pages_and_a_filter(browser):  # noqa: F811
    keys = {"parameters": {"build": [0, 1]}, "baseline": {"build": 0}, "repeats": 2, "outputs": ["*.png"]}
    drover("run", write_config(command_config("touch", "a #1.png", **keys)), "--allow-commands")
    result = summary()
    result["sweep"] = [
        result["sweep"][1] | {"parameters": {"n": n}, "regression": n == 777, "metrics": {"hash": 2**64 - 1}}
        for n in range(1000)
    ]
    Path("out/summary.json").write_text(json.dumps(result))
    drover("report", "out")
    open_report(browser)
    browser.assert_sound()
    assert "1 to 100 of 1,000" in browser.text("#commands") and browser.text("#commands tbody td") == "777"
    assert browser.value("document.querySelector('#commands small a').href").endswith(
        "commands/2/a%20%231.png"
    )
    browser.find_element("css selector", "#commands button:last-of-type").click()
    assert "101 to 200" in browser.text("#commands") and str(2**64 - 1) in browser.text("#commands")
    browser.find_element("css selector", "#commands input").send_keys("n=999")
    assert "1 to 1 of 1 command" in browser.text("#commands")


def test_a_report_holds_only_so_many_commands_but_every_failure():
    drover("run", write_config(command_config("true")), "--allow-commands")
    rows = [command_row(1, parameters={"n": n}) for n in range(20_005)] + [
        command_row(None, error="ran aground")
    ]
    Path("out/summary.json").write_text(json.dumps(summary() | {"sweep": rows}))
    drover("report", "out")
    page = Path("out/report.html").read_text()
    assert page.count("Acme") == 20_000 and "ran aground" in page and '"rows_left_out": 6' in page


def git(*args):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *who, *args], check=True, capture_output=True, text=True).stdout.strip()


def nightly(rate):
    config = command_config("echo", json.dumps({"rate": rate}), metrics={"rate": "higher"})
    config["experiment"]["name"] = "nightly"
    return config


def test_a_run_records_its_commit_and_a_grid_is_followed_by_variant():
    config = nightly(1) | {"grid": {"precision_sweep.command.repeats": [1, 2]}}
    git("init")
    git("add", write_config(config))
    git("commit", "-m", "first")
    git("tag", "v1")
    drover("run", "run.yaml", "--allow-commands")
    assert summary()["git"] == {"commit": git("rev-parse", "HEAD"), "tag": "v1", "dirty": False}
    Path("out").rename("first")
    drover("run", write_config(config | {"x-edited": True}), "--allow-commands")
    found = history("first", "out", "--filter", "rate")
    assert [run["label"] for run in found["runs"]] == ["first (v1)", "out (v1, modified)"]
    assert [one["values"] for one in found["series"]] == [[1, 1], [1, 1]]


def test_a_coordinators_history_outlasts_gc_and_the_live_page_links_it(browser, cluster):  # noqa: F811
    url = page_url(cluster.start("--http", "0").coordinator.log())
    cluster.worker("a", "--allow-commands")
    for config in [command_config("true"), *map(nightly, [100, 100, 100, 100, 80])]:
        cluster.call("wait", cluster.submit(config))
    cluster.call("gc", "--keep", 0)
    assert cluster.ask("status")["runs"] == []
    ask = ["--join", cluster.client_join, "--name"]
    found = history(*ask, "nightly", "--filter", "rate", status=1)
    assert [run["run"] for run in found["runs"]] == [2, 3, 4, 5, 6]
    assert shifts(found) == {("rate", "a"): [(4, "regression")]}
    assert "it has the history of nightly, run" in drover("history", *ask, "daily", status=2).stderr

    browser.get(url)
    until(lambda: "None yet" in browser.text(), "the live page")
    browser.get(browser.value("[...document.links].find((link) => link.text === 'history').href"))
    browser.assert_sound()
    assert "History of nightly" in browser.text() and "-20.0%" in browser.text("#shifts")
    browser.find_element("link text", "run").click()
    assert "History of run" in browser.text()


def test_the_nightly_recipe(monkeypatch):
    monkeypatch.setenv("DROVER", DROVER)

    def night(config):
        argv = [ROOT / "deploy/drover-nightly.sh", config, "my results", "--filter", "bytes"]
        return subprocess.run(argv, capture_output=True, text=True, timeout=HANG_S)

    shutil.copytree(ROOT / "configs/samples", "samples")
    config = shutil.copy(ROOT / "configs/nightly.yaml", ".")
    assert {(done.returncode, done.stdout) for done in map(night, [config] * 3)} == {(0, "")}
    Path("samples/more.jsonl").write_bytes(random.Random(0).randbytes(5000))
    done = night(config)
    assert done.returncode == 1 and "2 regressions" in done.stdout
    assert "REGRESSION" in Path("my results/history.md").read_text()
