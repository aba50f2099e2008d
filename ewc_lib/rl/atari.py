"""An Atari game as the DQN papers present it to an agent."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewc_lib.rl._extra import ale_py, cv2, gymnasium
from ewc_lib.rl.games import check_game

Frame = NDArray[np.uint8]
REPEAT = 4
NO_OP_MAX = 30


class Atari(gymnasium.Env):
    """One game, with all 18 actions, each held for four frames, and no sticky actions.

    An observation is the brighter of the last two screens at each pixel, in grey, resized
    bilinearly to 84 × 84. Rewards are the game's own points. `info["life_lost"]` marks a step that
    cost a life. An episode opens with up to 30 frames of doing nothing, and depends only on the
    seed of `reset` and on the actions.

    Args:
        game: One of `GAMES`.
        size: 84, or 42 for the same picture averaged over squares of 2 × 2.
        limit: The number of steps after which an episode is cut off. 27,000 is half an hour.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // REPEAT}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, game: str, size: int = 84, limit: int = 27_000) -> None:
        check_game(game)
        if size not in (42, 84):
            raise ValueError(f"size must be 84 or 42, not {size!r}.")
        self.game, self.size, self.limit = game, size, limit
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(18)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(ale_py.roms.get_rom_path(game))  # type: ignore[arg-type]
        self._actions = self.ale.getLegalActionSet()
        # `reset_game` would leave traces of the last episode in some games, and is slower.
        self._start = self.ale.cloneState(include_rng=True)
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frame, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        self.ale.restoreState(self._start)
        self._steps = 0
        # A saved state holds no picture, so it takes two frames to draw both screens.
        self._hold(0, int(self.np_random.integers(2, NO_OP_MAX + 1)))
        return self._observation(), {}

    def step(self, action: int) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        """Returns the observation, the points, game over, time up, and `info`."""
        if not 0 <= action < 18:
            raise ValueError(f"An action is a number from 0 to 17, not {action!r}.")
        lives = self.ale.lives()
        points = self._hold(action, REPEAT)
        self._steps += 1
        over = self.ale.game_over(with_truncation=False)
        info = {"life_lost": self.ale.lives() < lives}
        return self._observation(), points, over, not over and self._steps >= self.limit, info

    def render(self) -> Any:
        """The screen in colour, of shape (210, 160, 3)."""
        return self.ale.getScreenRGB()

    def _hold(self, action: int, frames: int) -> float:
        points = 0.0
        for left in reversed(range(frames)):
            points += self.ale.act(self._actions[action])
            if left < 2:  # games draw some objects only on every other frame
                self.ale.getScreenGrayscale(self._screens[left])
        return points

    def _observation(self) -> Frame:
        frame = cv2.resize(cv2.max(*self._screens), (84, 84), interpolation=cv2.INTER_LINEAR)
        if self.size == 42:
            frame = cv2.resize(frame, (42, 42), interpolation=cv2.INTER_AREA)
        return np.asarray(frame, np.uint8)[..., None]


@lru_cache(maxsize=256)  # an emulator takes a tenth of a second to make, and `reset` wipes it
def emulator(game: str, size: int, limit: int | None, _place: int) -> Atari:
    """The same `Atari` whenever the arguments are the same, as `Spread` needs."""
    return Atari(game, size, limit) if limit else Atari(game, size)
