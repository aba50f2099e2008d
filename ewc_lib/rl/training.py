"""One agent's life: a schedule of visits to games, with tests along the way."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import torch

from ewc_lib.rl.agent import Agent
from ewc_lib.rl.evaluation import evaluate, play
from ewc_lib.rl.players import Players
from ewc_lib.rl.recipe import Recipe
from ewc_lib.rl.recognition import Recogniser
from ewc_lib.rl.replay import check_memory
from ewc_lib.rl.twin import Twin

Environments = Callable[[str, int, bool], Sequence[Any]]  # (game, how many, for a test?)
_TRAINING, _TEST = 0, 1  # to keep their seeds apart
_GLANCE = 100  # the steps in which a game is recognised for a test


@dataclass(frozen=True)
class Schedule:
    """Which games come when, and how the agent is tested.

    Attributes:
        visits: Each visit's game and number of steps.
        tests: How many times in each visit all the games that have been met are tested.
        episodes: How many episodes of each game make such a test.
        final_episodes: How many make the test that ends each visit.
        inferred: Whether the agent must recognise the game from its pixels.
        test_every: If given, it replaces `tests`: the most steps from one test to the next.
    """

    visits: Sequence[tuple[str, int]]
    tests: int = 4
    episodes: int = 2
    final_episodes: int = 10
    inferred: bool = False
    test_every: int | None = None

    def __post_init__(self) -> None:
        counts = [self.tests, self.episodes, self.final_episodes, len(self.visits)]
        counts += [] if self.test_every is None else [self.test_every]
        if min(counts + [steps for _, steps in self.visits]) < 1:
            raise ValueError("A schedule needs at least one visit, step and episode of each kind.")

    @property
    def games(self) -> list[str]:
        """The games in order of first visit. A game's place here is its true label."""
        return list(dict.fromkeys(game for game, _ in self.visits))


class Training:
    """Iterate over it to train. It pauses after each test, where `state_dict` may be saved.

    Attributes:
        visit: The number of finished visits.
        tests: For each test: the `step`, the `game` then in training, whether it `ends` a visit,
            the step and score of each episode of `training` since the last test, and each game's
            `scores` and the task that it was taken for (`labels`).
    """

    def __init__(
        self,
        environments: Environments,
        schedule: Schedule,
        recipe: Recipe,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.environments, self.schedule, self.seed = environments, schedule, seed
        (first,) = environments(schedule.games[0], 1, True)
        shape = first.observation_space.shape
        check_memory(shape, recipe.memory * (1 if recipe.shared else len(schedule.games)))
        self.agent = Agent(shape, int(first.action_space.n), recipe, seed, device)
        self.recogniser = Recogniser() if schedule.inferred else None
        self.players: Players | None = None
        self.visit = self.elapsed = 0
        self.tests: list[dict[str, Any]] = []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while self.visit < len(self.schedule.visits):
            game, steps = self.schedule.visits[self.visit]
            if self.players is None:
                self.players = self._players()
                self._observe(game, self.players)
            players, every, finished = self.players, self.schedule.test_every, []
            parts = ceil(steps / every) if every else self.schedule.tests
            until = min(steps, steps * (self.elapsed * parts // steps + 1) / parts)
            while self.elapsed < until:
                # Until a first game is recognised there is no task, and nothing to go by.
                idle = np.zeros(len(players.over), np.int64)
                players.step(idle if self.agent.task is None else self.agent.act(players.states()))
                self._observe(game, players)
                finished += [(self._steps(), score) for score in players.scores]
            self._test(game, finished, ends=self.elapsed >= steps)
            if self.elapsed >= steps:
                self._end_visit(game)
            yield self.tests[-1]

    def progress(self) -> float:
        """The fraction of all the steps that has been taken."""
        return self._steps() / sum(steps for _, steps in self.schedule.visits)

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on exactly."""
        return {
            "visit": self.visit,
            "elapsed": self.elapsed,
            "tests": self.tests,
            "agent": self.agent.state_dict(),
            "players": self.players and self.players.state_dict(),
            "recogniser": self.recogniser and self.recogniser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Return to a `state_dict()`."""
        self.visit, self.elapsed, self.tests = state["visit"], state["elapsed"], [*state["tests"]]
        self.agent.load_state_dict(state["agent"])
        self.players = None
        if state["players"]:
            self.players = self._players()
            self.players.load_state_dict(state["players"])
        if self.recogniser:
            self.recogniser.load_state_dict(state["recogniser"])

    def _players(self) -> Players:
        recipe, (game, _) = self.agent.recipe, self.schedule.visits[self.visit]
        environments = self.environments(game, recipe.environments, False)
        return Players(environments, recipe, (self.seed, _TRAINING, self.visit))

    def _observe(self, game: str, players: Players) -> None:
        self.elapsed += len(players.over)
        if self.recogniser:
            task = self.recogniser.observe(players.arrival.frames[0])
            if self.recogniser.probabilities.argmax() != task or not self.recogniser.contexts:
                self.agent.follows = False  # probably a new game: keep it out of the old replay
                return
        else:
            task = self.schedule.games.index(game)
        self.agent.switch(task)
        self.agent.observe(players.arrival)

    def _end_visit(self, game: str) -> None:
        self.visit, self.elapsed, self.players = self.visit + 1, 0, None
        if not self.recogniser:
            self.agent.switch(None)
            returns = any(later == game for later, _ in self.schedule.visits[self.visit :])
            if not returns and not self.agent.recipe.shared:
                del self.agent.replays[self.schedule.games.index(game)]

    def _steps(self) -> int:
        lengths = [steps for _, steps in self.schedule.visits]
        return sum(lengths[: self.visit]) + min([self.elapsed, *lengths[self.visit :][:1]])

    def _test(self, playing: str, training: list[tuple[int, float]], ends: bool) -> None:
        schedule, network = self.schedule, deepcopy(self.agent.network)
        seed, scores, labels = (self.seed, _TEST, len(self.tests)), {}, {}
        for game in dict.fromkeys(game for game, _ in schedule.visits[: self.visit + 1]):
            count = schedule.final_episodes if ends else schedule.episodes
            environments = self.environments(game, count, True)
            labels[game] = schedule.games.index(game)
            if recogniser := deepcopy(self.recogniser):
                glance = play(network, environments[:1], seed, epsilon=1.0)
                for _, seen in zip(range(_GLANCE), glance, strict=False):
                    labels[game] = recogniser.observe(seen.arrival.frames[0])
            network.select(0 if network.recipe.shared else labels[game])
            player = Twin(network, torch.float32) if network.recipe.active < 1 else network
            scores[game] = evaluate(player, environments, seed)
        about = {"step": self._steps(), "game": playing, "ends": ends, "training": training}
        self.tests.append(about | {"scores": scores, "labels": labels})
