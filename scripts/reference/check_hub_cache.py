"""Checks that Drover and huggingface_hub each use what the other has put in an empty cache. Needs the hub."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download, scan_cache_dir, try_to_load_from_cache

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]


def contents(cache: str) -> dict[str, str | bytes]:
    """Every snapshot's link, ref and blob."""
    paths = [
        path for area in ["snapshots", "refs", "blobs"] for path in Path(cache).glob(f"models--*/{area}/**/*")
    ]
    return {
        str(path.relative_to(cache)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_file()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default=Path(__file__).resolve().parents[2] / "build/drover")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    args = parser.parse_args()

    def tokenize(cache: str, offline: bool) -> bytes:
        environment = {**os.environ, "HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": str(int(offline))}
        command = [args.drover, "tokenize", "--model", args.model]
        return subprocess.check_output(command, input=b'{"text": "one cache"}', env=environment)

    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        ids = tokenize(ours, offline=False)
        for name in FILES:
            hf_hub_download(args.model, name, cache_dir=ours, local_files_only=True)
            hf_hub_download(args.model, name, cache_dir=theirs)
        assert try_to_load_from_cache(args.model, "chat_template.jinja", cache_dir=ours) is not None
        assert not scan_cache_dir(ours).warnings
        assert contents(theirs) and contents(theirs).items() <= contents(ours).items()
        assert tokenize(theirs, offline=True) == ids
    print("Each reads the other's cache, and their links, refs and blobs are the same.")


if __name__ == "__main__":
    main()
