"""Several copies of an environment, stepped together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewc_lib.rl.emulators import Move, take
from ewc_lib.rl.recipe import Recipe
from ewc_lib.rl.replay import Arrival, stacked


class Players:
    """Gymnasium environments with uint8 pictures, each reset on the step after its episode ends.

    An episode must depend only on its seed and its actions, because `state_dict` keeps just those.

    Attributes:
        arrival: The latest step, with rewards clipped to ±1.
        scores: The unclipped score of each episode that the latest step ended.
    """

    def __init__(self, environments: Sequence[Any], recipe: Recipe, seed: Sequence[int]) -> None:
        self.environments, self.recipe = environments, recipe
        self.rng = np.random.default_rng(seed)
        count, shape = len(environments), environments[0].observation_space.shape
        self.frames = np.zeros((recipe.history, count, *shape), np.uint8)
        self.over, self.points = np.ones(count, np.bool_), np.zeros(count)
        self.logs: list[list[int]] = [[] for _ in environments]  # each episode's seed and actions
        self.step(np.zeros(count, np.int64))

    def states(self) -> NDArray[np.uint8]:
        """What each player sees: its last few frames."""
        return stacked(self.frames)

    def step(self, actions: NDArray[np.int64], restart: bool = True) -> Arrival:
        """Take one action in each environment. Without `restart`, those that have ended wait."""
        first = self.over & restart
        going = ~self.over
        self.frames[:-1] = self.frames[1:]
        rewards, terminal = self._take(
            [
                Move(i, action, int(self.rng.integers(2**31)) if first[i] else None)
                for i, action in enumerate(actions.tolist())
                if first[i] or going[i]
            ]
        )
        self.scores: list[float] = self.points[going & self.over].tolist()
        self.arrival = Arrival(self.frames[-1], first, actions, rewards.clip(-1, 1), terminal)
        return self.arrival

    def state_dict(self) -> dict[str, Any]:
        """Enough to play the present episodes again, up to where they are."""
        return {
            "rng": self.rng.bit_generator.state,
            "logs": [np.array(log) for log in self.logs],
            "frames": self.frames.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Return to a `state_dict()`."""
        self.rng.bit_generator.state = state["rng"]
        for i, (seed, *actions) in enumerate(log.tolist() for log in state["logs"]):
            self._take([Move(i, 0, seed)])
            for action in actions:
                self._take([Move(i, action)])
        if not np.array_equal(self.frames[-1], state["frames"][-1]):
            raise ValueError("The same seeds and actions gave other frames: the game has changed.")
        self.frames[:] = state["frames"]

    def _take(self, moves: Sequence[Move]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Each environment's reward, and whether it has nothing more to earn."""
        rewards, terminal = np.zeros(len(self.over), np.float32), np.zeros_like(self.over)
        for (i, action, seed), result in zip(moves, take(self.environments, moves), strict=True):
            if seed is not None:
                self.frames[:, i] = result[0]
                self.over[i], self.points[i], self.logs[i] = False, 0.0, [seed]
                continue
            self.frames[-1, i], reward, terminated, truncated, info = result
            self.logs[i].append(action)
            self.points[i] += reward
            self.over[i], rewards[i] = terminated or truncated, reward
            terminal[i] = terminated or (self.recipe.life_ends and info.get("life_lost", False))
        return rewards, terminal
