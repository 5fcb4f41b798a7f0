import numpy as np
import pandas as pd
import pytest

from jaxtd import read_log

CYCLE = np.roll(np.eye(3), 1, axis=1)
DAYS = pd.date_range("2019-12-20 08:00", periods=45)
MINUTES = pd.date_range("2020-01-31 11:40", periods=45, freq="min")
CLOCKS = {
    "day": np.arange(45) + 1,
    "Time (s)": np.arange(45) / 4,
    "createdAt": 1_600_000_000_000_000_000 + np.arange(45),
    "global_step": np.arange(45) * 1000,
    "on": DAYS.strftime("%d/%m/%Y"),
    "us": DAYS.strftime("%m/%d/%y"),
    "de": DAYS.strftime("%d.%m.%Y %H:%M"),
    "jp": DAYS.strftime("%Y/%m/%d %H:%M"),
    "iso": DAYS.strftime("%Y-%m-%dT%H:%M:%S+01:00"),
    "words": DAYS.strftime("%a, %b %d, %Y"),
    "excel": DAYS.strftime("%d-%b-%y"),
    "when": MINUTES.strftime("%H:%M:%S"),
    "noon": MINUTES.strftime("%I:%M %p"),
    "ctime": DAYS.strftime("%a %b %d %H:%M:%S %Y"),
    "mail": DAYS.strftime("%a, %d %b %Y %H:%M:%S -0330"),
    "zone": MINUTES.strftime("%d/%m/%Y %H:%M AEST"),
    "ordinal": DAYS.strftime("%dth %B %Y"),
    "time": (DAYS - DAYS[0]).map(str),
    "period": [f"Day {i}" for i in range(45)],
    "stamp": 1_600_000_000 + np.arange(45),
    "id": np.arange(45),
    "monthly": pd.period_range("2019-11", periods=45, freq="M").astype(str),
    "quarterly": pd.period_range("2019Q3", periods=45, freq="Q").astype(str),
}


def cycling(**columns):
    return pd.DataFrame(columns).assign(state=lambda table: table.index % 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CLOCKS)
def test_a_log_never_gives_the_reversed_chain(read, name):
    table = cycling(**{name: CLOCKS[name]})
    np.testing.assert_allclose(read(read_log, table.to_csv())[0].transitions, CYCLE)
    with pytest.raises(ValueError, match="time=") as refusal:
        read(read_log, table[::-1].to_csv())
    assert repr(name) in str(refusal.value)
    for mixed in (table[::-1], table.sample(frac=1, random_state=0)):
        np.testing.assert_allclose(read(read_log, mixed.to_csv(), time=name)[0].transitions, CYCLE)
    mrp, _ = read(read_log, table[::-1].to_csv(), time=False)
    np.testing.assert_allclose(mrp.transitions, CYCLE.T)


HOURS = pd.date_range("2020-01-31 08:00", periods=60, freq="h")
HALF_DAYS = pd.date_range("2020-01-20 08:00", periods=40, freq="12h")


@pytest.mark.parametrize(
    "table",
    [
        cycling(clock=HOURS.strftime("%H:%M")),
        cycling(hour=HOURS.hour),
        cycling(weekday=DAYS.day_name()),
        cycling(year=DAYS.year, month=DAYS.month, day=DAYS.day),
        cycling(date=HALF_DAYS.date, time=HALF_DAYS.time),
        cycling(date=DAYS, born=DAYS[::-1], time=np.arange(45) % 7),
        cycling(response_time=np.sin(np.arange(45)), steps_left=-np.arange(45), hours=DAYS.day % 4),
    ],
)
def test_clocks_that_come_round_and_other_numbers_are_no_disorder(read, table):
    np.testing.assert_allclose(read(read_log, table.to_csv())[0].transitions, CYCLE)


def test_equal_times_keep_the_order_of_the_file_within_each_episode(read):
    text = "run,day,state\n1,2,c\n2,1,b\n1,2,a\n1,1,a\n1,1,b\n2,1,c\n"
    mrp, _ = read(read_log, text, episode="run", time="day")
    np.testing.assert_allclose(mrp.transitions, CYCLE)


@pytest.mark.parametrize(
    ("text", "time", "cause"),
    [
        ("run,Step,state 1,9,a 1,10,b 2,9,a 2,10,b", None, "'Step' fall in 1 of 3.*episode="),
        ("step,day,state 0,3,a 1,2,b 2,1,a", None, "'day' fall"),
        ("on,state Wed,a Tue,b Mon,a", None, "'on' fall"),
        ("t,state,done 1,y,1 0,x,0 1,y,1 0,x,0", None, "'t' fall"),
        ("t,state,done 1,y,1 0,x,0 0,x,0 1,y,1", "t", "episode="),
        ("on,state 01/02/2020,a 02/01/2020,b 03/03/2020,a", "on", "day or the month first"),
        ("on,state 1,a ,b 3,a", "on", "row 3, column 1 is empty"),
        ("on,state 22:00,a 23:00,b 00:00,a 01:00,b", "on", "midnight"),
    ],
)
def test_an_order_that_cannot_be_settled_is_refused(read, text, time, cause):
    with pytest.raises(ValueError, match=cause):
        read(read_log, text.replace(" ", "\n"), time=time)


def test_episodes_that_are_done_on_their_first_row_run_backwards(read):
    with pytest.raises(ValueError, match=r"newest first.*time="):
        read(read_log, "run,state,done\n2,y,1\n2,x,0\n1,y,1\n1,x,0\n", episode="run")


def test_a_falling_index_is_refused_unless_a_clock_rises(read):
    text = cycling(other=np.zeros(45))[::-1].to_csv()
    with pytest.raises(ValueError, match="time=''"):
        read(read_log, text)
    np.testing.assert_allclose(read(read_log, text, time="")[0].transitions, CYCLE)
    text = cycling(day=np.arange(45)).set_axis(range(45, 0, -1)).to_csv()
    np.testing.assert_allclose(read(read_log, text)[0].transitions, CYCLE)


def test_episodes_written_newest_first_are_refused_though_one_is_unfinished(read):
    text = "episode,state,done\n2,y,0\n2,x,0\n1,z,1\n1,y,0\n1,x,0"
    with pytest.raises(ValueError, match="newest first"):
        read(read_log, text, episode="episode")
