"""Models each product's inner loop with llvm-mca, for CPUs that are not at hand. Nothing is timed.

A loop is the straight run of a tile function's code that has the most multiplies. Every load is taken to hit
the first-level cache, so the figures are ceilings. A byte tile stores each of its totals once; any further
store to the stack is a spill.
"""

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# As in cmake/Compiler.cmake and engine/kernels/CMakeLists.txt.
COMMON = "-std=c11 -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd -I. -S -o -"
AVX2 = "x86_64-linux-gnu-gcc -mavx2 -mfma -mf16c"
AVX512 = f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512"
NEON = "aarch64-linux-gnu-gcc -fno-schedule-insns"

# For each file: its compiler, the CPUs, and each tile's multiply with the terms that one of them adds.
FILES = {
    "avx2": (
        AVX2,
        ["znver3", "alderlake"],
        {"blocked": ("vfmadd", 8), "int16": ("vpmaddwd", 16), "int8": ("vpmaddubsw", 32)},
    ),
    "avx_vnni": (f"{AVX2} -mavxvnni", ["alderlake"], {"int16": ("vpdpwssd", 16), "int8": ("vpdpbusd", 32)}),
    "avx512": (
        AVX512,
        ["sapphirerapids"],
        {"blocked": ("vfmadd", 16), "int16": ("vpmaddwd", 32), "int8": ("vpmaddubsw", 64)},
    ),
    "avx512_vnni": (
        f"{AVX512} -mavx512vnni",
        ["sapphirerapids"],
        {"int16": ("vpdpwssd", 32), "int8": ("vpdpbusd", 64)},
    ),
    "avx512_bf16": (f"{AVX512} -mavx512bf16", ["sapphirerapids"], {"blocked": ("vdpbf16ps", 32)}),
    "neon": (
        NEON,
        ["neoverse-n1", "neoverse-v2"],
        {"blocked": ("fmla", 4), "int16": ("smlal", 4), "int8": ("smull", 8)},
    ),
    "neon_dot": (f"{NEON} -march=armv8.2-a+dotprod", ["neoverse-n1", "neoverse-v2"], {"int8": ("sdot", 16)}),
    "neon_i8mm": (f"{NEON} -march=armv8.2-a+i8mm", ["neoverse-v2"], {"int8": ("usmmla", 32)}),
}


def inner_loop(assembly: str, function: str, multiply: str) -> str:
    body = assembly.split(f"\n{function}:\n")[1].split(".cfi_endproc")[0]
    runs = re.split(r"^(?:\.L\d+:|\t(?:j\w+|b|b\.?\w\w|[ct]bn?z|ret)\b.*)$", body, flags=re.MULTILINE)
    longest = max(runs, key=lambda run: run.count(multiply))
    return "\n".join(line for line in longest.splitlines() if re.match(r"\t[^.]", line))


def cycles(mca: str, loop: str, triple: str, cpu: str) -> float:
    command = [mca, f"-mtriple={triple}", f"-mcpu={cpu}", "-iterations=100"]
    printed = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", printed)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help=f"of {', '.join(FILES)}; default: all")
    parser.add_argument("--mca", default="llvm-mca-19")
    args = parser.parse_args()
    for name in args.files or FILES:
        compiler, cpus, tiles = FILES[name]
        command = f"{compiler} {COMMON} engine/kernels/{name}.c".split()
        assembly = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
        for tile, (multiply, terms) in tiles.items():
            loop = inner_loop(assembly, f"tile_{tile}", multiply)
            count = loop.count(multiply)
            stores = len(re.findall(r"%[yz]mm\d+, \S*\(%r[sb]p\)|st[rp]\tq.*\[sp", loop))
            triple = command[0].removesuffix("-gcc")
            rates = [f"{count * terms / cycles(args.mca, loop, triple, cpu):.1f} on {cpu}" for cpu in cpus]
            print(f"{name}, {count} {multiply}, {stores} stores. Terms a cycle: {', '.join(rates)}")


if __name__ == "__main__":
    main()
