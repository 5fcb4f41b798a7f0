import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxtd import read_log

STATES = ["sun", "rain", "rain", "sun", "sun", "fog", "rain", "sun"]
DAYS = pd.DataFrame(
    {"date": pd.date_range("2020-01-01", periods=8), "mm": np.arange(8) / 2, "sky now": STATES}
)
P = np.array([[0, 3, 0], [0, 1, 2], [1, 1, 1]]) / 3
PLAIN = DAYS.to_csv(index=False)
OPTIONS = {"state": "sky now", "reward": "mm", "reward_on": "arriving", "rare": 0}

FORMS = {
    "plain.csv": PLAIN,
    "german.csv": "\ufeffsky now\n\n" + DAYS.to_csv(sep=";", decimal=",").replace("\n", ";\r\n"),
    "spaced.tsv": DAYS.to_csv(sep="\t").replace("\t", " \t ").replace("sky now", "Sky_Now"),
    "total.csv": PLAIN + "Total,14,\n",
    "first-reward-blank.csv": PLAIN.replace(",0.0,", ",,"),
    "book.xlsx": lambda path: DAYS.to_excel(path, startrow=1),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_sequence_gives_its_counted_chain(read, name):
    mrp, _ = read(read_log, FORMS[name], name, **OPTIONS)
    assert mrp.states == ("fog", "rain", "sun")
    np.testing.assert_allclose(mrp.transitions, P)
    np.testing.assert_allclose(mrp.rewards, [3, (1 + 1.5 + 3.5) / 3, (0.5 + 2 + 2.5) / 3])


def test_rewards_can_be_paid_on_leaving_and_the_default_is_announced(read):
    mrp, notes = read(read_log, PLAIN, **OPTIONS | {"reward_on": "leaving"})
    np.testing.assert_allclose(mrp.rewards, [2.5, (0.5 + 1 + 3) / 3, (0 + 1.5 + 2) / 3])
    assert not notes
    assert "paid on arriving" in read(read_log, PLAIN, **OPTIONS | {"reward_on": None})[1]


def test_episodes_separate_sequences_even_when_interleaved(read):
    text = "id,state\n1,a\n2,b\n1,b\n2,a\n1,a\n2,a\n"
    mrp, notes = read(read_log, text, episode="id")
    np.testing.assert_allclose(mrp.transitions, [[0.5, 0.5], [1, 0]])
    assert "rows are apart" in notes and not mrp.terminal.any()


def test_transitions_out_of_a_terminal_state_are_restarts(read):
    text = "state,r\n2,\n10,1\n0,5\n2,\n0,2\n"
    mrp, _ = read(read_log, text, reward="r", terminal="0", discount=1)
    assert mrp.states == (0, 2, 10)
    np.testing.assert_allclose(mrp.true_values, [0, 4, 5])


def test_counts_weigh_both_transitions_and_rewards(read):
    text = 'from,to,n,r\na,b,"1,000",4\na,b,500,1\na,a,500,−1\nb,a,7,0\nb,b,0,9\n'
    options = {"state": "from", "next_state": "to", "count": "n", "reward": "r"}
    mrp, notes = read(read_log, text, decimal=".", **options)
    np.testing.assert_allclose(mrp.transitions, [[0.25, 0.75], [1, 0]])
    np.testing.assert_allclose(mrp.rewards, [2, 0])
    assert "fewer than 10 transitions out: 'b'." in notes
    for doubtful in (text, text.replace("1,000", "1.000")):
        with pytest.raises(ValueError, match=r"row 2, column 3.*decimal="):
            read(read_log, doubtful, **options)


def test_probabilities_must_add_up(read):
    options = {"next_state": "to", "probability": "p"}
    mrp, _ = read(read_log, "state,to,p\na,b,75\na,a,25\nb,a,100\n", **options)
    np.testing.assert_allclose(mrp.transitions, [[0.25, 0.75], [1, 0]])
    with pytest.raises(ValueError, match=r"'a' sums to 0\.75"):
        read(read_log, "state,to,p\na,b,0.75\nb,a,1\n", **options)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("state\na\nb\na\nend\n", "the log stops at 'end'"),
        ("state,finished\na,0\nb,1\na,0\n", "pass done='finished'"),
        ("state\na\nb\nb\n", "never left for another"),
        ("state\nrain\nRain\nrain\n", "'Rain', 'rain' as different states"),
        ("state\na\nNA\na\n", "'NA' as a state"),
        ("state,next_state\na,b\nb,a\na,a\n", "pass next_state="),
    ],
)
def test_doubts_are_said_aloud(read, text, note):
    assert note in read(read_log, text)[1]


def test_times_and_ends_that_the_options_explain_get_no_note(read):
    text = "run,t,state,to,done\n1,0,a,b,0\n1,1,b,c,1\n2,0,b,a,0\n2,1,a,c,1\n"
    assert not read(read_log, text, next_state="to", terminal="c", rare=0)[1]
    assert not read(read_log, text, next_state="to", rare=0)[1]
    assert not read(read_log, text, episode="run", rare=0)[1]


def test_labels_stay_as_written(read):
    mrp, _ = read(read_log, "state\n007\n7\ne\u0301\n\u00e9\n$1 to $2\n007\n")
    assert mrp.states == ("$1 to $2", "007", "7", "\u00e9")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("day,states\n1,a\n", "Did you mean 'states'"),
        ("state,state\na,b\n", "names 2"),
        ("mm,state\n1,a\n2,5,b\n3,a\n", "row 3, column 3 holds 'b', past the header"),
        ("day,state\n1,a\nday,state\n1,b\n", "row 3 repeats the header"),
        ("day,state\n", "no rows"),
        ("day,state\n1,a\n", "no transition"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(read_log, text)


def test_a_log_of_many_states_stays_sparse(read):
    visits = np.arange(2001) % 1000
    mrp, _ = read(read_log, "state\n" + "\n".join(map(str, visits)), rare=0)
    assert mrp.transitions.nnz == 1000
    np.testing.assert_allclose(mrp.stationary, 1e-3)


def test_separators_inside_quotes_count_towards_no_limit(read):
    content = 'state,seen\na,"[' + "0," * 20_000 + '""x""]"\nb,5" nail\na,\nb,"\n,"\n'
    assert read(read_log, content, rare=0)[0].states == ("a", "b")


@pytest.mark.parametrize("tail", ["z", "z w", "u v w"])
def test_states_at_which_a_sequence_only_stops_are_dropped(read, tail):
    text = "state,r\n" + "".join(f"{state},1\n" for state in f"x y x y {tail}".split())
    mrp, notes = read(read_log, text, reward="r", discount=0.5)
    assert mrp.states == ("x", "y") and repr(tail[0]) in notes
    np.testing.assert_allclose(mrp.true_values, [2, 2])


def test_a_state_never_left_stays_terminal_with_episodes_or_next_states(read):
    by_episode = read(read_log, "e,state\n1,x\n1,y\n1,x\n1,y\n1,z\n", episode="e")
    by_pairs = read(read_log, "state,to\nx,y\ny,x\nx,y\ny,z\n", next_state="to")
    for mrp, notes in (by_episode, by_pairs):
        assert mrp.terminal.tolist() == [False, False, True] and "taken as terminal" in notes
        assert mrp.start.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("form", "gap", "options"),
    [
        ("{state}", "", {}),
        ("{state}", '""', {}),
        ("{day},{state}", "", {}),
        ("{day},{state}", "NA", {"missing": ["?", "NA"]}),
        ("{day},{state}", "-1.0", {"missing": [-1]}),
        ("{day},{state}", "n/a", {"missing": "n/a"}),
    ],
)
def test_transitions_into_and_out_of_a_gap_are_not_counted(read, form, gap, options):
    days = ["state", 1, 2, gap, 2, 1, 1, 3, gap, gap, 2, 1]
    text = "".join(form.format(day=i or "day", state=x) + "\n" for i, x in enumerate(days))
    mrp, notes = read(read_log, text, **options)
    assert mrp.states == (1, 2) and "gaps" in notes
    np.testing.assert_allclose(mrp.transitions, [[0.5, 0.5], [1, 0]])


def test_an_empty_line_spaces_rows_and_a_row_of_empty_cells_is_a_gap(read):
    text = "state,r\nx,1\ny,1\n{}\ny,1\nx,1\n"
    for line, row in [("", [0.5, 0.5]), (",", [1, 0])]:
        mrp, _ = read(read_log, text.format(line), reward="r")
        np.testing.assert_allclose(mrp.transitions[1], row)


def test_a_blank_reward_could_be_zero_or_unknown(read):
    text = "state,r\nx,1\ny,\nx,1\ny,3\n"
    with pytest.raises(ValueError, match=r"row 3, column 2 is empty.*missing="):
        read(read_log, text, reward="r")
    np.testing.assert_allclose(read(read_log, text, reward="r", missing=[""])[0].rewards, [3, 1])


@pytest.mark.parametrize("gap", [-1, 0, float("nan")])
def test_the_number_for_a_missing_state_is_still_a_reward_or_flag(read, gap):
    text = f"state,reward,done\n5,-1,0\n6,0,0\n7,-4,1\n{str(gap).replace('nan', 'NaN')},0,0\n7,-4,1"
    mrp, _ = read(read_log, text, reward="reward", missing=[gap], discount=0.5)
    np.testing.assert_allclose(mrp.true_values, [-2, -2, -4])


@pytest.mark.parametrize(
    "text",
    [
        "Episode,state\n1,a\n1,a\n1,b\n1,b\n2,a\n2,b\n",
        "state,next_state\nb,b\na,b\na,a\na,b\n",
    ],
    ids=["episodes", "shuffled"],
)
def test_a_column_that_contradicts_the_order_of_the_rows_is_used_unasked(read, text):
    mrp, _ = read(read_log, text, rare=0)
    assert_allclose(mrp.transitions, [[1 / 3, 2 / 3], [0, 1]])
