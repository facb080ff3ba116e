"""What `cmake --install` leaves. scripts/check_install.sh also builds from a clone, and tries the .deb."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import DROVER, GPT2, ROOT, drover


def output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_installed_library_builds_the_example():
    output("cmake", "--install", Path(DROVER).parent, "--prefix", "first")
    prefix = Path("first").rename("moved").resolve()
    (package,) = prefix.rglob("drover.pc")
    env = {**os.environ, "PKG_CONFIG_PATH": str(package.parent), "LD_LIBRARY_PATH": str(package.parents[1])}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "drover", env=env))
    output("cc", prefix / "share/drover/examples/generate.c", *flags, "-o", "generate")
    expected = drover("generate", "--model", GPT2, "--prompt", "the cat", "--max-new-tokens", 16).stdout
    assert output("./generate", GPT2, "the cat", env=env) == expected

    exported = output(
        "nm", "-D", "--defined-only", "--format=just-symbols", package.parents[1] / "libdrover.so"
    )
    assert all(name.startswith("drover_") for name in exported.split())
    assert "keys rotate" in (prefix / "share/man/man1/drover.1").read_text()
    assert (prefix / "share/drover/configs/samples/nli_test.jsonl").exists()


@pytest.mark.parametrize(
    "line, expected",
    [
        ("co", ["compare", "coordinator"]),
        ("exec", []),
        ("adapter ", ["diff", "inspect", "merge"]),
        ("adapter merge --ou", ["--output"]),
        ("run a.yaml --wor", ["--workers"]),
        ("run --state ", []),
        ("nonsense --", []),
    ],
)
def test_completion(line, expected):
    Path("completion").write_text(drover("manual", "bash").stdout)
    script = '. ./completion; COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _drover; echo "${COMPREPLY[@]}"'
    assert output("bash", "-c", script, "drover", *line.split(" ")).split() == expected


def test_the_page_of_commands_is_current():
    written = (ROOT / "docs/commands.md").read_text()
    assert written == drover("manual", "markdown").stdout, "run: drover manual markdown > docs/commands.md"
