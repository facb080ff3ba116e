import re

import pytest
from support import drover


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", drover("--help").stdout, re.M)
    assert len(commands) >= 20
    for command in commands:
        assert re.search(rf"Example:\n(?s:.*)drover {command}", drover(*command.split(), "--help").stdout), (
            command
        )


@pytest.mark.parametrize(
    "args, message",
    [
        (["staus"], "did you mean status?"),
        (["run"], "run needs CONFIG"),
        (["run", "a", "b"], 'does not take "b"'),
        (["run", "a", "--worker", "2"], "did you mean --workers?"),
        (["run", "a", "--workers=0"], "not a whole number from 1"),
        (["run", "a", "--dry-run=yes"], "--dry-run takes no value"),
        (["run", "-x", "a"], "run has no option -x"),
        (["run", "--", "--dry-run"], "--dry-run: No such file"),
        (["run", "a", "--state"], "--state needs a value"),
        (["run", "\x1b[2J.yaml"], "\\x1b[2J.yaml"),
        (["status"], "DROVER_JOIN"),
        (["adapter"], "adapter inspect"),
    ],
)
def test_bad_usage_says_what_is_wrong(args, message):
    done = drover(*args, status=2)
    assert message in done.stderr and not done.stdout
