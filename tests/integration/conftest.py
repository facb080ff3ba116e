"""Integration tests run the program as a user would. DROVER_BIN names it (default: build/drover)."""

import pytest
from cluster import Cluster


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test runs in its own folder, with its own caches and no way to the hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache/huggingface"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ["DROVER_JOIN", "DROVER_LOG", "HF_ENDPOINT", "HF_HUB_CACHE", "HF_TOKEN"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cluster(own_folder):
    """Not yet started. Whatever it starts ends with the test."""
    with Cluster() as processes:
        yield processes
