from datetime import timedelta

import pytest

from platform.common.durations import format_exact_duration, parse_duration
from search_spaces.errors import UserError


@pytest.mark.parametrize(
    ("value", "expected_seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("1.5h", 5400),
        (".5h", 1800),
        ("1h30m", 5400),
        (" 1 H 30 min ", 5400),
        ("2 hours", 7200),
        ("1d", 86_400),
        (timedelta(minutes=2), 120),
    ],
)
def test_parse_duration_reads_units(value, expected_seconds):
    assert parse_duration(value, "--budget") == expected_seconds
    assert parse_duration(format_exact_duration(expected_seconds), "--budget") == expected_seconds


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("10", "--budget 10 needs a unit, as in 10m or 10s"),
        (600, "needs a unit"),
        ("0m", "at least 1s"),
        (timedelta(seconds=-5), "at least 1s"),
        *(
            (text, "such as 90s")
            for text in ("", "m", "-5m", "1h30", "1:30", "1,5h", "10ms", "5m5m", "1e3s", "9" * 400 + "s")
        ),
    ],
)
def test_parse_duration_rejects_ambiguous_values(value, message):
    with pytest.raises(UserError, match=message):
        parse_duration(value, "--budget")
