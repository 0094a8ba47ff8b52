"""Steps come in the order of their times or numbers, however those are spelt."""

import random
from datetime import UTC, datetime, timedelta, timezone

import pytest
from support import slates

from entrench.models.errors import InputError
from entrench.sim.traces.times import seconds

ORDER = '[steps]\norder = "when"\nretrieved = "mem"\n'
TIME = ORDER.replace("order", "time")
MOMENTS = [datetime(2025, 9, 27, 8, tzinfo=UTC) + timedelta(hours=79 * n, minutes=n) for n in range(40)]
IN_ORDER = [[f"m{n}"] for n in range(40)]


def table(keys, arrange=lambda rows: rows):
    return "when;mem\n" + "".join(arrange([f"{key};m{n}\n" for n, key in enumerate(keys)]))


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def zoned(moment, pattern, hours=None):
    return moment.astimezone(timezone(timedelta(hours=moment.minute % 7 - 3 if hours is None else hours))).strftime(
        pattern
    )


SPELLINGS = {
    "iso": lambda moment: zoned(moment, "%Y-%m-%dT%H:%M:%S%z"),
    "us": lambda moment: f"{moment.month}/{moment.day}/{moment.year} {moment.hour}:{moment:%M}",
    "us, short": lambda moment: f"{moment:%m/%d/%y %I:%M %p}",
    "day first": lambda moment: f"{moment:%d/%m/%Y %H:%M}",
    "dashes": lambda moment: f"{moment:%d-%m-%Y %H:%M:%S}",
    "dots": lambda moment: f"{moment:%d.%m.%Y, %H:%M}",
    "clock first": lambda moment: f"{moment:%H:%M %d/%m/%Y}",
    "slashes": lambda moment: f"{moment:%Y/%m/%d %H:%M}",
    "named month": lambda moment: f"{moment:%d-%b-%y %H:%M}",
    "long": lambda moment: f"{moment:%B %d, %Y at %I:%M %p} UTC",
    "mail": lambda moment: zoned(moment, "%a, %d %b %Y %H:%M:%S %z"),
    "javascript": lambda moment: zoned(moment, "%a %b %d %Y %H:%M:%S GMT%z"),
    "named zone": lambda moment: zoned(moment, "%Y-%m-%d %H:%M PST", -8),
    "logging": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S},000",
    "file name": lambda moment: f"{moment:%Y-%m-%d_%H-%M}",
    "compact": lambda moment: f"{moment:%Y%m%d%H%M%S}",
    "seconds": lambda moment: f"{moment.timestamp():.1f}".replace(".", ","),
    "milliseconds": lambda moment: f"{moment.timestamp():.0f}000",
    "nanoseconds": lambda moment: f"{moment.timestamp():.0f}000000000",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_times_in_any_spelling_give_the_order_and_the_seconds(read_log, spelling):
    text = table(map(SPELLINGS[spelling], MOMENTS), shuffled)
    [ordered], [timed] = read_log(text, ORDER), read_log(text, TIME)
    assert slates(ordered) == slates(timed) == IN_ORDER
    assert timed.steps["time"].tolist() == pytest.approx([moment.timestamp() for moment in MOMENTS], abs=1e-3)


@pytest.mark.parametrize("key", ["{}", "turn {}", "v1.{}", "Step_{}.json", "1759046400000000{:03}"])
def test_ten_comes_after_nine(read_log, key):
    assert slates(read_log(table(map(key.format, range(40)), shuffled), ORDER)[0]) == IN_ORDER


def test_a_date_and_a_clock_in_two_columns(read_log):
    text = "day,at,mem\n9/30/2025,1:00 PM,c\n10/1/2025,8:00 AM,d\n9/30/2025,12:30 PM,b\n9/30/2025,9:00 AM,a\n"
    assert slates(read_log(text, ORDER.replace('"when"', '["day", "at"]'))[0]) == [["a"], ["b"], ["c"], ["d"]]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["02/01/2025", "01/03/2025"], "day or the month first"),
        (["13/01/2025", "01/14/2025"], "does not have the day first"),
        (["25/09/21", "25/09/22", "25/10/01"], "year first"),
        (["2025-01-01 09:00 IST"], "time zone IST"),
        (["Sep 21 08:00"], "of the form"),
        (["23:00", "01:00"], "whole date"),
        (["train", "test"], "cannot be put in order"),
        (["2025-01-01", "7"], "cannot be put in order"),
        (["1.75905E+12"], "lost digits"),
    ],
)
def test_keys_with_no_sure_order_are_refused(read_log, keys, cause):
    with pytest.raises(InputError, match=rf"log\.csv, line \d: .*{cause}"):
        read_log(table(keys), ORDER)


@pytest.mark.parametrize(
    ("keys", "setting", "first"),
    [
        (["02/01/2025", "01/03/2025"], "day_first = true", "m0"),
        (["02/01/2025", "01/03/2025"], "day_first = false", "m1"),
        (["test", "Train"], 'levels = ["train", "test"]', "m1"),
    ],
)
def test_the_mapping_settles_what_the_keys_leave_open(read_log, keys, setting, first):
    assert slates(read_log(table(keys), ORDER.replace('"when"', f'{{ from = "when", {setting} }}'))[0])[0] == [first]


def test_a_spreadsheets_days_are_not_taken_for_seconds(read_log):
    text = table(f"{moment.timestamp() / 86_400 + 25_569:.10f}" for moment in MOMENTS)
    with pytest.raises(InputError, match="seconds or a spreadsheet's date"):
        read_log(text, TIME)
    [trace] = read_log(text, TIME.replace('"when"', '{ from = "when", unit = "days" }'))
    assert trace.steps["time"].tolist() == [moment.timestamp() for moment in MOMENTS]
    assert read_log(table([0, 45_000, 1.5e12]), TIME)[0].steps["time"].tolist() == [0, 45_000, 1.5e12]


@pytest.mark.parametrize("mapping", [ORDER, TIME])
def test_a_log_with_the_newest_first_is_turned_round_within_each_day_too(read_log, mapping):
    assert slates(read_log(table((f"2025-09-{10 + n // 4}" for n in range(40)), reversed), mapping)[0]) == IN_ORDER


def test_times_against_the_step_numbers_or_missing_from_shuffled_rows_are_refused(read_log):
    with pytest.raises(InputError, match="times fall as its step numbers rise"):
        read_log("n,when,mem\n" + "".join(f"{n},{9 - n},a\n" for n in range(9)), TIME + 'step = "n"')
    with pytest.raises(InputError, match="line 4: the row has no time"):
        read_log(table([2, 1, "", 3]), TIME)
    assert slates(read_log(table([3, "", 1]), TIME)[0]) == [["m2"], ["m1"], ["m0"]]


def test_a_step_logged_twice_counts_once(read_log):
    mapping = '[steps]\norder = ["epoch", "n"]\nretrieved = "mem"\nsuccess = "ok"\n'
    rows = [f"1,{n},m{n % 2},{n % 2},{note}\n" for n in range(20) for note in ["", "a remark"][: 1 + n % 2]]
    text = "epoch,n,mem,ok,note\n" + "".join(rows)
    with pytest.warns(UserWarning, match=r"line 4: this row \(10 in all\) .* counted once"):
        [trace] = read_log(text, mapping)
    assert (len(trace.steps), trace.steps["success"].mean()) == (20, 0.5)
    with pytest.raises(InputError, match=r"line 32: .* differs .*ties"):
        read_log(text + "1,0,m9,1,\n", mapping)
    assert len(read_log(text, mapping + 'ties = "keep"')[0].steps) == 30
    with pytest.warns(UserWarning, match="counted once"):
        assert len(read_log(text + "1,0,m9,1,\n", mapping + 'ties = "merge"')[0].steps) == 21


def test_two_requests_at_one_time_are_two_steps(read_log):
    assert len(read_log("when,mem,request\n2025-01-01,a,1\n2025-01-01,a,2\n", ORDER)[0].steps) == 2


def test_a_native_time_keeps_its_zone():
    assert seconds("Thu Jan 01 1970 02:00:00 GMT+0100") == seconds("1 Jan 1970 01:00 UTC") == 3600
