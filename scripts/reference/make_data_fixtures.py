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
    write(
        "unsupported",
        pa.table({"text": ["a"], "day": [datetime.date(2024, 1, 2)], "delta": ["b"], "brotli": ["c"]}),
        use_dictionary=False,
        column_encoding={"delta": "DELTA_BYTE_ARRAY"},
        compression={"text": "none", "day": "none", "delta": "none", "brotli": "brotli"},
    )


if __name__ == "__main__":
    main()
