#!/usr/bin/env python3
"""Writes the sums and products in configs/samples. No question is in two files."""

import csv
import random
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "configs/samples"
Row = tuple[str, str, int]


def sum_row(a: int, b: int) -> Row:
    return f"{a} + {b}", str(a + b), a + b


def product_row(a: int, b: int) -> Row:
    tens, ones = a // 10 * 10, a % 10
    return f"{a} * {b}", f"{tens} * {b} + {ones} * {b} = {tens * b} + {ones * b} = {a * b}", a * b


def write(name: str, rows: list[Row]) -> None:
    with open(FOLDER / f"{name}.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("question", "working", "answer"), *rows])


def main() -> None:
    rng = random.Random(0)
    sums = [sum_row(10 + n // 90, 10 + n % 90) for n in rng.sample(range(90 * 90), 700)]
    products = [product_row(a, b) for a in range(11, 100) if a % 10 for b in range(2, 10)]
    rng.shuffle(products)
    write("sums_train", sums[:600])
    write("sums_test", sums[600:])
    write("products_train", products[:256])
    write("products_test", products[256:376])
    write("products_practice", products[376:])


if __name__ == "__main__":
    main()
