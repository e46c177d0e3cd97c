"""`nonlin.compare`: what a run may return, executors, and the report."""

import json
import math
import multiprocessing
import pickle
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from simulated import DESIGN, failing, train

import nonlin


def returning(value, name="a"):
    return nonlin.compare(lambda *_: value, [name], seeds=2, learning_rates=[0.1])


def test_a_planted_lead_is_found_at_the_best_rate():
    report = nonlin.compare(train, **DESIGN)
    assert report.winner == "my gate" and report.verdict.startswith("my gate wins")
    assert {arm["activation"]: arm["learning_rate"] for arm in report.arms} == dict.fromkeys(
        DESIGN["activations"], 0.01
    )
    assert report.arms[0]["mean"] == pytest.approx(np.mean([train("my gate", 0.01, seed)["loss"] for seed in range(4)]))
    assert report.warnings == []
    assert str(report).splitlines()[1].endswith("0.01      64        1000  2.50e9  1.50 s  30.0 µs")


def test_rates_are_chosen_on_other_seeds():
    fields = nonlin.compare(train, **DESIGN | {"seeds": np.array([0, 2, 9])}).to_dict()
    assert (fields["seeds"], fields["tuning_seeds"]) == ([0, 2, 9], [1, 3])
    assert nonlin.compare(train, **DESIGN, tuning_seeds=[7]).to_dict()["tuning_seeds"] == [7]


@pytest.mark.parametrize("loss", [2, np.float16(2), np.array([2.0]), torch.tensor([[2.0]], requires_grad=True)])
def test_a_loss_is_any_single_number_and_the_time_is_measured(loss):
    report = returning(loss)
    assert report.arms[0]["mean"] == 2 and report.arms[0]["seconds"] > 0
    assert str(report).splitlines()[0].split() == ["activation", "loss", "interval", "rate", "time"]


@pytest.mark.parametrize("curve", [[4, 3, math.nan], {1: 4, 2: 3}, np.array([[1, 4], [2, 3]]), torch.tensor([4, 3])])
def test_a_curve_has_several_forms(curve):
    assert returning({"loss": 1, "curve": curve}).arms[0]["curve"] == [[1, 4], [2, 3]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "None as the loss"),
        ("1.5", "'1.5' as the loss"),
        (np.ones(2), "expected one real number"),
        ({"val_loss": 1}, "expected 'loss'"),
        ({"loss": 1, "params": 5}, "key 'params', expected only loss, parameters"),
        ({"loss": 1, "parameters": 0.5}, "whole number"),
        ({"loss": 1, "seconds": -1}, "0 or more"),
        ({"loss": 1, "curve": [(1, 2, 3)]}, "in the curve"),
    ],
)
def test_a_bad_return_value_is_named(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        returning(value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 1}, "at least two seeds"),
        ({"seeds": 10**15}, "more than 1000000 runs"),
        ({"seeds": [0, -1]}, "`seed` is -1"),
        ({"seeds": 2.5}, "`seeds` is 2.5"),
        ({"tuning_seeds": [0]}, "used twice"),
        ({"activations": "relu"}, "sequence of names"),
        ({"learning_rates": 0.1}, "sequence of numbers"),
        ({"executor": 4}, "`executor` is 4"),
    ],
)
def test_a_bad_design_is_refused_before_any_run(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nonlin.compare(lambda *_: pytest.fail("it ran"), **DESIGN | change)


@pytest.mark.parametrize("loss", [math.nan, math.inf, -math.inf])
def test_divergence_and_unmatched_sizes_are_flagged(loss):
    def run(*run):
        return train(*run) | ({"loss": loss, "parameters": 1011} if run[::2] == ("my gate", 0) else {})

    report = nonlin.compare(run, **DESIGN)
    assert (report.arms[-1]["activation"], report.arms[-1]["diverged"]) == ("my gate", 1)
    assert "1 of 4 diverged" in str(report) and "Warning: The parameter counts are unmatched" in str(report)


@pytest.fixture(params=["processes", "dask"])
def executor(request):
    if request.param == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        from distributed import Client, LocalCluster

        local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
        http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **local)
        with cluster, Client(cluster) as client:
            yield client.get_executor()


def test_other_processes_fail_resume_and_agree(executor, tmp_path):
    study = DESIGN | {"executor": executor, "results": tmp_path / "runs.jsonl"}
    run = partial(failing, tmp_path / "mended")
    with pytest.raises(KeyError) as caught:
        nonlin.compare(run, **study)
    assert "activation='gelu', learning_rate=0.01, seed=1" in "".join(traceback.format_exception(caught.value))
    assert study["results"].read_text().count('"activation": "gelu"') >= 6
    (tmp_path / "mended").touch()
    resumed, fresh = nonlin.compare(run, **study, resume=True), nonlin.compare(train, **DESIGN)
    assert (resumed.arms, resumed.pairs) == (fresh.arms, fresh.pairs) and resumed.reused_runs >= 6


def test_scored_runs_do_not_wait_for_another_arms_sweep():
    scored = threading.Event()

    def run(activation, rate, seed):
        if seed == 0:
            scored.set()
        elif (activation, rate, seed) == ("ReLU", 0.1, 4):
            assert scored.wait(60)
        return train(activation, rate, seed)

    with ThreadPoolExecutor(2) as pool:
        assert nonlin.compare(run, **DESIGN, executor=pool).winner == "my gate"


def test_the_report_is_saved_loaded_and_shown(tmp_path):
    report = nonlin.compare(train, **DESIGN)
    report.save(tmp_path / "a.json")
    report.save(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    for copy in nonlin.ComparisonReport.load(tmp_path / "a.json"), pickle.loads(pickle.dumps(report)):
        assert (copy.to_dict(), copy.to_html()) == (json.loads(report.to_json()), page)
    for heading in "Paired differences", "Learning curves", "Learning-rate sweeps":
        assert heading in page and heading in report._repr_html_() and heading not in returning(1).to_html()
    for text, message in ("{}", "not a nonlin comparison"), ('{"format_version": 2}', "format version 2"):
        with pytest.raises(ValueError, match=message):
            nonlin.ComparisonReport(text)


def test_version_1_still_loads():
    path = Path(__file__).with_name("comparison-v1.json")
    report = nonlin.ComparisonReport.load(path)
    assert (report.to_dict(), report.reused_runs) == (json.loads(path.read_text()), 0)
    assert "my gate wins" in str(report) and "Learning curves" in report.to_html()


def test_names_stay_text():
    name = "<script>\x1b[2J"
    report = nonlin.compare(train, **DESIGN | {"activations": [name, "my gate"]})
    assert report.arms[1]["activation"] == name
    assert "\x1b" not in str(report) + report.to_html() and "<script>" not in report.to_html()


@pytest.mark.parametrize("size", [0, 5e-324, 1e-9, 1.7e308])
def test_any_finite_losses_are_drawn(size):
    def run(activation, _, seed):
        return size * (-1) ** (seed + len(activation))

    report = nonlin.compare(run, ["a", "bb"], seeds=3, learning_rates=[0.1, 1])
    assert "NaN" not in report.to_html() + str(report) and "inf%" not in report.to_html()
