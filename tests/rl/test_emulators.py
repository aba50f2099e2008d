import multiprocessing
from functools import partial

import numpy as np
import pytest

from ewc_lib.rl.atari import Atari, emulator
from ewc_lib.rl.emulators import Move, Spread, stop_helpers, take
from ewc_lib.rl.players import Players
from ewc_lib.rl.recipe import Recipe

LIMIT = 60


@pytest.fixture
def spread():
    before = set(multiprocessing.active_children())
    yield Spread(partial(emulator, "breakout", 42, LIMIT), 4, processes=3)
    stop_helpers()
    assert set(multiprocessing.active_children()) <= before


def test_several_processes_play_the_games_that_one_does(spread):
    plain = [Atari("breakout", 42, LIMIT) for _ in spread]
    one, several = (Players(games, Recipe(life_ends=True), [0]) for games in (plain, spread))
    assert len(multiprocessing.active_children()) >= 2
    ended = []
    for actions in np.random.default_rng(0).integers(18, size=(2 * LIMIT + 9, 4)):
        np.testing.assert_equal(tuple(one.step(actions)), tuple(several.step(actions)))
        assert one.scores == several.scores
        ended += one.scores
    assert len(ended) == 8
    assert len({frame.tobytes() for frame in one.arrival.frames}) > 1  # so the order matters

    stop_helpers()
    resumed = Players(spread, Recipe(life_ends=True), [1])
    resumed.load_state_dict(one.state_dict())
    np.testing.assert_equal(tuple(one.step(actions)), tuple(resumed.step(actions)))


@pytest.mark.parametrize("place", [0, 1])
def test_an_error_in_any_process_is_raised_and_leaves_no_stale_reply(spread, place):
    with pytest.raises(ValueError, match="from 0 to 17"):
        take(spread, [Move(place, 99), Move(2, 0, seed=0)])
    _, step = take(spread, [Move(2, 0, seed=5), Move(2, 1)])
    reference = Atari("breakout", 42)
    reference.reset(seed=5)
    np.testing.assert_equal(step, reference.step(1))


def test_a_process_that_dies_is_reported(spread):
    others = set(multiprocessing.active_children())
    take(spread, [Move(1, 0, seed=0)])
    for process in set(multiprocessing.active_children()) - others:
        process.kill()
        process.join()
    with pytest.raises(RuntimeError, match="has died"):
        take(spread, [Move(1, 0)])
