"""Exports models, and compares what llama.cpp's server and Ollama make of the files with what Drover does.

In f32 the ids of each prompt, the rendered chat and the greedy reply must be Drover's. Each other type must
load and reply. With no DIR it checks the tiny models of the tests, under settings that llama.cpp follows.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Row = dict[str, Any]
PROMPTS = ["The capital of France is", "What is 12 + 345?", "Café  crème, 猫 and\n\ta dog's ball"]
NEW_TOKENS = 24
TIE = 1e-3  # llama.cpp reads GELU from a table of f16, so it may order closer tokens otherwise.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
TINY: list[tuple[str, Row]] = [
    ("gpt2", {}),
    ("gpt_neox", {}),
    ("gpt_neox", {"use_parallel_residual": False}),
    ("llama", {}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": None, "rope_scaling": {**YARN, "beta_fast": 4, "attention_factor": 1.5}}),
    ("smollm3", {"no_rope_layer_interval": 4, "use_sliding_window": False}),
    ("qwen2", {}),
    ("qwen3", {"rope_scaling": {**YARN, "attention_factor": 1.5}}),
    ("phi3", {"original_max_position_embeddings": 256}),
    ("phi3", {"original_max_position_embeddings": 2}),
    ("gemma3", {"query_pre_attn_scalar": 12}),
]


def request(url: str, body: Row | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data, 600) as reply:
        return json.load(reply)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(command: list[Any], ready: str, env: dict[str, str] | None = None) -> Iterator[None]:
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as server,
    ):
        try:
            while server.poll() is None:
                with contextlib.suppress(urllib.error.URLError):
                    request(ready)
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                raise RuntimeError(log.read()[-2000:])
            yield
        finally:
            server.terminate()


def ascii_tokenizer() -> Row:
    """Random weights choose any token, and the server fails on a reply that is not UTF-8."""
    spec: Row = json.loads((ROOT / "tests/fixtures/models/llama/tokenizer.json").read_text())
    model = spec["model"]

    def plain(token: str) -> bool:
        return all(c.isascii() or c in "\u0109\u010a\u0120" for c in token)  # A tab, a line feed, a space.

    model["vocab"] = {token if plain(token) else f"({i})": i for token, i in model["vocab"].items()}
    model["merges"] = [merge for merge in model["merges"] if plain("".join(merge))]
    return spec


def parting(reply: list[int], answer: Row) -> float | None:
    """At the first token that differs, how far llama.cpp's log-probability of ours is below its best."""
    for ours, step in zip(reply, answer.get("completion_probabilities", []), strict=False):
        if ours != step["id"] and reply != answer["tokens"]:
            best, second = step["top_logprobs"]
            return float(best["logprob"] - second["logprob"]) if second["id"] == ours else math.inf
    return None


class Checker:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.file = args, scratch, scratch / "model.gguf"
        self.differences = 0

    def drover(self, *words: Any, row: Row | None = None) -> Any:
        done = subprocess.run(
            [self.args.drover, *map(str, words), "--json"],
            input=json.dumps(row),
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    def compare(self, title: str, ours: list[Any], theirs: list[Any], exact: bool = True) -> None:
        wrong = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
        print(f"  {title}: {len(ours) - len(wrong)} of {len(ours)} equal", flush=True)
        if wrong and exact:
            self.differences += len(wrong)
            print("    Drover {!a}\n    other  {!a}".format(*wrong[0]))

    def reply(self, folder: Path, prompt: str, *options: str) -> Any:
        kind = "--adapter" if (folder / "adapter_config.json").exists() else "--model"
        return self.drover(
            "generate",
            kind,
            folder,
            "--prompt",
            prompt,
            "--max-new-tokens",
            NEW_TOKENS,
            "--threads",
            1,
            *options,
        )

    def check_llama(
        self, folder: Path, dtype: str, prompts: list[str], replies: list[Any], chat: Row | None
    ) -> None:
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        # Its cache is in f16 unless told otherwise.
        options = (
            f"--port {port} -c 256 -np 1 -t 1 -ctk f32 -ctv f32 -fa off --no-warmup --jinja --fit off".split()
        )
        with serving([self.args.llama_server, "-m", self.file, *options], f"{url}/health"):
            greedy = {"n_predict": NEW_TOKENS, "temperature": 0, "return_tokens": True, "cache_prompt": False}
            ids = [self.drover("tokenize", "--model", folder, row={"text": p})["ids"] for p in prompts]
            answers = [request(f"{url}/completion", {"prompt": p, "n_probs": 2, **greedy}) for p in prompts]
            theirs = [answer["tokens"] for answer in answers]
            margins = [
                margin
                for pair in zip(replies, answers, strict=True)
                if (margin := parting(*pair)) is not None
            ]
            tied = bool(margins) and max(margins) < TIE
            self.compare(f"llama.cpp's replies in {dtype}", replies, theirs, dtype == "f32" and not tied)
            for margin in margins:
                print(f"    where they part, Drover's token is {margin:.1e} below its best")
            if dtype != "f32":
                return
            theirs = [
                request(f"{url}/tokenize", {"content": p, "add_special": True})["tokens"] for p in prompts
            ]
            self.compare("its ids", ids, theirs)
            if chat:
                text = request(f"{url}/apply-template", {"messages": chat["messages"]})["prompt"]
                self.compare("its chat", [chat["text"]], [text])

    def check_ollama(self, folder: Path) -> None:
        """The Modelfile must do to a prompt all that `drover generate` does."""
        host = f"127.0.0.1:{free_port()}"
        env = {**os.environ, "HOME": str(self.scratch), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        with serving([self.args.ollama, "serve"], f"http://{host}/api/version", env):
            create = [self.args.ollama, "create", "checked", "-f", self.file.with_suffix(".Modelfile")]
            subprocess.run(create, env=env, check=True, capture_output=True)
            body = {
                "model": "checked",
                "stream": False,
                "options": {"num_predict": NEW_TOKENS, "num_thread": 1, "num_ctx": 256},
            }
            theirs = [
                request(f"http://{host}/api/generate", {**body, "prompt": p})["response"]
                for p in self.args.prompt or PROMPTS
            ]
        ours = [self.reply(folder, prompt)["text"] for prompt in self.args.prompt or PROMPTS]
        self.compare("Ollama's replies", [text.strip() for text in ours], [text.strip() for text in theirs])

    def check(self, folder: Path, dtypes: list[str]) -> None:
        prompts, chat = list(self.args.prompt or PROMPTS), None
        turns = [{"role": role, "content": prompts[0]} for role in ["user", "assistant", "user"]]
        with contextlib.suppress(RuntimeError):  # It may have no chat template.
            rendered = self.drover(
                "tokenize", "--model", folder, "--generation-prompt", "--details", row={"messages": turns}
            )
            chat = {"messages": turns, "text": rendered["text"]}
            prompts.append(rendered["text"])
        replies = [self.reply(folder, prompt, "--raw")["ids"] for prompt in prompts]
        for dtype in dtypes:
            self.drover("export", folder, "--dtype", dtype, "--output", self.file, "--force")
            self.check_llama(folder, dtype, prompts, replies, chat)
            if self.args.ollama and dtype == "f32":
                self.check_ollama(folder)

    def check_tiny(self, family: str, changes: Row) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        shutil.copytree(ROOT / "tests/fixtures/models" / family, folder, dirs_exist_ok=True)
        (folder / "tokenizer.json").write_text(json.dumps(ascii_tokenizer()))
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, **changes}))
        print(family, json.dumps(changes))
        self.check(folder, ["f32"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="*", help="a stage's folder, or a model's")
    parser.add_argument("--drover", type=Path, default=ROOT / "build/drover")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--ollama", help="the program; without it, Modelfiles are not checked")
    parser.add_argument("--prompt", action="append")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(args, Path(scratch))
        for folder in args.folders:
            print(folder)
            checker.check(folder, ["f32", "f16", "bf16", "q8_0"])
        for family, changes in [] if args.folders else TINY:
            checker.check_tiny(family, changes)
    raise SystemExit(checker.differences > 0)


if __name__ == "__main__":
    main()
