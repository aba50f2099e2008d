from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from ewc_lib.experiments import Scale, find, load
from ewc_lib.experiments.catalogue import _agents, _atari, atari_gated
from ewc_lib.experiments.folder import TrialFolder
from ewc_lib.experiments.trial import Job
from ewc_lib.rl.atari import Atari
from ewc_lib.rl.evaluation import evaluate
from ewc_lib.rl.network import QNetwork

TWO_GAMES = replace(_atari.QUICK, games=("pong", "breakout"), method="kronecker")


def run_two_games(run_here, out, **changes):
    scales = {"quick": Scale(replace(TWO_GAMES, **changes))}
    result = run_here(replace(find("atari-pong"), scales=scales), out=out)
    return result.trials()[0].values, result.kept("default", 1, "visit 2")


def assert_same(first, second):
    assert first[0] == second[0]
    torch.testing.assert_close(first[1], second[1], rtol=0, atol=0)


def test_starting_from_a_stored_first_game_changes_nothing(run_here, monkeypatch, tmp_path):
    pong, read = run_here(find("atari-pong"), out=tmp_path / "pong"), []
    monkeypatch.setattr(_atari, "load", lambda name: pong)
    monkeypatch.setattr(_atari, "unpacked", lambda x: read.append(x) or _agents.unpacked(x))
    shared = run_two_games(run_here, tmp_path / "shared", start="atari-pong")
    assert len(read) == 1
    assert_same(shared, run_two_games(run_here, tmp_path / "whole"))
    run_two_games(run_here, tmp_path / "other", start="atari-pong", rate=0.5)
    assert len(read) == 1


def test_a_trial_resumes_in_the_middle_of_a_real_game(run_here, monkeypatch, tmp_path):
    saved = []
    monkeypatch.setattr(_agents, "_SAVE_EVERY", 0)
    monkeypatch.setattr(TrialFolder, "save_checkpoint", lambda _, job, blob: saved.append(blob))
    whole = run_two_games(run_here, tmp_path / "whole", tests=2, steps=(64,))
    assert len(saved) == 3
    monkeypatch.setattr(TrialFolder, "checkpoint", lambda _, job: saved[2])
    assert_same(whole, run_two_games(run_here, tmp_path / "resumed", tests=2, steps=(64,)))


@pytest.mark.parametrize("seed", range(20))
def test_each_round_visits_every_game_and_none_follows_itself(seed):
    games = ("pong", "krull", "boxing")
    visits = replace(_atari.QUICK, games=games, steps=(5, 7), rounds=4).visits(seed)
    assert all(a != b for a, b in pairwise(visits))
    for start in range(0, 12, 3):
        assert sorted(visits[start : start + 3]) == [("boxing", 7), ("krull", 7), ("pong", 5)]


def test_the_paper_scale_is_table_s2():
    table = {
        "discount": 0.99, "size": 84, "optimiser": "rmsprop", "rate": 0.00025, "max_rate": 0.0025,
        "max_norm": 50, "history": 4, "batch": 32, "period": 4, "target_period": 7500,
        "min_history": 50_000, "exploration": 1_000_000, "final_epsilon": 0.01,
        "fisher_states": 100 * 32, "strength": 400, "protect_after": 5_000_000,
    }  # fmt: skip
    settings = find("atari-revisits").scales["paper"].settings
    assert {name: getattr(settings, name) for name in table} == table


def test_the_shipped_pong_agent_wins():
    network = _atari.stored_network(load("atari-pong"), "default", 1, 1, "pong")
    assert np.mean(evaluate(network, [Atari("pong", 42, limit=600) for _ in "ab"], [7])) > 0


def test_the_narrow_sequence_uses_the_strengths_that_the_search_chose():
    chosen = load("atari-sequence")
    for (candidate,) in find("atari-half").scales["book"].methods.values():
        for key in candidate.keys() & {"strength", "full_strength"}:
            assert candidate[key] == chosen.settings(candidate["method"])[key]


def test_settings_that_were_added_leave_the_names_of_stored_trials_alone():
    def key(**changes):
        return Job(_atari.trial, replace(_atari.PAPER, **changes), 1, "final").key

    assert key() == "final-c25132e57a7765cc-seed1" != key(shift=1)


def test_a_widened_agent_has_the_values_that_it_had():
    state = atari_gated.widened(atari_gated.SEQUENCE, 1)["agent"]
    wide = QNetwork((42, 42, 1), 18, atari_gated.SEQUENCE)
    wide.load_state_dict(state["weights"])
    narrow = _atari.stored_network(load("atari-pong"), "default", 1, 1, "pong")
    states = torch.from_numpy(state["records"][0]["states"][:20])
    torch.testing.assert_close(wide(states), narrow(states), atol=1e-4, rtol=1e-4)
    assert wide.convolutions[0].weight[16:].all()  # The spare filters can still learn.
    with pytest.raises(ValueError, match=r"atari-pong has filters \(16, 32\), and not \(8, 16\)"):
        atari_gated.widened(replace(atari_gated.SEQUENCE, active=0.25), 1)


@pytest.mark.parametrize("network", ["", "gated-"])
def test_inferred_labels_get_the_strength_that_was_searched_with_true_ones(network):
    settings = load("atari-revisits").settings
    assert settings(f"{network}inferred")["strength"] == settings(f"{network}labelled")["strength"]
