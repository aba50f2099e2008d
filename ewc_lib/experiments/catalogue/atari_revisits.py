"""Figs. 4A, 4B and S3 of Kirkpatrick et al.: games in random order, each of which comes back."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ewc_lib.experiments import Experiment, Scale
from ewc_lib.experiments.catalogue._atari import BOOK, PAPER, QUICK, trial
from ewc_lib.rl.games import GAMES


def methods(games: Sequence[str], ewc: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """No penalty, EWC with true labels and with inferred ones, and each game alone."""
    return {
        "none": [{"method": "none"}],
        "labelled": [{**ewc}],
        "inferred": [{**ewc, "inferred": True}],
        **{game: [{"method": "none", "games": (game,)}] for game in games},
    }


FOUR = ("breakout", "krull", "kung_fu_master", "road_runner")
TEN = tuple(sorted(random.Random(0).sample(sorted(GAMES), 10)))
EWC = {"method": "diagonal", "strength": 2}  # the strength that `atari-sequence` chose

# A visit is short, so fewer environments share it, and each gets further into its episode.
SHORT = replace(
    BOOK,
    games=FOUR,
    rounds=2,
    steps=(12_000,),
    environments=8,
    memory=24_000,
    min_history=1_000,
    exploration=6_000,
    tests=1,
    final_episodes=4,
)

EXPERIMENT = Experiment(
    "atari-revisits",
    "Atari games in random order with revisits, with and without labels (Figs. 4A, 4B, S3)",
    trial,
    scales={
        "quick": Scale(replace(QUICK, games=FOUR[:2], rounds=2), methods=methods(FOUR[:2], {})),
        "book": Scale(SHORT, (1, 2, 3), methods(FOUR, EWC)),
        "paper": Scale(
            replace(PAPER, games=TEN, rounds=5, steps=(2_500_000,), tests=1),
            seeds=(1, 2, 3, 4),
            methods=methods(TEN, {"method": "diagonal"}),
        ),
    },
    published=lambda method, seed, name: False,
)
