"""A program written against the release keeps working, and gets the same bytes."""

import pytest
import released
from support import ROOT


@pytest.mark.parametrize("surface", released.SURFACES, ids=lambda surface: surface.__name__)
def test_nothing_released_is_gone_or_changed(surface):
    recorded = released.recorded(surface)
    if surface is released.result_digests:  # Numerics version 2 has another int8.
        recorded = {line for line in recorded if "precision-int8/" not in line}
    assert recorded and not sorted(recorded - surface())


def test_the_released_program_also_builds_with_todays_headers():
    printed = released.program([ROOT / "common/include", ROOT / "engine/include"])
    assert printed == released.recorded(released.program)
