"""Jobs of the release's two kinds of evaluation are translated, whether they have run or not."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from cluster import Cluster
from stored_runs import STORED, results
from support import GPT2, drover


def assert_holds(now, then, place="the results"):
    """`now` may have more keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{place}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then), place


def test_the_releases_runs_are_fetched_and_finished_with_its_results():
    expected = json.loads((STORED / "expected.json").read_text())
    with tarfile.open(STORED / "state.tar.xz") as archive:
        archive.extractall()
    for path, name in expected["omitted"].items():
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(Path(GPT2, name), path)
    with Cluster() as cluster:
        cluster.start()
        assert_holds(results(cluster.finish(1)), expected["runs"][0])
        drover("report", "out")
        assert "In stage judge (2 updates), accuracy" in Path("out/report.html").read_text()
        shutil.rmtree("out")
        assert {job["status"] for job in cluster.ask("status", 2)["job_list"]} > {"succeeded"}
        cluster.worker("new")
        assert_holds(results(cluster.finish(2)), expected["runs"][1])
