"""`drover report`, event files and model cards. test_pages.py has what needs a browser."""

import json
import shutil
import struct
from pathlib import Path

import pytest
import yaml
from support import GPT2, drover, full_config, read_jsonl, summary, write_config


def run():
    config = full_config(steps=3, rows=12)
    del config["precision_sweep"]
    drover("run", write_config(config), "--threads", 1)


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def records(data):
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        assert data[8:12] == masked_crc(data[:8]) and data[end : end + 4] == masked_crc(data[12:end])
        yield data[12:end]
        data = data[end + 4 :]


def test_events_and_cards_hold_the_results():
    assert masked_crc(struct.pack("<Q", 24)) == bytes.fromhex("a37f4b22")  # as TensorBoard writes it
    run()
    (file,) = Path("out/tensorboard").glob("*tfevents*")
    version, *events = records(file.read_bytes())
    assert version.endswith(b"brain.Event:2")
    losses = [(event[10], event[-4:]) for event in events if b"judge/loss" in event]
    lines = [line for line in read_jsonl("out/metrics.jsonl") if line["stage"] == "judge"]
    assert losses == [(line["step"], struct.pack("<f", line["loss"])) for line in lines] != []

    card = Path("out/adapters/judge/README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "text-classification"
    assert f'from_pretrained("{GPT2}", num_labels=3)' in card and "| `learning_rate` | 0.005 |" in card
    assert f"{summary()['validation_accuracy']:.4f}" in card
    assert "only what its stage trained" in Path("out/adapters/judge/own/README.md").read_text()


def test_report_rebuilds_the_same_page_from_what_is_left():
    run()
    shutil.move("out", "moved")
    page, card = Path("moved/report.html"), Path("moved/adapters/talk/README.md")
    first = page.read_bytes()
    page.unlink()
    card.write_text("mine")
    assert drover("report", "moved").stdout == f"{page}\n"
    assert page.read_bytes() == first and card.read_text() == "mine"

    shutil.rmtree("moved/adapters/judge")
    Path("moved/timeline.json").write_text("{")
    with open("moved/metrics.jsonl", "a") as lines:
        lines.write('{"stage": "ju')
    done = drover("report", "moved", "--json")
    assert json.loads(done.stdout) == {"report": str(page)}
    for cause in ["adapters/judge", "timeline.json:1", "metrics.jsonl:7"]:
        assert done.stderr.count(cause) == 1 and cause in page.read_text()


@pytest.mark.parametrize(
    "text, message",
    [
        (None, "no summary.json"),
        ("{", "summary.json:1"),
        ("[]", "not the summary"),
        ('{"format": 2}', "newer"),
    ],
)
def test_report_refuses_what_is_not_a_run(text, message):
    if text:
        Path("summary.json").write_text(text)
    assert message in drover("report", ".", status=2).stderr


def test_a_summary_cannot_lead_outside_its_folder():
    for folder, rest in [("out", {"variants": [{"variant": "../other"}]}), ("other", {})]:
        Path(folder).mkdir()
        Path(folder, "summary.json").write_text(json.dumps({"format": 1, "status": "succeeded", **rest}))
    assert "outside the output folder" in drover("report", "out").stderr
    assert not Path("other/report.html").exists()
