"""The games of `atari-revisits`, for longer, and each with a window of filters of its own."""

from dataclasses import replace

from ewc_lib.experiments import Experiment, Scale, grid
from ewc_lib.experiments.catalogue._atari import GATED, QUICK, trial
from ewc_lib.experiments.catalogue.atari_revisits import FOUR, methods

LONG = replace(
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
# The search is made with true labels, and the inferred ones get the strength that it chose.
METHODS = methods(FOUR, {"strength": 2}) | {"labelled": grid(strength=(0.1, 0.5, 2))}

EXPERIMENT = Experiment(
    "atari-gated-revisits",
    "Atari games in random order with revisits, each with some filters of its own",
    trial,
    scales={
        "quick": Scale(replace(QUICK, games=FOUR[:2], rounds=2, active=0.5, inferred=True)),
        "book": Scale(
            LONG,
            seeds=(1, 2, 3),
            methods=METHODS,
            search_changes={"rounds": 2, "steps": (20_000,), "anneal": 40_000},
        ),
    },
    published=lambda method, seed, name: False,
)
