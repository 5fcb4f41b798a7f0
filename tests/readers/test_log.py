import numpy as np
import pandas as pd
import pytest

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


def test_moves_out_of_a_terminal_state_are_restarts(read):
    text = "state,r\n2,\n10,1\n0,5\n2,\n0,2\n"
    mrp, _ = read(read_log, text, reward="r", terminal="0", discount=1)
    assert mrp.states == (0, 2, 10)
    np.testing.assert_allclose(mrp.true_values, [0, 4, 5])


def test_counts_weigh_both_moves_and_rewards(read):
    text = 'from,to,n,r\na,b,"1,000",4\na,b,500,1\na,a,500,−1\nb,a,7,0\nb,b,0,9\n'
    options = {"state": "from", "next_state": "to", "count": "n", "reward": "r"}
    mrp, notes = read(read_log, text, decimal=".", **options)
    np.testing.assert_allclose(mrp.transitions, [[0.25, 0.75], [1, 0]])
    np.testing.assert_allclose(mrp.rewards, [2, 0])
    assert "fewer than 10 moves out: 'b'." in notes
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
        ("state\na\nb\na\nend\n", "never left, and so taken as terminal, with value 0: 'end'"),
        ("state\na\nb\nb\n", "never left for another"),
        ("state\nrain\nRain\nrain\n", "'Rain', 'rain' as different states"),
        ("state\na\nNA\na\n", "'NA' as a state"),
        ("state\na\n\nb\na\n", "empty row 3"),
        ("day,state\n2020-01-03,a\n2020-01-02,b\n2020-01-01,a\n", "fall in 2 of 2 moves"),
        ("id,on,state\n1,2020-01-01,a\n1,2020-01-02,b\n2,2020-01-01,a\n", "first at row 4"),
        ("run,Step,state\n1,9,a\n1,10,b\n2,9,a\n2,10,b\n", "'Step' fall in 1 of 3 moves"),
        ("state,done\na,False\nb,True\na,False\n", "the episode goes on after row 3"),
        ("state,next_state\na,b\nb,a\na,a\n", "pass next_state="),
    ],
)
def test_doubts_are_said_aloud(read, text, note):
    assert note in read(read_log, text)[1]


def test_times_and_ends_that_the_options_explain_get_no_note(read):
    text = "run,t,state,to,done\n1,0,a,b,0\n1,1,b,c,1\n2,0,b,a,0\n2,1,a,c,1\n"
    assert not read(read_log, text, next_state="to", terminal="c", rare=0)[1]
    assert "'done'" in read(read_log, text, next_state="to", rare=0)[1]
    assert not read(read_log, text, episode="run", rare=0)[1]


def test_labels_stay_as_written(read):
    mrp, _ = read(read_log, "state\n007\n7\ne\u0301\n\u00e9\n$1 to $2\n007\n")
    assert mrp.states == ("$1 to $2", "007", "7", "\u00e9")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("day,states\n1,a\n", "Did you mean 'states'"),
        ("state,state\na,b\n", "names 2"),
        ("day,state\n1,a\n2,\n3,a\n", "row 3, column 2 is empty"),
        ("mm,state\n1,a\n2,5,b\n3,a\n", "row 3, column 3 holds 'b', past the header"),
        ("day,state\n1,a\nday,state\n1,b\n", "row 3 repeats the header"),
        ("day,state\n", "no rows"),
        ("day,state\n1,a\n", "no move"),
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
