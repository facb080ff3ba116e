"""Writes tests/fixtures/weights: one small state dict, in every form that Drover reads."""

import zipfile
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

OUTPUT = Path(__file__).resolve().parents[2] / "tests/fixtures/weights"


def state_dict() -> OrderedDict[str, torch.Tensor]:
    state: OrderedDict[str, torch.Tensor] = torch.nn.Module().state_dict()  # has `_metadata`
    counting = torch.arange(24, dtype=torch.float32)
    state["matrix"] = counting.reshape(4, 6)
    state["tied"] = state["matrix"]
    state["transposed"] = counting.reshape(4, 6).t()
    state["permuted"] = counting.reshape(2, 3, 4).permute(2, 0, 1)
    state["offset"] = counting[5:12:3]
    state["repeated"] = counting[1:3].expand(2, 2)
    state["parameter"] = torch.nn.Parameter(torch.tensor([1.5, -2.0]))
    state["scalar"] = torch.tensor(7.0)
    state["empty"] = torch.zeros(0, 3)
    for name in ["float16", "bfloat16", "float64", "int64", "int32"]:
        state[name] = torch.tensor([-3, 0, 96], dtype=getattr(torch, name))
    state["uint8"] = torch.tensor([200], dtype=torch.uint8)
    state["bool"] = torch.tensor([True, False])
    # Enough objects for the pickle's memo to need indices of four bytes.
    for i in range(44):
        state[f"view.{i}"] = counting[i % 24]
    return state


def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    state = state_dict()
    torch.save(state, OUTPUT / "zip.bin")
    torch.save(state, OUTPUT / "legacy.bin", _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(OUTPUT / "zip.bin") as old, zipfile.ZipFile(OUTPUT / "deflated.bin", "w") as new:
        for name in old.namelist():
            entry = zipfile.ZipInfo(name)
            entry.compress_type = zipfile.ZIP_DEFLATED
            with new.open(entry, "w", force_zip64=True) as file:
                file.write(old.read(name))
    dense = {name: tensor.detach().contiguous().clone() for name, tensor in state.items()}
    save_file(dense, OUTPUT / "reference.safetensors", metadata={"format": "pt"})
    torch.save(torch.nn.Identity(), OUTPUT / "module.bin")
    torch.save({"epoch": 3, "model": {}}, OUTPUT / "checkpoint.bin")


if __name__ == "__main__":
    main()
