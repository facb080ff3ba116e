"""The report and the live page, in a browser."""

import csv
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from browser import Browser
from cluster import Gate, command_config
from support import GPT2, drover, full_config, mnli_rows, qa_rows, summary, until, write_config, write_jsonl
from test_live import endless_stage, fetch, page_url, samples
from test_search import config as search_config

HOSTILE = "=SUM(A1) <script>alert(1)<!--<img src=x onerror=alert(2)> \"q\" 'q' {{data}} \x1b[2J\u202e"
SPELT_OUT = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


@pytest.fixture(scope="module")
def chromium():
    with Browser() as started:
        yield started


@pytest.fixture
def browser(chromium):
    chromium.emulate()
    chromium.get_log("browser")
    yield chromium
    chromium.get("about:blank")


def open_report(browser, folder="out"):
    """Alone in a folder of its own, as whoever it was sent to has it."""
    Path("sent").mkdir(exist_ok=True)
    browser.get(Path(shutil.copy(Path(folder, "report.html"), "sent")).resolve().as_uri())


def test_the_report_of_a_search_shows_its_rungs_and_its_keys(browser):
    drover("run", write_config(search_config()), "--threads", 1)
    open_report(browser)
    browser.assert_sound()
    assert browser.count("#search [aria-label^='Held-out loss at each rung'] circle") == 9 + 3
    dots = "[...document.querySelector('#search .chart').querySelectorAll('circle')]"
    heights = browser.value(f"{dots}.map(dot => dot.cy.baseVal.value)")
    assert max(heights) - min(heights) > 50, "close losses are told apart"
    assert browser.count("#search [aria-label*='against learning_rate'] circle.hollow") == 8
    assert "progressive_stages.0.adapter_config.r" in browser.text("#search table")


def test_the_report_shows_a_whole_run_in_every_medium(browser):
    config = full_config()
    config["progressive_stages"][0]["eval_dataset"] = {"path": "qa.jsonl", "max_new_tokens": 4}
    config["progressive_stages"][0]["training"]["eval_steps"] = 3
    genres = ["fiction", "travel"]
    write_jsonl("dev.jsonl", [{**row, "genre": genres[i % 2]} for i, row in enumerate(mnli_rows(40, seed=1))])
    drover("run", write_config(config), "--threads", 1)
    results = summary()

    backgrounds = []
    for medium in [{}, {"scheme": "dark"}, {"width": 360}, {"scheme": "dark", "media": "print"}]:
        browser.emulate(**medium)
        open_report(browser)
        browser.assert_sound()
        backgrounds.append(browser.value("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds[0] == backgrounds[3] != backgrounds[1]
    assert browser.value("performance.getEntriesByType('resource').length") == 0

    assert browser.text("section h2") == "Findings"
    assert f"{100 * max(row['accuracy'] for row in results['validation']):.1f}%" in browser.text("#findings")
    assert browser.count("#speed-and-quality [aria-label*='second against'] circle") == len(results["sweep"])
    assert browser.count("#training [aria-label^='Training loss'] .mark") == 1
    assert browser.count("#training [aria-label^='Norm of the update']") == 2
    assert "after judge" in browser.text("#training")
    cells = browser.value("[...document.querySelectorAll('.heat')].map(cell => +cell.textContent)")
    assert cells == [count for row in results["validation"] for line in row["confusion"] for count in line]
    assert "travel" in browser.text("#validation")
    assert browser.count("#timeline rect") == results["jobs"]["total"]
    assert Path("out/config.resolved.yaml").read_text() in browser.text("#repeating-it")
    assert all(source["sha256"] in browser.text("#repeating-it") for source in results["inputs"])

    inspected = json.loads(drover("adapter", "inspect", "out/adapters/judge/own", "--json").stdout)["modules"]
    norms = browser.value("report.run.norms.judge.map(module => module.norm)")
    assert norms == pytest.approx([module["update_norm"] for module in inspected], rel=1e-5)


def test_the_report_of_a_grid_holds_its_variants(browser):
    config = full_config(steps=2, rows=8)
    del config["precision_sweep"], config["progressive_stages"][1], config["mnli_validation"]
    config["grid"] = {"progressive_stages.0.adapter_config.r": [2, 4]}
    drover("run", write_config(config), "--threads", 1)
    open_report(browser)
    for index, variant in enumerate(summary()["variants"]):
        browser.execute_script(
            "const picker = document.querySelector('select'); picker.selectedIndex = arguments[0];"
            "picker.dispatchEvent(new Event('change'))",
            index,
        )
        browser.assert_sound()
        assert f"talk, rank {next(iter(variant['grid'].values()))}" in browser.text("#training")
        assert variant["variant"] in browser.text("#grid")
    open_report(browser, Path("out", variant["variant"]))
    browser.assert_sound()


def test_the_report_of_a_failed_run_says_why_and_shows_the_attempts(browser):
    argv = [sys.executable, "-c", "raise SystemExit('no such luck')"]
    config = {
        "experiment": {"output_dir": "out"},
        "precision_sweep": {"workloads": ["command"], "command": {"argv": argv}},
    }
    drover("run", write_config(config), "--allow-commands", status=1)
    open_report(browser)
    browser.assert_sound()
    assert "This run failed" in browser.text("#findings") and "no such luck" in browser.text("#findings")
    attempts = json.loads(Path("out/timeline.json").read_text())["jobs"][0]["attempts"]
    assert browser.count("#timeline rect.broken") == browser.count("#timeline tbody tr") == len(attempts) > 0


def test_hostile_text_stays_text(browser):
    closing = "</script>" + HOSTILE
    rows = [{**row, "prompt": closing} for row in qa_rows(4)]
    dataset = {"path": write_jsonl(HOSTILE + ".jsonl", rows)}
    pairs = [{**row, "premise": closing, "genre": HOSTILE} for row in mnli_rows(9)]
    echo = "import json, sys; print(json.dumps({sys.argv[1]: sys.argv[1]}))"
    command = {"argv": [sys.executable, "-c", echo, "{text}"], "parameters": {"text": [HOSTILE]}}
    config = {
        "experiment": {"base_model": GPT2, "output_dir": "out"},
        "precision_sweep": {"workloads": ["command"], "command": command},
        "progressive_stages": [
            {
                "name": "talk",
                "dataset": dataset,
                "eval_dataset": {**dataset, "max_new_tokens": 2},
                "training": {"max_steps": 1},
            }
        ],
        "mnli_validation": {"splits": {"dev": write_jsonl("dev.jsonl", pairs)}},
    }
    done = drover("run", write_config(config), "--allow-commands", "--threads", 1)
    assert "<script>" in done.stdout and not re.search("[\x1b\u202e]", done.stdout + done.stderr)

    with open("out/sweep.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row if "SUM(A1)" in cell]
    assert cells and not [cell for cell in cells if cell[0] in "=+-@" or "\x1b" in cell]

    open_report(browser)
    browser.assert_sound()
    assert (browser.count("script"), browser.count("img")) == (2, 0)
    for section in ["#commands", "#training", "#validation", "#repeating-it"]:
        assert SPELT_OUT in browser.text(section), section


def test_the_live_page_follows_a_run_and_keeps_hostile_text_as_text(browser, cluster):
    url = page_url(cluster.start("--http", "0").coordinator.log())
    browser.get(url)
    until(lambda: "None yet" in browser.text(), "the empty page")
    cluster.worker("shearer")
    run = cluster.submit(endless_stage())
    until(
        lambda: (
            ","
            in (browser.value("document.querySelector('polyline')?.getAttribute('points')") or "").partition(
                " "
            )[2]
        ),
        "a curve",
    )
    assert "on shearer" in browser.text() and browser.count("progress") == 2
    cluster.call("cancel", run)
    until(lambda: "cancelled" in browser.text(), "the end of the run")

    Path(HOSTILE).symlink_to(GPT2)  # a sweep's job is named after its model's folder
    sweep = {"models": [HOSTILE], "precisions": ["fp32"], "repeats": 1000, "batch_size": [64]}
    run = cluster.submit({"precision_sweep": sweep})
    until(lambda: SPELT_OUT in browser.text(), "the sweep")
    (labels, _), *_ = until(lambda: samples(fetch(url, "metrics")[1]).get("drover_job_elapsed_seconds"))
    assert SPELT_OUT in re.sub(r"\\(.)", r"\1", labels["job_name"])
    assert (browser.count("script"), browser.count("img")) == (1, 0)
    browser.emulate(width=360, scheme="dark")
    browser.assert_sound()
    cluster.call("cancel", run)
    until(lambda: cluster.workers()["shearer"]["status"] == "idle", "the end of the sweep")

    cluster.coordinator.end()
    until(lambda: "does not answer" in browser.text(), "word that the coordinator has gone")
    assert "shearer" in browser.text()


def test_owners_labels_and_metric_names_stay_text(browser, cluster):
    owner, label, metric = (
        "=<img src=x>|`'\"\x1b[2J\nforged",
        "=<img src=x>|`'\"\u202e",
        HOSTILE + "|`\nforged",
    )
    url = page_url(cluster.start("--http", "0").coordinator.log())
    cluster.worker("a", "--allow-commands", "--label", f"rack={label}")
    lines = [json.dumps({metric: value}) for value in (1, 9)]
    keys = {"parameters": {"line": lines}, "baseline": {"line": lines[0]}, "metrics": {metric: "lower"}}
    config = command_config("printf", "%s", "{line}", labels={"rack": label}, **keys)
    printed = [cluster.call("submit", write_config(config), "--owner", owner, "--wait")]
    assert f"has 9.00 times the {SPELT_OUT}" in printed[0].stdout

    browser.get(url)
    until(lambda: "succeeded" in browser.text(), "the run")
    assert owner.replace("\x1b", "\\x1b") in browser.text()
    assert "rack=" + label.replace("\u202e", "\\u202e") in browser.text()
    assert browser.count("img") == 0
    open_report(browser)
    browser.assert_sound()
    assert SPELT_OUT in browser.text("#commands thead") and browser.count("img") == 0

    printed += [cluster.call(*args) for args in [["status"], ["workers"], ["gc", "--keep", 0]]]
    printed += [drover("compare", "out", status=1), drover("history", "out", "--markdown", "note.md")]
    for text in [*(done.stdout for done in printed), Path("note.md").read_text()]:
        assert re.search("forged|rack", text) and not re.search("[\x1b\u202e]|\nforged", text), text
    with open("out/sweep.csv", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


def test_jobs_that_share_a_worker_and_its_links_are_all_shown(browser, cluster):
    url = page_url(cluster.start("--http", "0").coordinator.log())
    cluster.worker("a", "--allow-commands", "--slots", 2, "--threads", 2, "--peer-listen", "127.0.0.1:0")
    gate = Gate(parameters={"label": [1, 2]}, threads=1)
    run = cluster.submit(gate.config)
    gate.starts(2)
    browser.get(url)
    until(lambda: "2 of 2" in browser.text(), "both jobs")
    live = browser.text()
    gate.open()
    cluster.finish(run)
    open_report(browser)
    assert (
        browser.value(
            "unique([...document.querySelectorAll('#timeline rect')].map(bar => bar.y.baseVal.value)).length"
        )
        == 2
    )
    assert "and 1 more" in live and cluster.workers()["a"]["peer_address"] in live
