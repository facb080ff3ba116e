"""The report's sections on evaluation, classifiers and practice, in a browser."""

import json
from pathlib import Path

from support import drover, summary, write_jsonl
from test_evaluation import evaluate, learner, quiz_rows, tasks
from test_pages import HOSTILE, SPELT_OUT, browser, chromium, open_report  # noqa: F401
from test_practice import coin, practice
from test_stages import run, stage


def show(page):
    for medium in [{"width": 360}, {"scheme": "dark", "media": "print"}, {}]:
        page.emulate(**medium)
        open_report(page)
        page.assert_sound()
    assert page.count("main img, main script") == 0


def test_targets_by_tasks_and_the_rows_that_flipped(browser):  # noqa: F811
    listed = tasks()
    listed.append(listed[0] | {"task": "odd", "doc_to_text": "{{odd}}{{q}}", "dataset": "odd.jsonl"})
    write_jsonl("odd.jsonl", [row | {"odd": HOSTILE} for row in quiz_rows()])
    evaluate(tasks=listed, targets=["base", "tuned"], more={"progressive_stages": [learner()]})
    show(browser)
    text = browser.text("#evaluation")
    for entry in summary()["evaluation"]:
        if "acc" in entry["metrics"]:
            assert "{:.1%} to {:.1%}".format(*entry["ci95"]["acc"]) in text
    assert "quiz: base → tuned" in text and SPELT_OUT in text
    assert "48 trained on" in browser.text("#evaluation table"), "a group has its tasks' remarks"
    assert browser.value("document.querySelector('#evaluation .scroll').scrollWidth") <= browser.value(
        "document.querySelector('#evaluation').clientWidth"
    ), "a perplexity of 1e22 pushes no target off the page"
    assert browser.text("#timeline .legend") == "trainingevaluation"
    assert all(finding in browser.text("#findings") for finding in summary()["findings"])


def test_a_classifier_of_many_labels_a_regression_and_practice(browser):  # noqa: F811
    labelled = [{"text": f"it is {i}", "label": f"{i} {HOSTILE}"} for i in range(77)]
    scored = [{"text": f"it is {i}", "label": i / 4} for i in range(12)]
    run(
        coin(),
        practice(),
        stage("sort", labelled, scored=labelled, task="classify"),
        stage("rate", scored, scored=scored, task="regress"),
    )
    show(browser)
    cell = next(c for c in summary()["forgetting"] if c.get("classes"))
    squares = sum(count > 0 for line in cell["classes"]["confusion"] for count in line)
    assert browser.count("#training [aria-label='Confusion matrix'] .block") == squares
    training = browser.text("#training")
    assert "1 to 10 of 77 labels" in training and SPELT_OUT in training and "spearman" in training
    assert f"{summary()['stages'][1]['sampling']['share_kept']:.1%}" in browser.text("#practice")


def test_labels_that_start_alike_and_a_score_that_is_undefined(browser):  # noqa: F811
    rows = [{"text": f"it is {i}", "label": ["billing question", "billing problem"][i % 2]} for i in range(8)]
    run(stage("sort", rows, scored=rows, task="classify"))
    entry = {"task": "t", "precision": "fp32", "scored": 8, "ci95": {}, "lower_is_better": ["loss"]}
    scores = [entry | {"target": f"m{i}", "metrics": {"loss": loss}} for i, loss in enumerate([None, 2, 1])]
    Path("out/summary.json").write_text(json.dumps(summary() | {"evaluation": scores}))
    drover("report", "out")
    show(browser)
    headings = browser.value("[...document.querySelectorAll('.matrix th[scope]')].map(th => th.textContent)")
    assert headings == ["1", "2", "1. billing problem", "2. billing question"]
    assert browser.text("#evaluation strong") == "1.000"


def test_the_names_of_a_task_and_its_filter_stay_text(browser):  # noqa: F811
    name = HOSTILE + "|`\nforged"
    chain = {"name": name, "filter": [{"function": "take_first"}]}
    say = tasks(2)[3] | {"task": name, "filter_list": [chain]}
    done = evaluate(tasks=[say], targets=["talk"], more={"progressive_stages": [stage("talk")]})
    assert SPELT_OUT in done.stdout and "\nforged" not in done.stdout + done.stderr
    card = Path("out/adapters/talk/README.md").read_text()
    (line,) = [line for line in card.splitlines() if line.startswith("| chrf,")]
    assert "forged" in line and line.count("|") == 3 and not set(line) & set("<`\x1b")
    show(browser)
    assert f"chrf,{SPELT_OUT}" in browser.text("#evaluation")
