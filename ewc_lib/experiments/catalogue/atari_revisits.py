"""Figs. 4A, 4B and S3 of Kirkpatrick et al.: games in random order, each of which comes back."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ewc_lib.experiments import Experiment, Scale, grid
from ewc_lib.experiments.catalogue._atari import GATED, PAPER, QUICK, trial
from ewc_lib.rl.games import GAMES

Methods = dict[str, list[dict[str, Any]]]

FOUR = ("breakout", "krull", "kung_fu_master", "road_runner")
TEN = tuple(sorted(random.Random(0).sample(sorted(GAMES), 10)))
STRENGTHS = (0.1, 0.5, 2)


def methods(games: Sequence[str]) -> Methods:
    """No penalty, EWC with true labels and with inferred ones, and each game alone."""
    agents: Methods = {"none": [{"method": "none"}], "labelled": [{}]}
    alone: Methods = {game: [{"method": "none", "games": (game,)}] for game in games}
    return agents | {"inferred": [{"inferred": True}]} | alone


def tuned(prefix: str, overlap: float, chosen: float) -> Methods:
    """Those three agents. λ is searched with true labels, and inferred ones get the `chosen`."""
    return {
        f"{prefix}none": [{"overlap": overlap, "method": "none"}],
        f"{prefix}labelled": grid({"overlap": overlap}, strength=STRENGTHS),
        f"{prefix}inferred": [{"overlap": overlap, "strength": chosen, "inferred": True}],
    }


# There is room for four windows of filters. With an overlap of 1 all games use the first, which
# makes it a plain network of the usual size, with no gates, as the paper's has none.
BOOK = replace(
    GATED,
    filters=(40, 80),
    active=0.4,
    games=FOUR,
    rounds=3,
    steps=(28_000,),
    environments=16,  # a visit is short, and with fewer of them each gets further into its episode
    memory=108_000,
    exploration=10_000,
    anneal=84_000,
    tests=1,
    final_episodes=4,
)
METHODS = methods(FOUR) | tuned("", 1.0, chosen=0.5) | tuned("gated-", 0.5, chosen=2)
# A control: our learning rate falls, which might protect old games, and the paper's does not.
METHODS["steady"] = [METHODS["none"][0] | {"anneal": None}]

EXPERIMENT = Experiment(
    "atari-revisits",
    "Atari games in random order with revisits, with and without labels (Figs. 4A, 4B, S3)",
    trial,
    scales={
        "quick": Scale(replace(QUICK, games=FOUR[:2], rounds=2), methods=methods(FOUR[:2])),
        "book": Scale(
            BOOK,
            seeds=(1, 2, 3),
            methods=METHODS,
            search_changes={"rounds": 2, "steps": (20_000,), "anneal": 40_000},
        ),
        "paper": Scale(
            replace(PAPER, games=TEN, rounds=5, steps=(2_500_000,), tests=1),
            seeds=(1, 2, 3, 4),
            methods=methods(TEN),
        ),
    },
    published=lambda method, seed, name: False,
)
