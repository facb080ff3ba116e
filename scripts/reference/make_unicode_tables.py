"""Writes engine/text/unicode_tables.inc by asking the `tokenizers` library about every code point.

That library mixes several versions of Unicode (its regexes, its normalizers and Rust each bring their own),
so no one system library agrees with it on recent characters.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

OUTPUT = Path(__file__).resolve().parents[2] / "engine/text/unicode_tables.inc"
CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c <= 0xDFFF]
CHUNK = 256


def isolated_by(splitter: pre_tokenizers.PreTokenizer, filler: str) -> set[str]:
    """The characters that `splitter` parts from `filler` on both sides, or removes."""
    joined: set[str] = set()
    for at in range(0, len(CHARACTERS), CHUNK):
        text = filler + filler.join(CHARACTERS[at : at + CHUNK]) + filler
        for piece, _ in splitter.pre_tokenize_str(text):
            if len(piece) > 1:
                joined.update(piece)
    return set(CHARACTERS) - joined


def matching(pattern: str) -> set[str]:
    return isolated_by(pre_tokenizers.Split(Regex(pattern), "removed"), "!")


def where(test: Callable[[str], bool]) -> set[str]:
    return set(filter(test, CHARACTERS))


def classes() -> list[set[str]]:
    """In the order of the UNICODE_* bits of unicode.h."""
    space = matching(r"\s")
    assert space == isolated_by(pre_tokenizers.WhitespaceSplit(), "a")
    clean = normalizers.BertNormalizer(True, False, False, False).normalize_str
    strip = normalizers.BertNormalizer(False, False, True, False).normalize_str
    strip_marks = normalizers.StripAccents().normalize_str
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str

    def normalizes(c: str) -> bool:
        # U+0345 and U+0334 have the highest and the lowest combining class: any mark moves past one of them.
        return nfkd(c) != c or nfd(f"\u0345{c}\u0334") != f"\u0345{c}\u0334"

    return [
        matching(r"\p{L}"),
        matching(r"\p{N}"),
        space,
        isolated_by(pre_tokenizers.Digits(True), "a"),
        set(CHARACTERS) - isolated_by(pre_tokenizers.Whitespace(), "a"),
        isolated_by(pre_tokenizers.Punctuation("isolated"), "a"),
        where(lambda c: clean(c) == ""),
        where(lambda c: strip(c) == "" and nfd(c) == c),
        where(lambda c: strip_marks(c) == ""),
        where(normalizes),
    ]


def class_runs() -> list[str]:
    bits = [0] * 0x110000
    for bit, members in enumerate(classes()):
        for c in members:
            bits[ord(c)] |= 1 << bit
    return [f"0x{c << 11 | b:08x}," for c, b in enumerate(bits) if c == 0 or b != bits[c - 1]]


def lowercase_runs() -> list[str]:
    lower = normalizers.Lowercase().normalize_str
    runs: list[list[int]] = []
    for c in sorted(where(lambda c: lower(c) != c)):
        assert len(lower(c)) == 1 or c == "\u0130"
        code, delta = ord(c), ord(lower(c)[0]) - ord(c)
        if runs and runs[-1][3] == delta:
            first, last, stride, _ = runs[-1]
            if code - last == stride or (first == last and code - last == 2):
                runs[-1] = [first, code, code - last, delta]
                continue
        runs.append([code, code, 1, delta])
    return [f"{{0x{first:x},0x{last:x},{stride},{delta}}}," for first, last, stride, delta in runs]


def array(declaration: str, items: list[str]) -> str:
    body = textwrap.fill(" ".join(items), 110, initial_indent="    ", subsequent_indent="    ")
    return f"static const {declaration}[] = {{\n{body}\n}};\n"


if __name__ == "__main__":
    OUTPUT.write_text(
        f"/* Made by scripts/reference/{Path(__file__).name} from tokenizers {tokenizers.__version__}. */\n\n"
        + array("uint32_t CLASS_RUNS", class_runs())
        + "\n"
        + array("lowercase_run LOWERCASE_RUNS", lowercase_runs())
    )
