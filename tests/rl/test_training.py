from copy import deepcopy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from ewc_lib.experiments import checkpoint
from ewc_lib.rl.agent import Agent, double_q_targets
from ewc_lib.rl.evaluation import evaluate
from ewc_lib.rl.players import Players
from ewc_lib.rl.protection import Protection
from ewc_lib.rl.recipe import Recipe
from ewc_lib.rl.replay import Minibatch
from ewc_lib.rl.training import Schedule, Training

TINY = Recipe(
    filters=(8,), kernels=(2,), strides=(2,), hidden=16, history=1, environments=8, memory=2000,
    min_history=64, exploration=400, discount=0.5, batch=32, period=8, target_period=80,
    optimiser="adam", rate=1e-2, max_norm=None, fisher_states=64, protect_after=0, strength=10.0,
    full_strength=10.0,
)  # fmt: skip


class Lamps(gymnasium.Env):
    """One of three lamps is lit. Its action earns 5 points. The games differ in their wiring."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, game, side=6):
        self.shift, self.side = int(game), side
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 1), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.light(), {}

    def step(self, action):
        self.time += 1
        reward = 5.0 * (action == (self.lamp + self.shift) % 3)
        return self.light(), reward, False, self.time == 10, {}

    def light(self):
        self.lamp = int(self.np_random.integers(3))
        frame = np.full((self.side, self.side, 1), 60 * self.shift, np.uint8)
        frame[2 * self.lamp : 2 * self.lamp + 2, :2] = 255
        return frame


def lamps(game, count, test, side=6):
    return [Lamps(game, side) for _ in range(count)]


def trained(visits, recipe=TINY, **options):
    training = Training(lamps, Schedule(visits, **options), recipe, seed=1)
    list(training)
    return training


def final(training):
    return {game: np.mean(scores) for game, scores in training.tests[-1]["scores"].items()}


def test_double_q_targets_by_hand():
    online, target = torch.tensor([[1.0, 2], [5, 0]]), torch.tensor([[30.0, 10], [-4, 8]])
    batch = Minibatch(None, None, torch.tensor([1.0, -1]), torch.tensor([0.5, 0]), None, None)
    assert double_q_targets(lambda _: online, lambda _: target, batch).tolist() == [6, -1]


@pytest.mark.parametrize("optimiser", ["rmsprop", "adam", "soap"])
def test_a_tiny_task_is_learned_with_its_true_values(optimiser):
    recipe = replace(TINY, optimiser=optimiser, max_rate=1.0, anneal=2000, priority=0.5)
    training = trained([("0", 2000)], recipe, tests=1)
    assert final(training)["0"] > 48  # unclipped
    env = Lamps("0")
    values = training.agent.network(torch.from_numpy(env.reset(seed=0)[0])[None])[0]
    # Rewards are clipped to 1, and the time limit does not end the return: 1 / (1 − γ) = 2.
    assert values.tolist() == pytest.approx([1 + (a == env.lamp) for a in range(3)], abs=0.1)


def test_each_task_can_have_its_own_fall_of_the_learning_rate():
    recipe = replace(TINY, method="none", anneal=1, anneals=(100, 400))
    training = Training(lamps, Schedule([(game, 400) for game in "012"], 2, 1, 1), recipe)
    rates = [training.agent.optimisers[0].param_groups[0]["lr"] for _ in training]
    assert rates == pytest.approx([1e-3, 1e-3, 5.5e-3, 1e-3, 5.5e-3, 1e-3])


@pytest.fixture(scope="module")
def first_game():
    """No curvature can see a dead unit, which the next game may wake. So we switch those off."""
    training = trained([("0", 1000)], tests=1)
    network, record = training.agent.network, training.agent.records[0]
    gains = network.tasks[0].gains[:-1]
    slopes = torch.autograd.grad(network(torch.from_numpy(record["states"])).sum(), [*gains])
    for gain, slope in zip(gains, slopes, strict=True):
        gain.data[slope == 0] = 0
    record["weights"] = deepcopy(network.state_dict())
    return training.state_dict()


@pytest.mark.parametrize("method", ["none", "diagonal", "kronecker", "full", "combined", "frozen"])
def test_protection_keeps_the_first_games_values(first_game, method):
    schedule = Schedule([("0", 1000), ("1", 600)], tests=1)
    recipe = replace(TINY, method=method, rate=3e-3, strength=1e3, full_strength=1e3)
    training = Training(lamps, schedule, recipe, seed=1)
    training.load_state_dict(deepcopy(first_game))
    network, states = training.agent.network, first_game["agent"]["records"][0]["states"]
    before, own = network(torch.from_numpy(states)), deepcopy(network.tasks[0].state_dict())
    list(training)
    network.select(0)
    change = (network(torch.from_numpy(states)) - before).abs().max()
    assert change > 0.3 if method == "none" else change < 0.1
    assert (change == 0) == (method == "frozen")
    assert all(torch.equal(x, own[name]) for name, x in network.tasks[0].state_dict().items())


@pytest.mark.parametrize("optimiser", ["rmsprop", "adam", "soap"])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_gated_game_is_learned_and_moves_only_its_own_window(optimiser, bfloat16, monkeypatch):
    monkeypatch.setattr("ewc_lib.rl.agent.has_bfloat16", lambda device: True)
    recipe = replace(TINY, filters=(16,), active=0.5, bfloat16=bfloat16, optimiser=optimiser)
    recipe = replace(recipe, max_rate=1.0, own_rate=2.0)
    training = Training(lamps, Schedule([("0", 800)], tests=1), recipe, seed=1)
    network = training.agent.network
    before = deepcopy(network)
    list(training)
    assert final(training)["0"] > 45
    moved = (network.convolutions[0].weight != before.convolutions[0].weight).flatten(1).any(1)
    assert moved[:8].any() and not moved[8:].any() and not network.tasks[0].gains[0][8:].any()
    moved = (network.dense.weight != before.dense.weight).view(-1, 16).any(0)
    assert moved[:8].any() and not moved[8:].any()


def test_the_penalty_reaches_the_weights_that_a_gated_game_shares():
    """With no error and no reward, a gradient is the penalty's alone: λ F (θ − θ*)."""
    training = trained([("0", 200)], replace(TINY, filters=(8,), active=0.5), tests=1)
    agent, weight = training.agent, training.agent.network.convolutions[0].weight
    agent.switch(1)
    ((ewc,),) = agent._active[0].choices
    weight.data += 0.25
    batch = agent.records[0]["states"][:4], np.zeros(4, int), *np.zeros((2, 4), np.float32)
    agent.learn(Minibatch(*batch, batch[0], weights=np.zeros(4, np.float32)))
    expected = 10 * 0.25 * ewc.fisher["convolutions.0.weight"][2:6]
    assert expected[:2].any() and not expected[2:].any()  # Only filters 2 and 3 are shared.
    torch.testing.assert_close(agent._weights[0].grad, expected)


def test_a_shift_moves_a_whole_minibatch_by_every_offset_in_reach():
    agent = Agent((6, 6, 1), 3, replace(TINY, shift=1))
    agent.switch(0)
    states = torch.zeros(2, 6, 6, 1, dtype=torch.uint8)
    states[:, 2, 3] = 9
    seen = {tuple(agent._shifted(states).nonzero()[:, 1:3].flatten().tolist()) for _ in range(99)}
    assert seen == {(y, x, y, x) for y in (1, 2, 3) for x in (2, 3, 4)}


def test_tests_can_be_spaced_by_steps():
    training = trained([("0", 240), ("1", 80)], test_every=80, episodes=1, final_episodes=1)
    assert [test["step"] for test in training.tests] == [80, 160, 240, 320]


def test_the_full_penalty_is_on_average_the_gauss_newton_product():
    network = Agent((6, 6, 1), 3, replace(TINY, method="full")).network
    states = torch.randint(256, (64, 6, 6, 1), generator=torch.manual_seed(0), dtype=torch.uint8)
    protection, weight = Protection(network, states), network.dense.weight
    jacobian = torch.func.jacrev(
        lambda w: torch.func.functional_call(network, {"dense.weight": w}, states)
    )(weight.detach()).reshape(64 * 3, -1)
    shift = 0.01 * torch.randn_like(weight)
    weight.data += shift
    (batches,) = protection.choices
    for ewc in batches:
        ewc.add_gradient()
    expected = 10 * jacobian.T @ (jacobian @ shift.flatten()) / 64
    torch.testing.assert_close(weight.grad.flatten() / len(batches), expected, atol=1e-6, rtol=1e-3)


def test_states_that_fill_just_two_batches_are_not_taken_for_inputs_and_targets():
    states = torch.ones(256, 6, 6, 1, dtype=torch.uint8)
    ((ewc,),) = Protection(Agent((6, 6, 1), 3, TINY).network, states).choices
    assert ewc.tasks == 1


def test_each_task_has_its_own_timer_and_replay_and_a_revisit_lifts_its_penalty():
    agent = Agent((6, 6, 1), 3, replace(TINY, final_epsilon=0.0, protect_after=100))

    def visit(task, steps):
        agent.switch(task)
        players = Players(lamps(task, 8, False), agent.recipe, [0])
        for _ in range(steps // 8):
            agent.observe(players.step(agent.act(players.states())))
        return agent.epsilon(), len(agent._active)

    assert visit(0, 264) == (0.5, 0)
    assert visit(1, 64) == (1.0, 1)
    assert visit(0, 200) == (0.0, 0)  # task 1 is too young to protect, and task 0 is being played
    assert [replay.added for replay in agent.replays.values()] == [58, 8]


def test_rmsprop_steps_at_most_the_maximum_rate_times_the_summed_gradient():
    agent = Agent((6, 6, 1), 3, replace(TINY, optimiser="rmsprop", rate=2.5e-4))
    agent.switch(0)
    bias = agent.network.tasks[0].biases[-1]
    bias.grad = torch.full((3,), 1e-6)
    agent.optimisers[0].step()
    assert -bias[0].item() == pytest.approx(2.5e-3 * 32 * 1e-6, rel=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "changes",
    [{"optimiser": "rmsprop", "max_norm": 5.0}, {"active": 0.5, "shift": 1}, {"pooled": True}],
)
def test_a_gpu_learns_as_the_cpu_does(changes):
    recipe, weights = replace(TINY, method="full", rate=1e-3, **changes), []
    for device in ("cpu", "cuda"):
        training = Training(lamps, Schedule([("0", 200), ("1", 200)], 1, 1, 1), recipe, 1, device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            list(training)
        weights.append(training.agent.network.state_dict())
    torch.testing.assert_close(*weights, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "kronecker", "optimiser": "soap", "priority": 0.5, "centred": True},
        {"optimiser": "soap", "active": 0.5, "shift": 1, "own_rate": 3.0, "bfloat16": True},
        {"method": "combined", "shared": True, "history": 3, "lookahead": 3},
    ],
)
def test_training_resumes_exactly_from_every_pause(changes, device):
    schedule = Schedule([("0", 200), ("1", 200), ("0", 100)], tests=2, final_episodes=2)
    whole = Training(lamps, schedule, replace(TINY, **changes), device=device)
    blobs = [checkpoint.encode(whole.state_dict(), {}) for _ in whole]
    assert [test["step"] for test in whole.tests] == [104, 200, 304, 400, 456, 500]
    for blob in blobs[:-1]:
        resumed = Training(lamps, schedule, replace(TINY, **changes), device=device)
        resumed.load_state_dict(checkpoint.decode(blob)[0])
        list(resumed)
        assert resumed.tests == whole.tests
        assert torch.equal(resumed.agent.network.head.weight, whole.agent.network.head.weight)


def test_inferred_tasks_get_their_own_replay_and_gains():
    recipe = replace(TINY, environments=1, kernels=(6,), strides=(6,), period=100)
    schedule = Schedule([("1", 300), ("2", 300), ("1", 100)], 1, 1, 1, inferred=True)
    training = Training(lambda *args: lamps(*args, side=42), schedule, recipe)
    list(training)
    assert training.tests[-1]["labels"] == {"1": 0, "2": 1}
    for task, replay in training.agent.replays.items():
        backgrounds = replay.frames[: replay.added, 0, -1, -1, 0]
        assert (backgrounds == 60 * (task + 1)).mean() > 0.98


def test_evaluation_plays_out_one_episode_in_each_environment():
    environments = lamps("0", 5, True)
    scores = evaluate(Agent((6, 6, 1), 3, TINY).network, environments, [0], epsilon=1.0)
    assert [env.time for env in environments] == [10] * 5
    assert len(set(scores)) > 1


def test_buffers_that_fit_one_by_one_and_not_together_are_refused_at_the_start(monkeypatch):
    free = type("Memory", (), {"available": 100_000})
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    Training(lamps, Schedule([("0", 10)]), TINY)
    with pytest.raises(MemoryError, match="4,000 frames"):
        Training(lamps, Schedule([("0", 10), ("1", 10)]), TINY)


def test_making_an_agent_leaves_torchs_random_state_alone():
    before = torch.get_rng_state()
    Agent((6, 6, 1), 3, TINY, seed=5)
    assert torch.equal(before, torch.get_rng_state())
