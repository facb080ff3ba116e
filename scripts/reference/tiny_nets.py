"""Writes tests/fixtures/nets: tiny nets, their input, and what PyTorch computes from them in float64.

A file holds each array under Drover's name and in its layout, its first gradient under "gradient.", the
running statistics after the first batch under "after.", the first "logits" in inference, and the "losses" of
some updates on the one batch.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch_nets import Arrays, ResNet18, Seq2Seq, update, values

FOLDER = Path(__file__).resolve().parents[2] / "tests/fixtures/nets"
UPDATES = 4


def gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad.clone()


def train(net: ResNet18 | Seq2Seq, loss: Callable[[], Tensor], max_norm: float | None) -> Arrays:
    net.train()
    loss().backward()
    found = {f"gradient.{name}": value for name, value in net.arrays(gradient).items()}
    if isinstance(net, ResNet18):
        found |= {f"after.{name}": value for name, value in net.statistics().items()}
    optimiser = torch.optim.Adam(net.parameters(), 1e-3)
    return found | {"losses": torch.tensor([update(optimiser, loss(), max_norm) for _ in range(UPDATES)])}


def resnet18() -> Arrays:
    net = ResNet18(channels=3, classes=5, width=3)
    for norm in (module for module in net.modules() if isinstance(module, nn.BatchNorm2d)):
        for value, centre in [
            (norm.weight, 1),
            (norm.bias, 0),
            (norm.running_mean, 0),
            (norm.running_var, 1),
        ]:
            nn.init.uniform_(value, centre - 0.3, centre + 0.3)
    net.double().eval()
    # The sides are 37, 19, 10, 5, 3 and 2: odd and even under each stride.
    images, labels = torch.randint(256, (4, 37, 37, 3), dtype=torch.uint8), torch.tensor([3, 0, 4, 3])
    x = images.permute(0, 3, 1, 2).double() / 256
    found = (
        net.arrays(values) | net.statistics() | {"images": images, "labels": labels.int(), "logits": net(x)}
    )
    return found | train(net, lambda: nn.functional.cross_entropy(net(x), labels), None)


def seq2seq() -> Arrays:
    net = Seq2Seq((23, 19), layers=2, width=18, dropout=0, scale=0.6).double().eval()
    lengths = [(3, 7), (18, 4), (1, 2), (6, 9), (6, 4)]  # the sides rank the pairs differently
    pairs = [(torch.randint(23, (a,)).tolist(), torch.randint(19, (b,)).tolist()) for a, b in lengths]
    found = net.arrays(values) | {
        "words": torch.tensor([word for source, target in pairs for word in source + target]).int(),
        "lengths": torch.tensor(lengths).int(),
        "logits": net(pairs),
    }
    return found | train(net, lambda: net.loss(pairs), max_norm=1)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for make in [resnet18, seq2seq]:
        torch.manual_seed(0)
        arrays = {
            k: (v.float() if v.is_floating_point() else v).detach().contiguous() for k, v in make().items()
        }
        save_file(arrays, FOLDER / f"{make.__name__}.safetensors")


if __name__ == "__main__":
    main()
