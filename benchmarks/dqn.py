"""Training steps a second on Pong, beside Stable-Baselines3's DQN, and what the paper would cost.

Run it in the peers' environment. Both sides get as many cores as PyTorch has threads.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import ale_py
import gymnasium
import torch
from harness import Work, median_seconds, print_setting, print_table
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack
from torch import nn

from ewc_lib.experiments.catalogue._atari import BOOK, PAPER, Settings
from ewc_lib.experiments.catalogue.task_recognition import play
from ewc_lib.experiments.local import keep_freed_memory
from ewc_lib.rl.atari import emulator
from ewc_lib.rl.emulators import Spread
from ewc_lib.rl.games import GAMES
from ewc_lib.rl.network import QNetwork
from ewc_lib.rl.recognition import Recogniser
from ewc_lib.rl.training import Schedule, Training
from ewc_lib.rl.twin import has_bfloat16

ROUNDS = 3
CORES = torch.get_num_threads()
# Stable-Baselines3 has no SOAP, priorities or duelling head, and always cuts the gradient's length.
MATCHED = replace(BOOK, optimiser="adam", priority=0.0, duelling=False, max_norm=50.0)
CASES = {  # the settings, the steps in a round, and whether the peer can run them
    "the paper's": (PAPER, 64, True),
    "the paper's, in bfloat16": (replace(PAPER, bfloat16=True), 64, True),
    "the book's network, with Adam": (MATCHED, 1280, True),
    "the same in bfloat16": (replace(MATCHED, bfloat16=True), 1280, True),
    "the book's": (BOOK, 3200, False),
}
PEERS = ("example", "tuned", "parallel")
TEN_GAMES = 125_000_000  # the steps in one run of Fig. 4B
RUNS = 10 * 4 * 3  # its sets of games, seeds and methods


class TimedRecogniser(Recogniser):
    """Counts the time that it takes."""

    seconds = 0.0

    def observe(self, frame):
        start = time.perf_counter()
        label = super().observe(frame)
        self.seconds += time.perf_counter() - start
        return label


class Layers(BaseFeaturesExtractor):
    """Our network up to its head, as a user of Stable-Baselines3 would write it."""

    def __init__(self, space: gymnasium.Space, s: Settings) -> None:
        super().__init__(space, s.hidden)
        self.layers = nn.Sequential()
        for shape in zip((s.history, *s.filters), s.filters, s.kernels, s.strides, strict=False):
            self.layers.extend([nn.Conv2d(*shape), nn.ReLU(inplace=True)])
        inputs = self.layers(torch.zeros(space.shape)).numel()
        self.layers.extend([nn.Flatten(), nn.Linear(inputs, s.hidden)])
        self.layers.extend([nn.LayerNorm(s.hidden)] * s.normalised + [nn.ReLU(inplace=True)])

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.layers(states)


@cache
def ten_games() -> Sequence:
    """Enough frames of Pong and nine other games to give each a context."""
    return [frame for game in ("pong", *list(GAMES)[:9]) for frame in play(game, 120, seed=0)]


def pong(size: int, count: int, test: bool) -> Spread:
    """A round ends with a test, which is cut off after one step."""
    return Spread(partial(emulator, "pong", size, 1 if test else None), count, CORES)


def ours(s: Settings, steps: int) -> tuple[Work, TimedRecogniser]:
    """A round of training, with a recogniser that knows ten games."""
    parts = ROUNDS + 2  # one to warm up, and one so that the visit does not end
    schedule = Schedule([("pong", parts * steps)], parts, 1, 1, inferred=True)
    training = Training(lambda _, count, test: pong(s.size, count, test), schedule, s)
    recogniser = training.recogniser = TimedRecogniser()
    for frame in ten_games():
        recogniser.observe(frame)
    rounds = iter(training)

    def work() -> None:
        recogniser.seconds = 0.0
        next(rounds)
        if training.agent.task != 0 or recogniser.contexts != 10:
            raise SystemExit("The recogniser did not find Pong among ten games.")

    return work, recogniser


def theirs(s: Settings, steps: int, kind: str) -> Work:
    """A round of training, in the environment of its Atari example or in a faster one."""
    game, options = "PongNoFrameskip-v4", {"full_action_space": True}
    processes = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    if kind != "example":
        env = make_vec_env(
            game,
            s.environments,
            seed=0,
            env_kwargs=options | {"obs_type": "grayscale"},
            wrapper_class=gymnasium.wrappers.AtariPreprocessing,
            wrapper_kwargs={"screen_size": s.size, "grayscale_newaxis": True},
            **(processes if kind == "parallel" else {}),
        )
    else:
        size = {"screen_size": s.size}
        env = make_atari_env(game, s.environments, 0, env_kwargs=options, wrapper_kwargs=size)
    optimiser, arguments = {
        "rmsprop": (torch.optim.RMSprop, {"alpha": 0.95, "eps": s.rate / s.max_rate / s.batch}),
        "adam": (torch.optim.Adam, {"fused": True}),
    }[s.optimiser]
    model = DQN(
        "CnnPolicy",
        VecFrameStack(env, s.history),
        s.rate,
        buffer_size=s.memory,
        learning_starts=s.min_history,
        batch_size=s.batch,
        train_freq=s.period // s.environments,
        n_steps=s.lookahead,
        target_update_interval=s.target_period,
        exploration_initial_eps=s.final_epsilon,
        exploration_final_eps=s.final_epsilon,
        policy_kwargs={
            "features_extractor_class": Layers,
            "features_extractor_kwargs": {"s": s},
            "net_arch": [],
            "optimizer_class": optimiser,
            "optimizer_kwargs": arguments,
        },
        seed=0,
        device="cpu",
    )
    shared = QNetwork((s.size, s.size, 1), 18, s).shared().values()
    if [p.shape for p in shared] != [p.shape for p in model.q_net.parameters() if p.ndim > 1]:
        raise SystemExit("The two networks differ.")
    return lambda: model.learn(steps, reset_num_timesteps=False)


def measure(settings: Settings, steps: int, peer: bool) -> tuple[dict[str, float], float]:
    """Each side's steps a second, and the share of our time that goes on recognition."""
    start = 2 * settings.environments * settings.history
    s = replace(settings, memory=10_000, min_history=start, exploration=1)
    work, recogniser = ours(s, steps)
    contenders = {"ours": work}
    kinds = PEERS if min(CORES, s.environments) > 1 else PEERS[:2]
    contenders |= {kind: theirs(s, steps, kind) for kind in kinds if peer}
    seconds = median_seconds(contenders, ROUNDS)
    return {name: steps / x for name, x in seconds.items()}, recogniser.seconds / seconds["ours"]


def main() -> None:
    gymnasium.register_envs(ale_py)
    keep_freed_memory()  # as in the runner's workers; here it serves both sides
    print_setting("stable-baselines3", "gymnasium", "ale-py")
    narrow = has_bfloat16(torch.device("cpu"))  # without it, those rows would repeat the others
    results = {k: measure(*case) for k, case in CASES.items() if narrow or not case[0].bfloat16}
    rows = []
    for name, (rates, share) in results.items():
        rate, *peers = rates.values()
        cells = [f"{rates[side]:,.0f}" if side in rates else "–" for side in ("ours", *PEERS)]
        rows.append([name, *cells, f"{rate / max(peers):.2f}x" if peers else "–", f"{share:.2%}"])
    header = ["settings", "ours", *(f"SB3 {kind}" for kind in PEERS), "over the best"]
    print_table([*header, "recognition"], rows)

    a_day = 86_400 * results["the paper's"][0]["ours"]
    costs = {
        "one game alone": PAPER.steps[0],
        "one run of ten games": TEN_GAMES,
        f"the {RUNS} runs of Fig. 4B": RUNS * TEN_GAMES,
    }
    print_table(
        ["at the paper scale", "steps", "days"],
        [[name, f"{steps:,}", f"{steps / a_day:,.1f}"] for name, steps in costs.items()],
    )


if __name__ == "__main__":
    main()
