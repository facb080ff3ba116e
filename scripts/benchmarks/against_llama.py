"""Prompt processing and decoding, beside llama.cpp through its C API."""

import ctypes
import json
import subprocess
import time
from functools import partial
from pathlib import Path

import llama_cpp
import numpy
import torch
from against_torch import mnli_rows
from rounds import (
    Contender,
    Engine,
    Outputs,
    Setting,
    fastest,
    interleave,
    model_folder,
    report,
    require_close,
)
from tokenizers import Tokenizer

TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "q8_0", "int4": "q4_0"}
PROMPT_TOKENS, SHORT_PROMPT_TOKENS, NEW_TOKENS, WINDOW = 128, 32, 32, 240
TEXT = "A drover walks sheep and cattle to the market, a few miles a day, and sleeps beside them. "

silence = llama_cpp.llama_log_callback(lambda level, text, user: None)


class Llama:
    def __init__(self, path: Path, threads: int, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(silence, ctypes.c_void_p(0))
        llama_cpp.llama_backend_init()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = 256
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self.context = llama_cpp.llama_init_from_model(self.model, options)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))

    def next_token(self, tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(array, len(tokens))) != 0:
            raise SystemExit("llama.cpp could not decode")
        logits = llama_cpp.llama_get_logits_ith(self.context, -1)
        return int(numpy.ctypeslib.as_array(logits, (self.vocabulary,)).argmax())

    def generate(self, prompt: list[int], count: int) -> tuple[float, Outputs]:
        """Timed as engine_rounds.c does: the prompt for one token, and otherwise what follows the first."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        start = time.perf_counter()
        reply = [self.next_token(prompt)]
        if count > 1:
            start = time.perf_counter()
        while len(reply) < count:
            reply.append(self.next_token(reply[-1:]))
        return time.perf_counter() - start, list(reply)

    def log_probabilities(self, tokens: list[int]) -> torch.Tensor:
        """[tokens, vocabulary], of what follows each."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        batch = llama_cpp.llama_batch_get_one(array, len(tokens))
        batch.logits = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise SystemExit("llama.cpp could not decode")
        logits = numpy.ctypeslib.as_array(
            llama_cpp.llama_get_logits(self.context), (len(tokens), self.vocabulary)
        )
        return torch.from_numpy(logits).log_softmax(1)


def export(setting: Setting, folder: Path, precision: str) -> Path:
    """Q4_0 is made by llama.cpp itself, with its usual finer output matrix."""
    path = setting.scratch / f"{precision}.gguf"
    if precision == "int4":
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        llama_cpp.llama_log_set(silence, ctypes.c_void_p(0))
        if llama_cpp.llama_model_quantize(
            bytes(export(setting, folder, "fp32")), bytes(path), ctypes.byref(options)
        ):
            raise SystemExit("llama.cpp could not quantise")
    elif not path.exists():
        command = ["export", str(folder), "--dtype", TYPES[precision], "--output", str(path), "--force"]
        subprocess.run([setting.build / "drover", *command], check=True, capture_output=True)
    return path


def compare(
    setting: Setting,
    title: str,
    folder: Path,
    precision: str,
    peers: list[Llama],
    prompt: list[int],
    count: int,
) -> None:
    """llama.cpp runs with and without flash attention, and the faster is the peer."""
    name = f"llama.cpp {TYPES[precision]}"
    ours = Engine(
        setting, work="generate", model=folder, precision=precision, rows=[{"ids": prompt}], new_tokens=count
    )
    contenders: dict[str, Contender] = {
        name: partial(peers[0].generate, prompt, count),
        precision: ours,
        f"{name} with flash attention": partial(peers[1].generate, prompt, count),
    }
    records = interleave(contenders, setting.rounds)
    best = fastest(records, records.keys() - {precision})
    report(title, records, precision, best)
    # Later tokens may part ways, since the two round differently.
    require_close("first tokens", records[precision].outputs[0][:1], records[best].outputs[0][:1], 0)


def generation(setting: Setting, model: str) -> None:
    features = llama_cpp.llama_print_system_info().decode()
    if "AVX2 = 1" not in features and "NEON = 1" not in features:
        raise SystemExit(f"this llama.cpp does not use the CPU's vector instructions: {features}")
    folder = model_folder(model)
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT * 8).ids
    for precision in TYPES:
        path = export(setting, folder, precision)
        peers = [Llama(path, setting.threads, flash) for flash in (False, True)]
        compare(
            setting, f"{model}, a prompt of {PROMPT_TOKENS}", folder, precision, peers, ids[:PROMPT_TOKENS], 1
        )
        if precision in ("fp16", "int8", "int4"):
            prompt = ids[:SHORT_PROMPT_TOKENS]
            compare(
                setting, f"{model}, decoding {NEW_TOKENS}", folder, precision, peers, prompt, NEW_TOKENS + 1
            )
        path.unlink()


def int4_quality(setting: Setting, model: str) -> None:
    """Each side's KL divergence from its own fp32, on the same windows of MNLI's premises."""
    folder = model_folder(model)
    premises = list(dict.fromkeys(row["premise"] for row in mnli_rows(setting, folder)[:1200]))
    exact, rough = (Llama(export(setting, folder, name), setting.threads, False) for name in ("fp32", "int4"))
    text, config, output = (setting.scratch / name for name in ("text.txt", "sweep.yaml", "sweep"))
    ours, theirs = [], []
    # A sweep takes every prediction only while there are under about 1,000.
    for first in range(0, 240, 80):
        text.write_text("\n".join(premises[first : first + 80]))
        sweep = {
            "workloads": ["perplexity"],
            "precisions": ["int4"],
            "sequence_length": [WINDOW],
            "max_tokens": 4 * WINDOW,
            "repeats": 1,
            "warmup": 0,
            "dataset": str(text),
        }
        config.write_text(
            json.dumps(
                {
                    "experiment": {"base_model": str(folder), "output_dir": str(output)},
                    "precision_sweep": sweep,
                }
            )
        )
        subprocess.run([setting.build / "drover", "run", config], check=True, capture_output=True)
        ours.append(json.loads((output / "summary.json").read_text())["sweep"][0]["kl_to_fp32"])
        ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text.read_text()).ids
        for at in range(0, 4 * WINDOW, WINDOW):
            p, q = (peer.log_probabilities(ids[at : at + WINDOW - 1]) for peer in (exact, rough))
            theirs.append(float((p.exp() * (p - q)).sum(1).mean()))
    print(
        f"{model}, {len(theirs) * WINDOW} tokens: int4's KL divergence is {numpy.mean(ours):.4f}, "
        f"and Q4_0's {numpy.mean(theirs):.4f}"
    )
