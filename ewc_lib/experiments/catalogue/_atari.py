"""The settings and the trial that the Atari experiments share."""

import random
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ewc_lib.experiments import Result, Trial, at_least, load
from ewc_lib.experiments.catalogue._agents import packed, train, unpacked
from ewc_lib.experiments.storage import plain
from ewc_lib.rl.games import check_game, normalised
from ewc_lib.rl.recipe import Recipe

if TYPE_CHECKING:
    from ewc_lib.rl.network import QNetwork
    from ewc_lib.rl.training import Training


@dataclass(frozen=True)
class Settings(Recipe):
    """A `Recipe`, and what the agent plays.

    Attributes:
        steps: The length of a visit to each game. The last number also serves any further games.
        rounds: How often each game is visited. With more than one, each round is in a random order.
        size: The side of a frame, 84 or 42.
        test_limit: The steps after which a test episode is cut off. 4,500 are five minutes.
        start: An experiment of the book's. If it holds this very first visit, for this seed, we go
            on from there, which changes nothing but the time taken.
    """

    games: tuple[str, ...] = ("pong",)
    steps: tuple[int, ...] = (12_500_000,)
    rounds: int = 1
    inferred: bool = False
    size: int = 84
    tests: int = 50
    episodes: int = 10
    final_episodes: int = 10
    test_limit: int = 4_500
    start: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "rounds")
        for game in self.games:
            check_game(game)
        if len(set(self.games)) < len(self.games):
            raise ValueError("Name each game once, and set rounds for revisits.")
        if self.size not in (42, 84):
            raise ValueError(f"size must be 84 or 42, not {self.size}.")

    def visits(self, seed: int) -> list[tuple[str, int]]:
        """The schedule. No game follows itself, unless it is the only one."""
        steps = self.steps + self.steps[-1:] * len(self.games)
        order, generator = list(zip(self.games, steps, strict=False)), random.Random(seed)
        visits: list[tuple[str, int]] = []
        for _ in range(self.rounds):
            if self.rounds > 1:
                generator.shuffle(order)
            visits += order[::-1] if order[:1] == visits[-1:] else order
        return visits


PAPER = Settings()
BOOK = Settings(
    size=42,
    filters=(16, 32),
    kernels=(6, 4),
    strides=(4, 2),
    hidden=128,
    centred=True,
    normalised=True,
    duelling=True,
    environments=32,
    memory=100_000,
    min_history=2_000,
    exploration=20_000,
    life_ends=True,
    lookahead=6,
    priority=0.7,
    batch=128,
    period=32,
    target_period=1_000,
    optimiser="soap",
    rate=1.5e-3,
    max_norm=None,
    anneal=360_000,
    protect_after=0,
    steps=(360_000,),
    tests=4,
    episodes=2,
)
# Twice the filters, of which a game uses half, three aids to learning, and room for longer runs.
GATED = replace(
    BOOK,
    filters=(32, 64),
    active=0.5,
    shift=1,
    own_rate=5.0,
    bfloat16=True,
    memory=200_000,
    anneal=400_000,
)
QUICK = replace(
    BOOK,
    filters=(4, 4),
    hidden=8,
    environments=2,
    memory=200,
    min_history=16,
    batch=8,
    period=8,
    fisher_states=8,
    steps=(32,),
    tests=1,
    final_episodes=1,
    test_limit=4,
)


def halved(settings: Settings) -> Settings:
    """The same agent with half as many filters and hidden units."""
    filters = tuple(count // 2 for count in settings.filters)
    return replace(settings, filters=filters, hidden=settings.hidden // 2)


THREE_GAMES = ("pong", "breakout", "space_invaders")

# The settings that have no effect until a second game has begun.
_LATER = (
    "overlap", "method", "strength", "full_strength", "damping", "likelihood", "protect_after",
    "start",
)  # fmt: skip


def new_training(settings: Settings, run: Trial) -> "Training":
    """An untrained agent, with its games and its schedule."""
    from ewc_lib.rl.atari import emulator
    from ewc_lib.rl.emulators import Spread
    from ewc_lib.rl.training import Schedule, Training

    def make(game: str, count: int, test: bool) -> Spread:
        limit = settings.test_limit if test else None
        return Spread(partial(emulator, game, settings.size, limit), count, run.threads)

    counts = settings.tests, settings.episodes, settings.final_episodes
    schedule = Schedule(settings.visits(run.seed), *counts, settings.inferred)
    return Training(make, schedule, settings, run.seed, run.device)


def trial(settings: Settings, run: Trial, first: Any = None) -> dict[str, Any]:
    """Train one agent on its schedule, from the state after its `first` visit if that is given.

    Returns its `tests`, as `Training` has them, and the `final` mean score in each game. Keeps the
    weights after each visit, as "visit 1" and so on, and after a lone visit all of its "state".
    """
    training = new_training(settings, run)

    def keep(test: dict[str, Any]) -> None:
        if test["ends"]:
            run.keep(f"visit {training.visit}", training.agent.network.state_dict())

    if first := first or _stored_first_visit(settings, run):
        training.load_state_dict(first)
        keep(training.tests[-1])
    train(training, run, keep)
    if len(training.schedule.visits) == 1:
        run.keep("state", packed(training.state_dict()))
    scores = training.tests[-1]["scores"]
    final = [sum(scores[game]) / len(scores[game]) for game in settings.games]
    values = {"tests": training.tests, "final": final, "contexts": len(training.agent.steps)}
    total = sum(min(1, normalised(*pair)) for pair in zip(settings.games, final, strict=True))
    return values | {"validation" if run.searching else "total": total}


def stored_network(result: Result, method: str, seed: int, visit: int, game: str) -> "QNetwork":
    """A stored agent as it was after a visit, counted from 1, and set to play `game`."""
    from ewc_lib.rl.network import QNetwork

    weights, settings = result.kept(method, seed, f"visit {visit}"), stored_settings(result, method)
    (tests,) = (t.values["tests"] for t in result.trials(method) if t.seed == seed)
    labels = [test["labels"] for test in tests if test["ends"]][visit - 1]
    if game not in labels:
        raise ValueError(f"By visit {visit} the agent had met {', '.join(labels)}, and not {game}.")
    network = QNetwork((settings.size, settings.size, 1), 18, settings)
    network.select(sum(name.endswith(".background") for name in weights) - 1)
    network.load_state_dict(weights)
    network.select(labels[game])
    return network


def stored_settings(result: Result, method: str) -> Settings:
    """The settings of a stored method, as an object."""
    stored = result.settings(method).items()
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored}
    return Settings(**fields)


def _stored_first_visit(settings: Settings, run: Trial) -> Any:
    if settings.start is None or settings.rounds > 1 or settings.inferred or settings.shared:
        return None
    result = load(settings.start)
    wanted = plain(asdict(replace(settings, games=settings.games[:1], steps=settings.steps[:1])))
    # A search reads only the last test, and tests do not disturb training.
    matter = wanted.keys() - _LATER - ({"tests", "final_episodes"} if run.searching else set())
    for method in result.methods:
        stored = plain(asdict(stored_settings(result, method)))
        if run.seed in result.seeds and all(stored[k] == wanted[k] for k in matter):
            return unpacked(result.kept(method, run.seed, "state"))
    return None
