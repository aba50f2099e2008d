"""Figs. 4A, 4B and S3 of Kirkpatrick et al.: games in random order, each of which comes back."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ewc_lib.experiments import Experiment, Scale, grid
from ewc_lib.experiments.catalogue._atari import GATED, PAPER, QUICK, trial
from ewc_lib.rl.games import GAMES


def methods(
    games: Sequence[str], strengths: Sequence[float] = (PAPER.strength,), chosen: int = 0
) -> dict[str, list[dict[str, Any]]]:
    """No penalty, EWC with true labels and with inferred ones, and each game alone.

    The strengths are searched with true labels. `chosen` is the place of the one that won.
    """
    return {
        "none": [{"method": "none"}],
        "labelled": grid(strength=strengths),
        "inferred": [{"strength": strengths[chosen], "inferred": True}],
        **{game: [{"method": "none", "games": (game,)}] for game in games},
    }


FOUR = ("breakout", "krull", "kung_fu_master", "road_runner")
TEN = tuple(sorted(random.Random(0).sample(sorted(GAMES), 10)))
STRENGTHS = (0.1, 0.5, 2)

# A visit is short, so fewer environments share it, and each gets further into its episode.
SHORT = replace(
    GATED,
    filters=(40, 80),  # four windows of the usual size
    active=0.4,
    games=FOUR,
    rounds=3,
    steps=(28_000,),
    environments=16,
    memory=108_000,
    exploration=10_000,
    anneal=84_000,
    tests=1,
    final_episodes=4,
)

EXPERIMENT = Experiment(
    "atari-revisits",
    "Atari games in random order with revisits, with and without labels (Figs. 4A, 4B, S3)",
    trial,
    scales={
        "quick": Scale(replace(QUICK, games=FOUR[:2], rounds=2), methods=methods(FOUR[:2])),
        "book": Scale(
            SHORT,
            seeds=(1, 2, 3),
            methods=methods(FOUR, STRENGTHS, chosen=2),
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
