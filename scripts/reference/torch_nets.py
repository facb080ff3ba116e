"""Drover's two fully trained nets in PyTorch, for fixtures and benchmarks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import rnn
from torchvision.models.resnet import BasicBlock

Arrays = dict[str, Tensor]
Pairs = list[tuple[list[int], list[int]]]
Pick = Callable[[Tensor], Tensor]  # a parameter's values, or its gradient


class ResNet18(nn.Module):
    """torchvision's resnet18, with any number of channels and any width."""

    def __init__(self, channels: int, classes: int, width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = nn.Sequential(BasicBlock(width, width), BasicBlock(width, width))
        self.layer2, self.layer3, self.layer4 = (self._halving(width << i) for i in range(3))
        self.fc = nn.Linear(8 * width, classes)

    @staticmethod
    def _halving(inputs: int) -> nn.Module:
        outputs = 2 * inputs
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))
        return nn.Sequential(BasicBlock(inputs, outputs, 2, shortcut), BasicBlock(outputs, outputs))

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images)), inplace=True), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))

    def arrays(self, pick: Pick) -> Arrays:
        picked = {name: pick(value) for name, value in self.named_parameters()}
        return {k: v.permute(2, 3, 1, 0).flatten(0, 2) if v.dim() == 4 else v for k, v in picked.items()}

    def statistics(self) -> Arrays:
        return {name: value.clone() for name, value in self.named_buffers() if "running" in name}


class Seq2Seq(nn.Module):
    def __init__(self, words: tuple[int, int], layers: int, width: int, dropout: float, scale: float) -> None:
        super().__init__()
        self.source_embedding, self.target_embedding = (nn.Embedding(count, width) for count in words)
        self.encoder = nn.LSTM(width, width, layers, dropout=dropout)
        self.cells = nn.ModuleList(nn.LSTMCell(width if i else 2 * width, width) for i in range(layers))
        self.keys = nn.Linear(width, width, bias=False)
        self.merge = nn.Linear(2 * width, width, bias=False)
        self.output = nn.Linear(width, words[1], bias=False)
        self.dropout = nn.Dropout(dropout)
        for name, value in self.named_parameters():
            nn.init.uniform_(value, -scale, scale)
            if "bias_hh" in name:  # a layer of Drover's has one bias
                value.requires_grad_(False).zero_()

    def _encode(self, sources: list[list[int]]) -> tuple[Tensor, Tensor, Tensor]:
        x = self.source_embedding(rnn.pad_sequence([torch.tensor(words) for words in sources]))
        lengths = [len(words) for words in sources]
        if len(set(lengths)) == 1:  # oneDNN's LSTM takes no packed input
            x, (h, c) = self.encoder(x)
        else:
            packed, (h, c) = self.encoder(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
            x = rnn.pad_packed_sequence(packed)[0]
        return self.keys(self.dropout(x).transpose(0, 1).contiguous()), h, c

    def forward(self, pairs: Pairs) -> Tensor:
        """The logits of the predicted words alone, pair after pair."""
        keys, h, c = self._encode([source for source, _ in pairs])
        states = list(zip(h.unbind(), c.unbind(), strict=True))
        padding = torch.arange(keys.shape[1]) >= torch.tensor([[len(source)] for source, _ in pairs])
        mask = torch.zeros(padding.shape, dtype=keys.dtype).masked_fill(padding, -torch.inf)[:, None]
        words = rnn.pad_sequence([torch.tensor(target[:-1]) for _, target in pairs], padding_value=-1)
        x, outputs = torch.zeros_like(h[0]), []
        for embedded in self.target_embedding(words.clamp(min=0)).unbind():
            x = torch.cat([embedded, x], 1)
            for i, cell in enumerate(self.cells):
                states[i] = cell(x, states[i])
                x = self.dropout(states[i][0])
            weights = torch.baddbmm(mask, x[:, None], keys.transpose(1, 2)).softmax(-1)
            x = self.merge(torch.cat([torch.bmm(weights, keys).squeeze(1), x], 1))
            outputs.append(x)
        return self.output(torch.stack(outputs, 1)[words.T >= 0])

    def loss(self, pairs: Pairs) -> Tensor:
        targets = torch.tensor([word for _, target in pairs for word in target[1:]])
        return F.cross_entropy(self(pairs), targets, reduction="sum") / len(pairs)

    def arrays(self, pick: Pick) -> Arrays:
        width = self.keys.in_features
        found = {
            "source_embedding": pick(self.source_embedding.weight),
            "target_embedding": pick(self.target_embedding.weight),
            "decoder.words": pick(self.cells[0].weight_ih)[:, :width],
            "attention.keys": pick(self.keys.weight),
            "attention.output": pick(self.merge.weight),
            "output": pick(self.output.weight),
        }
        for i, cell in enumerate(self.cells):
            for ours, theirs in [("weight_ih", "weight_ih"), ("weight_hh", "weight_hh"), ("bias", "bias_ih")]:
                found[f"encoder.{i}.{ours}"] = pick(getattr(self.encoder, f"{theirs}_l{i}"))
            found[f"decoder.{i}.weight"] = torch.cat(
                [pick(cell.weight_ih)[:, -width:], pick(cell.weight_hh)], 1
            )
            found[f"decoder.{i}.bias"] = pick(cell.bias_ih)
        return found


def values(parameter: Tensor) -> Tensor:
    return parameter.detach().clone()


def update(optimiser: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> float:
    optimiser.zero_grad()
    loss.backward()
    if max_norm:
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], max_norm, foreach=True)
    optimiser.step()
    return float(loss.detach())
