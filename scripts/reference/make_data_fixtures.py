"""Write the Parquet files in tests/fixtures/data with pyarrow, each beside its rows as JSON Lines.

Usage: python scripts/reference/make_data_fixtures.py
"""

import datetime
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "data"
LABELS = ["contradiction", "neutral", "entailment"]

# Pages of a few values and a tiny dictionary, so that a chunk falls back to plain encoding partway.
SMALL = {"data_page_size": 64, "write_batch_size": 4, "dictionary_pagesize_limit": 96, "row_group_size": 25}
LAYOUTS: dict[str, dict[str, Any]] = {
    "snappy": {"compression": "snappy", **SMALL},
    "zstd_v2": {"compression": "zstd", "data_page_version": "2.0", **SMALL},
    "gzip_old_lists": {"compression": "gzip", "use_compliant_nested_type": False, "version": "1.0"},
    "plain": {"compression": "none", "use_dictionary": False, "write_page_index": True},
    "delta_lz4": {
        "compression": "lz4",
        "use_dictionary": False,
        "column_encoding": {
            "text": "DELTA_BYTE_ARRAY",
            "small": "DELTA_BINARY_PACKED",
            "big": "DELTA_BINARY_PACKED",
            "real": "BYTE_STREAM_SPLIT",
            "messages.list.element.role": "DELTA_BYTE_ARRAY",
            "messages.list.element.content": "DELTA_LENGTH_BYTE_ARRAY",
            "grid.list.element.list.element": "DELTA_BINARY_PACKED",
            "meta.id": "BYTE_STREAM_SPLIT",
        },
        "data_page_version": "2.0",
        **SMALL,
    },
}


def make_row(i: int) -> dict[str, Any]:
    turns = [{"role": "user", "content": None if i % 11 == 3 else f"q{i}.{n}"} for n in range(i % 4)]
    return {
        "text": None if i % 7 == 5 else f' r\u00f6w "{i % 30}"\n',
        "small": i - 20,
        "big": -(2**40) * i,
        "real": i / 4,
        "flag": None if i % 5 == 0 else i % 3 == 0,
        "messages": None if i % 9 == 8 else turns,
        "grid": [list(range(n)) for n in range(i % 5)],
        "meta": None if i % 6 == 1 else {"id": i},
    }


def write(name: str, table: Any, **options: Any) -> None:
    options.setdefault("data_page_version", "1.0")
    pq.write_table(table, FOLDER / f"{name}.parquet", store_schema=False, write_statistics=False, **options)


def write_labelled() -> None:
    """As `datasets` writes a ClassLabel, here in BART's order."""
    table = pa.table({"premise": list("abcd"), "hypothesis": list("wxyz"), "label": [0, 1, 2, -1]})
    features = {"info": {"features": {"label": {"names": LABELS, "_type": "ClassLabel"}}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), FOLDER / "labelled.parquet"
    )


def write_differences() -> None:
    """Several blocks of every width, with sums that wrap around."""
    big = [
        (i * 0x9E3779B97F4A7C15 % 2**64 >> i // 8 % 64) - (2**63 if i % 97 == 0 else 0) for i in range(600)
    ]
    table = pa.table({"big": pa.array([n - 2**64 if n >= 2**63 else n for n in big], pa.int64())})
    write(
        "differences", table, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED", compression="none"
    )


def write_chats() -> None:
    """Turns of the JSON type; and as structs, each padded with the others' keys, beside a picture."""
    call = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Dover"}}}
    other = {"type": "function", "function": {"name": "wind", "arguments": {"knots": 4}}}
    turns = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "", "tool_calls": [call, other]},
    ]
    typed = pa.array([json.dumps(turn) for turn in turns], pa.json_())
    write("json_turns", pa.table({"messages": pa.ListArray.from_arrays([0, 2], typed)}))
    write(
        "struct_turns",
        pa.table({"messages": [turns, turns], "images": [[], [{"bytes": b"\xff\xd8", "path": None}]]}),
    )


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [make_row(i) for i in range(40)]
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (FOLDER / "rows.jsonl").write_text(lines, encoding="utf-8")
    table = pa.Table.from_pylist(rows)
    table = table.set_column(1, "small", table["small"].cast(pa.int32()))
    for name, options in LAYOUTS.items():
        write(name, table, **options)
    write_labelled()
    write_differences()
    write_chats()
    write(
        "unsupported",
        pa.table({"text": ["a"], "day": [datetime.date(2024, 1, 2)], "delta": ["b"], "brotli": ["c"]}),
        use_dictionary=False,
        column_encoding={"delta": "DELTA_BYTE_ARRAY"},
        compression={"text": "none", "day": "none", "delta": "none", "brotli": "brotli"},
    )


if __name__ == "__main__":
    main()
