import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import read_log

PAID = {"reward": "reward", "discount": 0.5, "rare": 0}
PAIRS = PAID | {"next_state": "next_state"}
LEAVING = PAID | {"episode": "episode", "reward_on": "leaving"}


def rows(text):
    return text.replace(" / ", "\n")


@pytest.mark.slow
@pytest.mark.parametrize("after", ["x", "", "None", "y"])
@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [
        ("dones", 0, 1),
        ("Done", "False", "True"),
        ("terminals", "0.0", "1.0"),
        ("terminated", "no", "Yes"),
        ("is_done", "", "TRUE"),
        ("next.done", "[False]", "[ True]"),
        ("not_done", 1, 0),
        ("done_bool", 0, 1),
        ("terminal_flag", 0, 1),
        ("terminate", 0, 1),
    ],
)
def test_nothing_is_bootstrapped_through_a_done_row(read, name, no, yes, after):
    text = f"state,reward,next_state,{name} / x,0,y,{no} / y,4,{after},{yes}"
    mrp, notes = read(read_log, rows(text), **PAIRS)
    assert_allclose(mrp.true_values, [2, 4])
    assert mrp.start.tolist() == [1, 0] and not notes


@pytest.mark.parametrize(
    ("names", "flags", "values"),
    [
        ("done,truncated", "1,1", [8 / 3, 16 / 3]),
        ("dones,timeouts", "1,1", [8 / 3, 16 / 3]),
        ("done,TimeLimit.truncated", "1,True", [8 / 3, 16 / 3]),
        ("done,terminated", "1,0", [8 / 3, 16 / 3]),
        ("terminals,timeouts", "0,1", [8 / 3, 16 / 3]),
        ("terminated,truncated", "1,1", [2, 4]),
        ("done,truncated", "1,0", [2, 4]),
    ],
)
def test_truncation_is_no_end(read, names, flags, values):
    text = f"state,reward,next_state,{names} / x,0,y,0,0 / y,4,x,{flags}"
    assert_allclose(read(read_log, rows(text), **PAIRS)[0].true_values, values)


def test_columns_of_other_names_are_named(read):
    text = rows("state,reward,next_state,over,cut / x,0,y,0,0 / y,4,x,1,0 / y,4,x,1,1")
    assert_allclose(read(read_log, text, done="over", **PAIRS)[0].true_values, [2, 4])
    mrp, _ = read(read_log, text, done="over", truncated="cut", **PAIRS)
    assert_allclose(mrp.true_values, [16 / 7, 32 / 7])
    mrp, _ = read(read_log, text.replace("over", "done"), done=False, **PAIRS)
    assert_allclose(mrp.true_values, [8 / 3, 16 / 3])


def test_a_state_seen_only_at_a_truncation_is_no_end(read):
    text = "state,reward,next_state,done,truncated / x,0,y,0,0 / y,4,z,1,0 / x,0,w,1,1"
    mrp, notes = read(read_log, rows(text), **PAIRS)
    assert mrp.states == ("x", "y", "z") and "'w'" in notes
    assert_allclose(mrp.true_values, [2, 4, 0])


def test_last_rows_end_their_episodes_unless_their_states_go_on(read):
    text = "episode,state,reward / 1,x,0 / 1,y,4 / 2,x,0 / 2,y,4"
    assert_allclose(read(read_log, rows(text), **LEAVING)[0].true_values, [2, 4])
    text = rows(text + " / 2,x,0 / 2,y,4")
    with pytest.raises(ValueError, match=r"'y'.*done=True.*done=False"):
        read(read_log, text, **LEAVING)
    assert_allclose(read(read_log, text, done=True, **LEAVING)[0].true_values, [24 / 11, 48 / 11])
    assert_allclose(read(read_log, text, done=False, **LEAVING)[0].true_values, [8 / 3, 16 / 3])


def test_a_blank_next_state_without_a_done_column_is_judged_as_a_last_row(read):
    text = "state,reward,next_state / x,0,y / y,4, / x,0,y / y,4,"
    assert_allclose(read(read_log, rows(text), **PAIRS)[0].true_values, [2, 4])
    text = rows(text + " / y,4,x")
    with pytest.raises(ValueError, match="done=True"):
        read(read_log, text, **PAIRS)
    assert_allclose(read(read_log, text, missing=[""], **PAIRS)[0].true_values, [8 / 3, 16 / 3])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("state,reward,done / x,0,0 / y,4,maybe", {}, "row 3, column 3 holds 'maybe'"),
        ("state,reward,done / x,0,0 / y,4, / x,0,0 / y,4,1", {}, "row 3, column 3 is empty"),
        ("state,reward,done / x,,0 / y,0,0 / z,4,1", {}, 'reward_on="arriving"'),
        ("state,reward,done / x,0,0 / z,4,1", {"terminal": "z"}, 'reward_on="arriving"'),
        ("state,reward / x,0 / y,4", {"done": "over"}, "done='over' must name one column"),
    ],
)
def test_flags_that_could_be_misread_are_refused(read, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(read_log, rows(text), **PAID, **options)


def rollout(seed, limit):
    """Episodes of a random chain on 0 to 3. They end in 4 or 5, or are cut after `limit` steps."""
    rng, log = np.random.default_rng(seed), []
    chances = rng.dirichlet([3, 3, 3, 3, 1, 1], 4)
    for episode in range(80):
        state, step, done = rng.integers(2), 0, False
        while not done:
            after = rng.choice(6, p=chances[state])
            done = after > 3 or step + 1 == limit
            log.append((episode, step, state, rng.normal(), after, after > 3, step + 1 == limit))
            state, step = after, step + 1
    names = ["episode", "step", "state", "reward", "next_state", "terminated", "truncated"]
    return pd.DataFrame(log, columns=names).eval("done = terminated | truncated")


def of_counts(log, starts):
    """V* and μ on the four states that go on, at discount 0.5."""
    onward = np.zeros((4, 4))
    np.add.at(onward, tuple(log[~log.terminated][["state", "next_state"]].to_numpy().T), 1)
    onward /= np.bincount(log.state)[:, None]
    visits = np.linalg.solve(np.eye(4) - onward.T, np.bincount(starts, minlength=4))
    values = np.linalg.solve(np.eye(4) - onward / 2, log.groupby("state").reward.mean())
    return values, visits / visits.sum()


def with_finals(log, **cells):
    """With a row for each final observation."""
    finals = log[log.done].eval("state = next_state").eval("step = step + 1").assign(**cells)
    return pd.concat([log, finals]).sort_values(["episode", "step"])


def on_arrival(log, *names):
    full = with_finals(log)
    return full.assign(**{name: full.groupby("episode")[name].shift() for name in names})


def with_reset_rows(log):
    resets = log.state.shift(-1, fill_value=0)[log.done]
    return with_finals(log, next_state=resets, reward=0, terminated=False, truncated=False)


def shuffled(log):
    return log.sample(frac=1, random_state=0)


def to_reset(log, where):
    return log.assign(next_state=log.next_state.mask(where, log.state.shift(-1, fill_value=0)))


GYM, BY_EPISODE = "state reward terminated truncated", {"episode": "episode"}
BLANK = dict.fromkeys(["reward", "terminated", "truncated"])
# The table, its columns, the options, and whether it holds the state after a truncation.
LAYOUTS = {
    "Gymnasium": (lambda x: x, f"{GYM} next_state", PAIRS, True),
    "shuffled buffer": (shuffled, f"{GYM} next_state", PAIRS, True),
    "newest first": (lambda x: x[::-1], f"{GYM} next_state episode step", PAIRS | BY_EPISODE, True),
    "reset rows": (with_reset_rows, f"{GYM} next_state", PAIRS, True),
    "reset after ends": (lambda x: to_reset(x, x.terminated), f"{GYM} next_state", PAIRS, True),
    "SB3": (
        lambda x: x.assign(dones=1.0 * x.done, timeouts=1.0 * (x.truncated & ~x.terminated)),
        "state next_state reward dones timeouts",
        PAIRS,
        True,
    ),
    "blank after ends": (
        lambda x: x.assign(next_state=x.next_state.mask(x.terminated)),
        f"{GYM} next_state done",
        PAIRS,
        True,
    ),
    "D4RL": (
        lambda x: x.assign(terminals=x.terminated, timeouts=x.truncated),
        "state reward terminals timeouts",
        PAID,
        False,
    ),
    "d3rlpy": (
        lambda x: x.assign(terminals=1.0 * x.terminated, episode_terminals=1.0 * x.done),
        "state reward terminals episode_terminals",
        PAID,
        False,
    ),
    "episode starts": (
        lambda x: x.assign(episode_starts=x.step == 0),
        "state reward terminated episode_starts",
        PAID,
        False,
    ),
    "interleaved": (lambda x: x.sort_values("step"), f"{GYM} episode", PAID | BY_EPISODE, False),
    "by time": (shuffled, f"{GYM} episode step", PAID | BY_EPISODE | {"time": "step"}, False),
    "steps, backwards": (lambda x: x[::-1], f"{GYM} step", PAID | {"time": "step"}, False),
    "steps, forwards": (lambda x: x, f"{GYM} step", PAID | {"time": "step"}, False),
    "Minari": (lambda x: with_finals(x, **BLANK), f"{GYM} episode", PAID | BY_EPISODE, True),
    "final rows": (lambda x: with_finals(x, **BLANK), GYM, PAID, True),
    "padded": (lambda x: with_finals(x, reward=0), f"{GYM} episode", PAID | BY_EPISODE, True),
    "time steps": (
        lambda x: on_arrival(x, "reward", "terminated", "truncated"),
        GYM,
        PAID | {"reward_on": "arriving"},
        True,
    ),
    "RLDS": (
        lambda x: with_finals(x.assign(is_last=False), is_last=True, reward=0).eval(
            "is_terminal = is_last & terminated"
        ),
        "state reward is_last is_terminal",
        PAID,
        True,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("seed", "limit"), [(0, None), (1, 5)])
def test_a_rollout_in_any_layout_gives_the_chain_of_its_counts(read, name, seed, limit):
    table, columns, options, whole = LAYOUTS[name]
    log = rollout(seed, limit)
    mrp, _ = read(read_log, table(log)[columns.split()].to_csv(index=False), **options)
    counted = log if whole else log[log.terminated | ~log.truncated]
    values, masses = of_counts(counted, log.state[log.step == 0])
    assert_allclose(mrp.true_values[:4], values)
    assert_allclose(mrp.stationary[:4], masses)
    assert mrp.terminal[4:].all()
    if limit is None:
        assert_allclose(masses, np.bincount(log.state) / len(log))


def test_truncated_rows_that_hold_the_reset_are_dropped(read):
    log = rollout(1, 3).query("done or next_state > 1 or state < 2")
    log = to_reset(log.assign(state=log.state.mask(log.step == 0, 0)), log.done)
    mrp, notes = read(read_log, log[f"{GYM} next_state".split()].to_csv(), **PAIRS)
    counted = log[log.terminated | ~log.truncated]
    assert_allclose(mrp.true_values, of_counts(counted, [0])[0])
    assert "the reset" in notes


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["ends", "words", "none", "traced"])
def test_a_replay_ends_where_the_reader_does(read, flags):
    text = rows("state,reward,next_state,done / x,0,y,no / y,4,x,yes / x,0,y,no / y,4,,yes")
    td = jaxtd.TD(read(read_log, text, **PAIRS)[0], jaxtd.Tabular(2))
    ends = {"ends": [0, 1, 0, 1], "words": ["no", "yes", "no", "yes"]}.get(flags)
    log = jaxtd.Transitions(["x", "y"] * 2, [0, 4] * 2, ["y", "x", "y", None], ends)

    def replay(td):
        return jaxtd.sample(td, [9, 9], 4, 1.0, log=log).theta[0, -1]

    assert_allclose((jax.jit(replay) if flags == "traced" else replay)(td), [2, 4])


def test_a_replay_bootstraps_through_truncation_and_skips_gaps_and_terminal_states():
    mrp = jaxtd.MRP([[0, 1, 0], [0.5, 0, 0.5], [0, 0, 1]], [0, 4, 0], 0.5)
    td = jaxtd.TD(mrp, jaxtd.Tabular(3))
    moves = [1, 2, 0, np.nan], [4, 7, 7, 7], [0, 0, np.nan, 1]
    for terminated, value in [([0, 0, 0, 0], 9), ([1, 0, 0, 0], 4)]:
        log = jaxtd.Transitions(*moves, [1, 0, 0, 0], truncated=[1, 0, 0, 0], terminated=terminated)
        assert_allclose(jaxtd.sample(td, [10, 0, 3], 4, 1.0, log=log).theta[0, -1], [10, value, 3])
    with pytest.raises(ValueError, match=r"ends\[1\] is nan"):
        jaxtd.Transitions(*moves, [0, np.nan, 0, 0])


def test_a_replay_without_flags_is_refused_where_the_chain_may_or_may_not_end(read):
    text = rows("state,reward,next_state,done / x,0,y,0 / y,4,x,0 / x,0,y,0 / y,4,x,1")
    td = jaxtd.TD(read(read_log, text, **PAIRS)[0], jaxtd.Tabular(2))
    with pytest.raises(ValueError, match="done column as ends"):
        jaxtd.sample(td, [0, 0], 1, 1.0, log=jaxtd.Transitions(["y"], [4], ["x"]))


def test_naming_the_usual_done_column_keeps_a_cut_from_being_an_end(read):
    text = rows("state,reward,next_state,done,terminated / x,0,y,1,0 / y,4,x,1,1")
    for named in ({}, {"done": "done"}):
        assert_allclose(read(read_log, text, **PAIRS, **named)[0].true_values, [2, 4])


def test_marks_of_an_unknown_spelling_in_a_done_column_are_refused(read):
    with pytest.raises(ValueError, match="'done' must hold true or false"):
        read(read_log, rows("state,reward,next_state,done / x,0,y, / y,4,x,x"), **PAIRS)


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_buffer_is_not_bootstrapped_from_a_cut_to_the_reset(read, seed):
    rng, log = np.random.default_rng(seed), []
    for _ in range(60):
        state = 0
        for step in range(6):
            after = state + rng.integers(2)
            ended, cut = after == 4, step == 5 and after != 4
            log.append((state, 1, after, 0 if ended or cut else after, ended, cut))
            if (state := after) == 4:
                break
    names = ["state", "reward", "final", "reset", "terminated", "truncated"]
    table = pd.DataFrame(log, columns=names).sample(frac=1, random_state=seed)
    for column, counted in (("final", table), ("reset", table[~table.truncated])):
        moves = pd.crosstab(counted.state, counted.final, normalize="index").to_numpy()
        mrp, _ = read(read_log, table.to_csv(index=False), next_state=column, **PAID)
        values = np.linalg.solve(np.eye(4) - 0.5 * moves[:, :4], np.ones(4))
        assert_allclose(mrp.true_values[:4], values)


def test_a_table_in_place_of_its_file_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match="to_csv"):
        read_log(pd.DataFrame({"state": [0, 1]}))
