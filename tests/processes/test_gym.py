import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from numpy.testing import assert_allclose

from jaxtd import from_gymnasium

LAKE_VALUES = [
    0.0123561373251632,
    0.0104244609548139,
    0.0193384358808873,
    0.0094777482782566,
    0.0147870515672362,
    0.0,
    0.0388944493542735,
    0.0,
    0.0326024740055248,
    0.084337642126329,
    0.1378108544394099,
    0.0,
    0.0,
    0.1703448215604348,
    0.4335794416079224,
    0.0,
]
LAKE_STATIONARY = [
    0.4251151033673377,
    0.1668923595437995,
    0.07556197526406067,
    0.03778098763203035,
    0.16200234720592216,
    0.0,
    0.0220125786163522,
    0.0,
    0.060891938250428816,
    0.02067346754536427,
    0.01248833920134814,
    0.0,
    0.0,
    0.009313592729680116,
    0.0072673106436760854,
    0.0,
]

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi"))


def table_values(env, policy, discount):
    table = env.unwrapped.P
    onward, rewards = np.zeros((len(table),) * 2), np.zeros(len(table))
    for (state, action), chance in np.ndenumerate(policy):
        for probability, target, reward, done in table[state][action]:
            onward[state, target] += chance * probability * (not done)
            rewards[state] += chance * probability * reward
    return np.linalg.solve(np.eye(len(table)) - discount * onward, rewards)


def test_frozen_lake():
    mrp = from_gymnasium(gymnasium.make("FrozenLake-v1"))
    assert_allclose(mrp.true_values, LAKE_VALUES, rtol=1e-12)
    assert_allclose(mrp.stationary, LAKE_STATIONARY, rtol=1e-12)
    assert np.flatnonzero(mrp.terminal).tolist() == [5, 7, 11, 12, 15]


@pytest.mark.parametrize(
    ("name", "start_value", "length"),
    [
        ("FrozenLake-v1", 0.012356137325163215, 7.672602383907184),
        ("CliffWalking-v1", -1072.2360266829362, 6453.123030589952),
        (TAXI, -384.804036835819, 2479.12700803177),
    ],
)
def test_start_value_and_episode_length(name, start_value, length):
    mrp = from_gymnasium(name)
    assert np.dot(mrp.start, mrp.true_values) == pytest.approx(start_value, rel=1e-11)
    ending = 1 - mrp.continuing.sum(axis=1)
    assert 1 / np.dot(mrp.stationary, ending) == pytest.approx(length, rel=1e-10)


@pytest.mark.parametrize("name", ["CliffWalking-v1", TAXI])
def test_done_belongs_to_the_transition(name):
    env = gymnasium.make(name)
    shape = len(env.unwrapped.P), len(env.unwrapped.P[0])
    policy = np.random.default_rng(0).dirichlet(np.ones(shape[1]), shape[0])
    mrp = from_gymnasium(env, 0.95, policy)
    assert_allclose(mrp.true_values, table_values(env, policy, 0.95), rtol=1e-11)


def test_one_action_for_each_state():
    env, actions = gymnasium.make("FrozenLake-v1"), np.arange(16) % 3
    expected = table_values(env, np.eye(4)[actions], 0.99)
    assert_allclose(from_gymnasium(env, policy=actions).true_values, expected, atol=1e-14)


def test_pushing_at_a_wall_does_not_end_an_episode():
    mrp = from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False), policy=[0] * 16)
    assert mrp.closed_classes == [[0]]
    assert mrp.stationary[0] == 1


def test_outcomes_between_the_same_states_keep_their_own_rewards():
    mrp = from_gymnasium("CliffWalking-v1")
    stays = (np.asarray(mrp.moves.source) == 36) & (np.asarray(mrp.moves.target) == 36)
    assert sorted(np.asarray(mrp.move_rewards)[stays]) == [-100, -1, -1]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.ones((4, 16)) / 16, r"policy has shape \(4, 16\)"),
        (np.ones((16, 4)), "policy row 0"),
        ([[2, -1, 0, 0]] * 16, "policy row 0"),
        ([0] * 15 + [4], r"policy\[15\] is 4"),
        ([0.5] * 16, r"policy\[0\] is 0.5"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium("FrozenLake-v1", policy=policy)


def test_environments_that_no_table_describes():
    with pytest.raises(ValueError, match="CartPoleEnv has no transition table"):
        from_gymnasium("CartPole-v1")
    with pytest.raises(ValueError, match="fickle_passenger"):
        from_gymnasium(gymnasium.make(TAXI, fickle_passenger=True))


def test_wrappers_that_change_the_chain_are_refused():
    lake, wrappers = gymnasium.make("FrozenLake-v1"), gymnasium.wrappers
    for changed in (
        wrappers.TransformReward(lake, lambda r: 2 * r),
        wrappers.StickyAction(lake, 0.5),
    ):
        with pytest.raises(ValueError, match=f"wrapped in {type(changed).__name__}"):
            from_gymnasium(wrappers.TimeLimit(changed, 5))
    watched = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(lake))
    assert_allclose(from_gymnasium(watched).true_values, LAKE_VALUES, rtol=1e-12)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.FrameStackObservation(env, 3),
        lambda env: gymnasium.wrappers.DelayObservation(env, 2),
        gymnasium.wrappers.TimeAwareObservation,
        gymnasium.wrappers.Autoreset,
    ],
)
def test_harmless_wrappers_are_passed_over(wrap):
    mrp = from_gymnasium(wrap(gymnasium.make("FrozenLake-v1")))
    assert_allclose(mrp.true_values, LAKE_VALUES, rtol=1e-12)


@pytest.mark.parametrize(
    "base", [gymnasium.ObservationWrapper, gymnasium.wrappers.RecordEpisodeStatistics]
)
def test_a_harmless_wrapper_with_a_step_of_its_own_is_refused(base):
    class Doubling(base):
        def step(self, action):
            state, reward, *rest = self.env.step(action)
            return state, 2 * reward, *rest

    with pytest.raises(ValueError, match="wrapped in Doubling"):
        from_gymnasium(Doubling(gymnasium.make("FrozenLake-v1")))


def lake_with(change, **options):
    class Changed(FrozenLakeEnv):
        steps = 0

        def step(self, action):
            self.steps += 1
            return change(self, super().step, action)

    return Changed(**options)


def richer_goal(env, step, action):
    state, reward, *rest = step(action)
    return state, 10 * reward, *rest


def tires(env, step, action):
    state, reward, ends, *rest = step(action)
    env.steps *= not ends
    return state, reward - (env.steps > 500), ends, *rest


def holes_go_on(env, step, action):
    state, reward, _, *rest = step(action)
    return state, reward, reward > 0, *rest


def slips_less(env, step, action):
    before, first = env.s, step(action)
    if first[0] == env.P[before][action][1][1]:
        return first
    env.s = before
    return step(action)


@pytest.mark.parametrize(
    ("change", "options", "finding"),
    [
        (
            richer_goal,
            {"desc": ["S" + "F" * 29] + ["F" * 29 + "H"] * 28 + ["F" * 29 + "G"]},
            "paid 10",
        ),
        (tires, {}, "paid -1"),
        (holes_go_on, {}, "paid 0 and led to state"),
        (lambda env, step, action: step(3 - action), {"is_slippery": False}, "led to state"),
        (slips_less, {}, "probability 0.333"),
    ],
)
@pytest.mark.slow
def test_a_subclass_that_departs_from_its_table_is_refused(change, options, finding):
    with pytest.raises(ValueError, match=f"Changed has a step that does not follow.*{finding}"):
        from_gymnasium(lake_with(change, **options))


@pytest.mark.slow
def test_a_subclass_that_follows_its_table_is_read_and_left_untouched():
    env = lake_with(lambda env, step, action: step(action))
    assert_allclose(from_gymnasium(env).stationary, LAKE_STATIONARY, rtol=1e-12)
    assert env.steps == 0


def test_a_step_replaced_on_the_instance_is_refused():
    env = FrozenLakeEnv()
    env.step = lambda action, step=env.step: richer_goal(env, step, action)
    with pytest.raises(ValueError, match="replaced on the instance"):
        from_gymnasium(env)


def test_a_reset_that_starts_elsewhere_is_refused():
    class Moved(FrozenLakeEnv):
        def reset(self, **options):
            super().reset(**options)
            self.s = 2
            return 2, {}

    with pytest.raises(ValueError, match="initial_state_distrib"):
        from_gymnasium(Moved())


def test_an_environment_without_a_start_distribution_starts_where_reset_does():
    class Corridor(gymnasium.Env):
        def __init__(self):
            self.P = [[[(1.0, min(s + 1, 3), float(s < 3), s >= 2)]] for s in range(4)]

        def reset(self, seed=None):
            self.place = 0
            return 0, {}

        def step(self, action):
            self.place += 1
            return self.place, 1.0, self.place == 3, False, {}

    assert_allclose(from_gymnasium(Corridor()).stationary, [1 / 3, 1 / 3, 1 / 3, 0])
