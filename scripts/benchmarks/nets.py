"""Times full training of seq2seq and ResNet-18 beside PyTorch, in fp32, from the same weights and batches.

PyTorch has fused Adam. Its ResNet-18 runs in both memory formats. Its seq2seq has logits at graded positions
only, and the sources of a batch are of one length, so that its encoder can be oneDNN's.
"""

import argparse
import copy
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from rounds import Contender, Engine, Outputs, Setting, interleave, report, require_close, timed
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts/reference"))
from torch_nets import Arrays, Pairs, ResNet18, Seq2Seq, update, values  # noqa: E402

WORDS, MAX_NORM, DROPOUT = (17191, 7709), 5, 0.2


def engines(setting: Setting, arrays: Arrays, backends: list[str], **job: Any) -> dict[str, Contender]:
    folder = Path(tempfile.mkdtemp(dir=setting.scratch))
    save_file({name: value.contiguous() for name, value in arrays.items()}, folder / "net.safetensors")
    return {name: Engine(setting, "net_rounds", folder=folder, backend=name, **job) for name in backends}


def compare(title: str, setting: Setting, ours: dict[str, Contender], peers: dict[str, Contender]) -> Outputs:
    """Returns each contender's first loss."""
    records = interleave(ours | peers, setting.rounds)
    for name in ours:
        for peer in peers:
            report(title, records, name, peer)
    return [record.outputs[0][0] for record in records.values()]


def bucket(rng: random.Random, size: int, length: int) -> Pairs:
    def words(side: int, count: int) -> list[int]:
        return [int(WORDS[side] * rng.random() ** 4) for _ in range(count)]

    return [(words(0, length), words(1, length + rng.randint(1, 5))) for _ in range(size)]


def seq2seq(setting: Setting, args: argparse.Namespace) -> None:
    size, width, lengths = (3, 16, [2, 5]) if args.tiny else (args.batch_size or 64, 512, [10, 20, 35])
    rng = random.Random(0)
    batches = [bucket(rng, size, length) for length in lengths]
    net = Seq2Seq(WORDS, 2, width, DROPOUT, 0.1)
    arrays = net.arrays(values)
    job = {
        "source_words": WORDS[0],
        "target_words": WORDS[1],
        "layers": 2,
        "width": width,
        "batch_size": size,
    }
    with torch.no_grad():  # The two draw different masks, so they are compared without dropout.
        expected = float(net.eval().loss(batches[0]))
    plain = engines(setting, arrays, ["native"], pairs=batches[0], **job)["native"]()[1]

    optimiser = torch.optim.Adam(net.train().parameters(), 1e-3, fused=True)
    peer = timed(lambda: [update(optimiser, net.loss(batch), MAX_NORM) for batch in batches])
    pairs = [pair for batch in batches for pair in batch]
    ours = engines(setting, arrays, args.backends, pairs=pairs, dropout=DROPOUT, max_norm=MAX_NORM, **job)
    compare(f"seq2seq, {size} pairs each of lengths {lengths}", setting, ours, {"PyTorch": peer})
    require_close("the losses", plain, [expected], 1e-5 * expected)


def torch_resnet18(net: ResNet18, images: torch.Tensor, labels: torch.Tensor, layout: Any) -> Contender:
    net, x = (
        copy.deepcopy(net).to(memory_format=layout),
        images.permute(0, 3, 1, 2).contiguous(memory_format=layout),
    )
    optimiser = torch.optim.Adam(net.parameters(), 1e-3, fused=True)
    return timed(lambda: [update(optimiser, torch.nn.functional.cross_entropy(net(x), labels))])


def resnet18(setting: Setting, args: argparse.Namespace) -> None:
    shapes = (
        [(2, 40, 3, 10)]
        if args.tiny
        else [(args.batch_size or 16, 224, 3, 1000), (args.batch_size or 128, 28, 1, 10)]
    )
    for size, side, channels, classes in shapes:
        net = ResNet18(channels, classes)
        images, labels = torch.rand(size, side, side, channels), torch.randint(classes, (size,))
        arrays = net.arrays(values) | net.statistics() | {"images": images}
        job = {"image_size": side, "channels": channels, "classes": classes, "batch_size": size}
        ours = engines(setting, arrays, args.backends, labels=labels.tolist(), **job)
        layouts = {"PyTorch": torch.contiguous_format, "PyTorch channels_last": torch.channels_last}
        peers = {name: torch_resnet18(net, images, labels, layout) for name, layout in layouts.items()}
        losses = compare(f"ResNet-18, {size} images of {side} x {side}", setting, ours, peers)
        require_close("the first losses", losses, losses[-1:] * len(losses), 1e-4)


def main() -> None:
    cases = {"seq2seq": seq2seq, "resnet18": resnet18}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int, help="in place of each case's own")
    parser.add_argument("--backends", nargs="+", choices=["native", "blas"], default=["native"])
    parser.add_argument("--tiny", action="store_true", help="only to check that it all runs")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"{args.threads} threads. Median ratio (lowest to highest).", flush=True)
    for name in [args.only] if args.only else cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](
                Setting(args.build.resolve(), Path(scratch), args.threads, args.rounds, None, None), args
            )


if __name__ == "__main__":
    main()
