"""Every experiment runs, and the stored results are those that today's code gives."""

import socket
from dataclasses import asdict, fields, replace

import numpy as np
import pytest

from ewc_lib.experiments import Scale, find, load, names
from ewc_lib.experiments.folder import TrialFolder
from ewc_lib.experiments.storage import plain
from ewc_lib.paths import data_path

STORED = sorted(path.stem for path in data_path("results").glob("*.json"))


def numbers(result):
    """Every trial's values, apart from timings."""
    return [{k: v for k, v in r.values.items() if "seconds" not in k} for r in result.records]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", names())
def test_the_quick_scale_runs_offline_and_resumes(name, device, run_here, monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: pytest.fail("used the network"))
    experiment = find(name)
    assert experiment.name == name
    assert {"quick"} <= set(experiment.scales) <= {"quick", "book", "paper"}
    saved = {}
    monkeypatch.setattr(
        TrialFolder, "save_checkpoint", lambda _, job, blob: saved.setdefault(job.key, blob)
    )
    result = run_here(experiment, device=device)
    assert result.methods == list(experiment.scales["quick"].methods)
    assert all(record.values for record in result.records)

    # Each trial again, from its first checkpoint, as if it had been killed just after that.
    if saved:
        monkeypatch.setattr(TrialFolder, "checkpoint", lambda _, job: saved.get(job.key, b""))
        resumed = run_here(experiment, out=tmp_path / "resumed", device=device)
        assert numbers(resumed) == numbers(result)


@pytest.mark.parametrize("name", names())
def test_every_candidate_at_every_scale_is_a_valid_setting(name):
    for scale in find(name).scales.values():
        for candidates in scale.methods.values():
            settings = [replace(scale.settings, **candidate) for candidate in candidates]
            assert len(set(settings)) == len(candidates) > 0
            assert len(candidates) == 1 or not set(scale.seeds) & set(scale.search_seeds)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_result_has_the_settings_that_its_command_would_use(name):
    result = load(name)
    scale = find(name).scales[result.scale]
    changed = {change.partition("=")[0] for change in result.changes}

    def unchanged(settings):
        return {key: value for key, value in settings.items() if key not in changed}

    assert result.methods == list(scale.methods)
    for method, candidates in scale.methods.items():
        possible = [plain(asdict(replace(scale.settings, **c))) for c in candidates]
        added = {f.name: f.default for f in fields(scale.settings) if f.metadata.get("added")}
        assert unchanged(plain(added) | result.settings(method)) in map(unchanged, possible)
        assert [trial.seed for trial in result.trials(method)] == result.seeds


def rerun(run_here, name, method):
    """The values of a stored result's first final trial, and of the same trial run again."""
    result, experiment = load(name), find(name)
    stored = result.trials(method)[0]
    settings = replace(experiment.scales[result.scale].settings, **stored.settings)
    again = run_here(replace(experiment, scales={"quick": Scale(settings, [stored.seed])}))
    return stored.values, again.trials()[0].values


def test_the_stored_simulation_reruns(run_here):
    stored, again = rerun(run_here, "random-patterns", "ewc")
    assert again.keys() == stored.keys()
    for name in stored:
        # The patterns are the same bits on any CPU. Rounding may move one over the threshold.
        np.testing.assert_allclose(
            again[name], stored[name], atol=0.011 if name == "retained" else 2e-3, err_msg=name
        )


def test_a_stored_mnist_trial_reruns(run_here):
    """Two tasks at full size, through the training loop, the penalty and the Fisher."""
    stored, again = rerun(run_here, "overlap", "26")
    # SGD amplifies rounding: other vector instructions moved these numbers by up to 0.015.
    np.testing.assert_allclose(again["accuracy"][-1], stored["accuracy"][-1], atol=0.025)
    np.testing.assert_allclose(again["overlap"], stored["overlap"], atol=0.04)
