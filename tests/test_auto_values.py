"""What the method's options become when they are left at auto."""

import pytest

from tests.support.program import options_of, refract, refusal
from tests.support.serving import TINY, write_table

KEYS = "aggregate server-optimizer server-lr server-momentum lr momentum"
KEYS += " weight-decay fade"
PRIVATE = {"dp_epsilon": 8, "scaling": "none", "classes": "no,yes", "per_round": 1}


@pytest.fixture
def few(tmp_path):
    data = write_table(tmp_path / "table.csv")
    return TINY | {"data": data, "out": tmp_path / "run", "clients": 2, "rounds": 1}


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ({}, "class-means scaled-muon 0.45 0.8 0.1 0.5 0.025 1"),
        ({"keep": 1}, "class-means scaled-muon 0.45 0.8 0.1 0.5 0.025 1"),
        ({"rounds": 400}, "class-means scaled-muon 0.225 0.8 0.1 0.5 0.025 1"),
        ({"schedule": "constant"}, "class-means scaled-muon 0.1 0.8 0.1 0.5 0.025 1"),
        ({"decay": 0.0001}, "class-means scaled-muon 0.45 0.8 0.1 0.5 0 1"),
        ({"server_lr": 2}, "class-means muon 2 0.8 0.015 0.9 0 1"),
        (
            {"server_lr": 0.2, "server_optimizer": "scaled-muon"},
            "class-means scaled-muon 0.2 0.8 0.1 0.5 0.025 1",
        ),
        ({"aggregate": "truncated"}, "truncated muon 3 0.8 0.015 0.9 0 0.2"),
        (
            {"keep": 1, "server_optimizer": "none"},
            "class-means none 1 0.9 0.03 0.9 0 1",
        ),
        ({"strategy": "collective"}, "fedhm none 1 0.9 0.03 0.9 0 0.2"),
        ({"residual": "frozen"}, "delta muon 3 0.8 0.015 0.9 0 0.2"),
        (PRIVATE, "truncated none 1 0.9 0.1 0.9 0 0"),
    ],
)
def test_each_follows_from_what_is_given(few, flags, values):
    refract("simulate", eval_every=0, **few | flags)
    run = options_of(few["out"])
    assert " ".join(run[key] for key in KEYS.split()) == values


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"aggregate": "class-means", "strategy": "prism"}, "top-n, not prism"),
        ({"aggregate": "class-means", "residual": "frozen"}, "not class-means"),
        ({"weight_decay": -1}, "--weight-decay"),
        (PRIVATE | {"aggregate": "class-means"}, "must be delta or truncated"),
        (PRIVATE | {"server_optimizer": "scaled-muon"}, "counts and losses"),
        (PRIVATE | {"weight_decay": 0.01}, "counts and losses"),
    ],
)
def test_what_cannot_go_together_is_refused(few, flags, words):
    assert words in refusal("simulate", **few | flags)


def test_a_run_that_is_made_longer_keeps_the_values_that_it_began_with(few):
    refract("simulate", **few)
    before = options_of(few["out"])
    refract("simulate", out=few["out"], resume=True, rounds=120)
    assert options_of(few["out"]) == before | {"rounds": "120"}


def test_its_recorded_options_repeat_a_run(few, tmp_path):
    refract("simulate", **few)
    refract("simulate", few["out"] / "run.yaml", out=tmp_path / "again")
    assert options_of(tmp_path / "again") == options_of(few["out"])
