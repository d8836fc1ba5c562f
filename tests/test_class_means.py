"""Whole rounds of class-means and scaled-muon, beside their formulas in float64."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import refract as binding
from tests.support.formulas import census_whitening, pace, whitened

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:round 2 leaves")]

RANDOM = np.random.default_rng(5)
SHAPE = (10, 14)
PULLS = RANDOM.normal(size=(5, *SHAPE)) / 10  # each client's gradient
MATRIX = RANDOM.normal(size=SHAPE).astype(np.float32)
START = {"w": MATRIX, "dense": MATRIX[::-1].copy(), "zero": 0 * MATRIX}
START["b"] = MATRIX[0].copy()
EXAMPLES = np.array([1, 3, 2, 5, 4])
ROUNDS, MOMENTUM = 3, 0.8

# By --keep, the terms that each client holds; None is the whole layer.
FLEETS = {
    "0.3": (3, 3, 3, 3, 3),
    "0.2:2,0.5:3": (2, 2, 5, 5, 5),
    "0.2:2,0.5:2,1:1": (2, 2, 5, 5, None),
}


def stepped(u, v, client):
    return u + PULLS[client] @ v.T, v + u.T @ PULLS[client]


def examples_of(client, round_, scale):
    """The last client, which may be alone in its class, misses a round."""
    return 0 if (client, round_) == (4, 2) else int(scale * EXAMPLES[client])


def simulate(out, train, start=START, **flags):
    usual = {"clients": 5, "factorize": "w", "rounds": ROUNDS, "guard": 0}
    usual |= {"residual": "none", "budget": "uniform", "quiet": True}
    binding.simulate(out=out, init=start, train=train, **usual | flags)
    return load_file(out / "model.safetensors")


def pulled(scale):
    def train(task, client):
        for name, t in task.tensors.items():
            if t.terms:
                t.u[:], t.v[:] = stepped(t.u, t.v, client)
            else:
                t.values[:] += PULLS[client, 0] if name == "b" else PULLS[client]
        return binding.Report(examples=examples_of(client, task.round, scale), loss=1.0)

    return train


def fold(w, terms, shares, fade):
    """The layer as it is cut and faded, and the clients' change to it."""
    u, s, v = np.linalg.svd(w, full_matrices=False)
    u, v = u * np.sqrt(s), np.sqrt(s)[:, None] * v
    change, held = 0, np.zeros(len(s))
    for n in set(terms):
        members = [c for c in range(5) if terms[c] == n and shares[c]]
        share = shares[members].sum()
        held[:n] += share
        if n is None:
            change += np.tensordot(shares[members], PULLS[members], 1)
            continue
        sent = u[:, :n], v[:n]
        means = (
            np.average(factors, 0, shares[members])
            for factors in zip(*(stepped(*sent, c) for c in members), strict=True)
        )
        change += share * (np.matmul(*means) - np.matmul(*sent))
    kept = 1 - fade * (1 - held)
    if None not in terms:
        kept[max(terms) :] = 0
    return u * kept @ v, change


def shares_in(round_):
    examples = np.array([examples_of(c, round_, 1) for c in range(5)])
    return examples / examples.sum()


@pytest.mark.parametrize("fade", ["auto", 0.3, 0])
@pytest.mark.parametrize("keep", FLEETS)
def test_a_class_goes_in_as_its_mean_factors_and_the_rest_fades(tmp_path, keep, fade):
    end = simulate(tmp_path, pulled(1), keep=keep, fade=fade, server_optimizer="none")
    w = MATRIX.astype(float)
    for round_ in range(1, ROUNDS + 1):
        w = sum(fold(w, FLEETS[keep], shares_in(round_), 1 if fade == "auto" else fade))
    np.testing.assert_allclose(end["w"], w, atol=1e-4)


def by_the_formulas(terms, scale, rate):
    model = {name: values.astype(float) for name, values in START.items()}
    moments, fleet = dict.fromkeys(START, 0), 0
    first = {name: np.linalg.norm(values) for name, values in START.items()}
    for round_ in range(1, ROUNDS + 1):
        whitening, shares = census_whitening(fleet), shares_in(round_)
        counts = [n for c in range(5) if (n := examples_of(c, round_, scale))]
        fleet += (5 * np.mean(counts) - fleet) / round_  # for the next round
        for name, w in model.items():
            radius = max(first[name], np.sqrt(SHAPE[0] / 3))
            change, size = np.tensordot(shares, PULLS, 1), whitening * radius / 3
            if name == "w":
                size = max(whitening, 0.05) * max(np.linalg.norm(w), radius / 4)
                w, change = fold(w, terms, shares, 1)
            moments[name] = MOMENTUM * moments[name] + change
            aim = change + MOMENTUM * moments[name]
            if name == "b":
                model[name] = w + aim[0]
                continue
            length = rate * pace(round_, ROUNDS) * size
            w = w + (1 - whitening) * aim + length * whitened(aim) / np.linalg.norm(aim)
            if name == "w":
                norm = np.linalg.norm(w)
                w *= np.clip(norm, 0.15 * first[name], radius) / norm
            model[name] = w
    return model


@pytest.mark.parametrize("scale", [10, 500, 10000], ids=["plain", "half", "whitened"])
@pytest.mark.parametrize("keep", FLEETS)
def test_the_default_whitens_as_much_as_the_census_allows(tmp_path, keep, scale):
    """Whitening may lengthen the fold's rounding a thousand times."""
    end = simulate(tmp_path, pulled(scale), keep=keep)
    for name, wanted in by_the_formulas(FLEETS[keep], scale, 0.45).items():
        np.testing.assert_allclose(end[name], wanted, atol=5e-3, err_msg=name)


@pytest.mark.parametrize(
    ("size", "factor", "norm"),
    [(1, 3, 1), (1, 0.5, 0.15), (0.01, 1000, None)],
    ids=["its first norm", "a share of that", "an initialiser's norm"],
)
def test_a_factorised_layers_norm_is_held_to(tmp_path, size, factor, norm):
    """With its momentum, a first step is 1.8 times the clients' change."""

    def train(task, client):
        for t in task.tensors.values():
            t.values[:] *= factor
        return binding.Report(examples=1, loss=1.0)

    start = {"w": size * MATRIX, "dense": size * MATRIX}
    end = simulate(tmp_path, train, start, keep=1, rounds=1)
    wanted = norm * np.linalg.norm(MATRIX) if norm else np.sqrt(SHAPE[0] / 3)
    assert np.linalg.norm(end["w"]) == pytest.approx(wanted, 1e-5)
    free = start["dense"] * (1 + (1 + MOMENTUM) * (factor - 1))
    np.testing.assert_allclose(end["dense"], free, rtol=1e-4)


@pytest.mark.parametrize("examples", [1, 10**5])
@pytest.mark.parametrize("keep", [0.3, 1])
def test_rounding_is_not_whitened_into_a_step(tmp_path, keep, examples):
    """The last steps of a cosine are too short to tell rounding from a change."""

    def train(task, client):
        return binding.Report(examples=examples * (client + 1), loss=1.0)

    end = simulate(tmp_path, train, keep=keep, rounds=10, schedule="constant")
    u, s, v = np.linalg.svd(MATRIX.astype(float), full_matrices=False)
    s[round(10 * keep) :] = 0
    for name, wanted in (START | {"w": u * s @ v}).items():
        np.testing.assert_allclose(end[name], wanted, atol=2e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("factor", [10, 1e4, -1])
def test_factors_that_cancel_in_their_product_cannot_wreck_a_run(tmp_path, factor):
    """Such an update changes nothing by itself, but does in a mean of factors."""
    u, s, v = np.linalg.svd(MATRIX.astype(float), full_matrices=False)
    start = u[:, :3] * s[:3] @ v[:3]
    target = start + PULLS[0] @ v[:3].T @ v[:3] * 10

    def miss(name, factor, **flags):
        def train(task, client):
            w = task.tensors["w"]
            if client == 4 and factor != 1:
                w.u[:], w.v[:] = w.u * factor, w.v / factor
            else:
                pull = task.rate * (target - w.u @ w.v) / 10
                w.u[:], w.v[:] = w.u + pull @ w.v.T, w.v + w.u.T @ pull
            return binding.Report(examples=10, loss=1.0)

        model = {"w": start.astype(np.float32)}
        end = simulate(tmp_path / name, train, model, keep=0.3, rounds=30, **flags)
        return np.linalg.norm(end["w"] - target) / np.linalg.norm(target)

    honest = miss("honest", 1, guard="auto")
    assert miss("guarded", factor, guard="auto") < honest + 0.03
    # Without --clip-norm there is no reach, and its norm alone must give it away.
    assert miss("unlimited", factor, guard="auto", clip_norm=0) < honest + 0.03
    assert miss("bare", factor) > honest + 0.1
