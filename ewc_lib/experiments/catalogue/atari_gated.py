"""The agents of `atari-pong` get spare filters, and go on to Breakout and Space Invaders."""

from dataclasses import asdict, replace
from typing import Any

from ewc_lib.experiments import Experiment, Scale, Trial, grid, load
from ewc_lib.experiments.catalogue import _atari
from ewc_lib.experiments.catalogue._agents import unpacked
from ewc_lib.experiments.catalogue._atari import (
    BOOK,
    GATED,
    QUICK,
    THREE_GAMES,
    Settings,
    stored_settings,
)

# What the stored agent and its sequel must agree on.
_FIXED = ("size", "kernels", "strides", "hidden", "history", "centred", "normalised", "duelling")


def widened(settings: Settings, seed: int) -> Any:
    """The state after the stored first visit, in the first window of a new and wider network.

    The gains of the other filters are zero for that game, so its Q-values are as they were.
    """
    from ewc_lib.rl.agent import Agent
    from ewc_lib.rl.twin import in_use

    result = load(str(settings.start))
    old = stored_settings(result, "default")
    network = Agent((settings.size, settings.size, 1), 18, settings, seed).network
    wanted = {name: value for name, value in asdict(settings).items() if name in _FIXED}
    wanted |= {"games": settings.games[:1], "steps": settings.steps[:1]}
    wanted |= {"filters": tuple(window.stop for window in network.windows(0))}
    for name, value in wanted.items():
        if getattr(old, name) != value:
            raise ValueError(f"{settings.start} has {name} {getattr(old, name)}, and not {value}.")
    state = unpacked(result.kept("default", seed, "state"))
    weights, small = network.state_dict(), state["agent"]["weights"]
    shared = network.shared()
    for name, part in zip(shared, in_use(network, list(shared.values())), strict=True):
        part.copy_(small[name].view_as(part))
    for name in weights.keys() - shared.keys():
        weights[name][: len(small[name])] = small[name]
    state["agent"]["weights"] = state["agent"]["records"][0]["weights"] = weights
    return state


def trial(settings: Settings, run: Trial) -> dict[str, Any]:
    """As for `atari-sequence`. With no `start`, the wide network learns the first game too."""
    return _atari.trial(settings, run, settings.start and widened(settings, run.seed))


SEQUENCE = replace(
    GATED, games=THREE_GAMES, steps=(*BOOK.steps, 400_000), start="atari-pong", final_episodes=20
)
STRENGTHS = (0.5, 2, 8)
SHORT = {"games": THREE_GAMES[:2], "steps": (*BOOK.steps, 80_000), "tests": 1}
CROWDED = SHORT | {"overlap": 1.0}  # a control: Breakout in Pong's own window
LONG = {"steps": (*SEQUENCE.steps, 800_000), "anneals": (400_000, 400_000, 800_000)}

EXPERIMENT = Experiment(
    "atari-gated",
    "Three Atari games in a row, each with some filters that the earlier ones did not use",
    trial,
    scales={
        "quick": Scale(replace(QUICK, games=THREE_GAMES[:2], active=0.5)),
        "book": Scale(
            SEQUENCE,
            seeds=(1, 2, 3),
            methods={
                "none": [{"method": "none"}],
                "diagonal": grid(strength=STRENGTHS),
                "weaker": [{"strength": STRENGTHS[0]}],  # the search never sees the third game
                "longer": [LONG | {"strength": STRENGTHS[0]}],  # each game as long as when alone
                "crowded": grid(CROWDED, strength=STRENGTHS),
            },
            search_changes=SHORT,
        ),
    },
    published=lambda method, seed, name: (method, seed, name) == ("diagonal", 1, "visit 3"),
)
