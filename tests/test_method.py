"""The truncated rule against its formulas, and what `--record` measures."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import refract as binding
from tests.support.formulas import pace, whitened
from tests.support.program import metrics_of, model_bytes, options_of, refract, refusal

FEW = {"clients": 6, "per_round": 3, "rounds": 2, "threads": 1}
RANDOM = np.random.default_rng(5)
START = {"w": RANDOM.normal(size=(10, 14)), "b": RANDOM.normal(size=10)}
START = {name: values.astype(np.float32) for name, values in START.items()}
PULLS = RANDOM.normal(size=(3, 10, 14)) / 50  # each client's gradient
TERMS = (2, 2, 5)
RATE, MOMENTUM, FADE, ROUNDS = 2.0, 0.7, 0.3, 3


def stepped(u, v, client):
    return u + PULLS[client] @ v.T, v + u.T @ PULLS[client]


def answers(client, round_):
    return (client, round_) != (2, 2)  # the one strong client misses a round


def by_the_formulas():
    w, b, w_moment, b_moment = START["w"].astype(float), START["b"], 0, 0
    for round_ in range(1, ROUNDS + 1):
        u, s, v = np.linalg.svd(w, full_matrices=False)
        u, v = u * np.sqrt(s), np.sqrt(s)[:, None] * v
        clients = [c for c in range(3) if answers(c, round_)]
        change, held = 0, np.zeros(len(s))
        for c in clients:
            sent = u[:, : TERMS[c]], v[: TERMS[c]]
            change += (np.matmul(*stepped(*sent, c)) - np.matmul(*sent)) / len(clients)
            held[: TERMS[c]] += 1 / len(clients)
        fade = FADE * pace(round_, ROUNDS)
        kept = (1 - fade * (1 - held)) * (np.arange(len(s)) < max(TERMS))
        w_moment = MOMENTUM * w_moment + change
        w = u * kept @ v + RATE * whitened(change + MOMENTUM * w_moment)
        b_moment = MOMENTUM * b_moment + 0.5
        b = b + 0.5 + MOMENTUM * b_moment
    return w, b


@pytest.mark.binding
@pytest.mark.filterwarnings("ignore:round 2 leaves out")
def test_truncated_cuts_fades_and_whitens(tmp_path):
    def train(task, client):
        w = task.tensors["w"]
        w.u[:], w.v[:] = stepped(w.u, w.v, client)
        task.tensors["b"].values[:] += 0.5
        return binding.Report(examples=int(answers(client, task.round)), loss=1.0)

    binding.simulate(
        out=tmp_path,
        init=START,
        train=train,
        clients=3,
        keep="0.2:2,0.5:1",
        factorize="w",
        rounds=ROUNDS,
        aggregate="truncated",
        server_lr=RATE,
        server_momentum=MOMENTUM,
        fade=FADE,
        quiet=True,
    )
    end, (w, b) = load_file(tmp_path / "model.safetensors"), by_the_formulas()
    np.testing.assert_allclose(end["w"], w, atol=2e-3)
    np.testing.assert_allclose(end["b"], b, atol=1e-5)


@pytest.mark.binding
@pytest.mark.parametrize("solved", [0.1, 0.3, 0.5, 0.6, 0.8, 1])
def test_it_converges_however_much_the_clients_solve_in_a_round(tmp_path, solved):
    def train(task, client):
        for name, tensor in task.tensors.items():
            part = 1 - (1 - solved) ** task.rate
            tensor.values[:] -= part * (tensor.values - START[name][::-1])
        return binding.Report(examples=1, loss=1.0)

    flags = {"clients": 1, "keep": 1, "rounds": 40, "lr": 1}
    binding.simulate(out=tmp_path, init=START, train=train, quiet=True, **flags)
    for name, end in load_file(tmp_path / "model.safetensors").items():
        assert np.abs(end - START[name][::-1]).max() < 0.05


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ({}, "top-n class-means spectral scaled-muon"),
        ({"keep": 1}, "top-n class-means spectral scaled-muon"),
        ({"aggregate": "truncated"}, "top-n truncated spectral muon"),
        ({"strategy": "top-n"}, "top-n fedhm uniform none"),
        ({"aggregate": "factors"}, "collective factors uniform none"),
        (
            {"strategy": "prism", "aggregate": "truncated"},
            "prism truncated spectral muon",
        ),
        ({"residual": "frozen"}, "top-n delta spectral muon"),
        ({"residual": "frozen", "init": True}, "top-n delta uniform none"),
    ],
)
def test_naming_a_published_part_selects_the_published_method(
    tmp_path, data, trained, flags, method
):
    flags = flags | ({"init": trained} if "init" in flags else {})
    refract("simulate", data=data, out=tmp_path, **FEW | {"rounds": 1}, **flags)
    run = options_of(tmp_path)
    keys = ("strategy", "aggregate", "budget", "server-optimizer")
    assert " ".join(run[key] for key in keys) == method


def test_a_model_is_cut_by_the_budget_that_it_was_trained_under(tmp_path, trained):
    def ranks(**flags):
        out = tmp_path / "cut.safetensors"
        size = refract("export", trained, keep=0.1, out=out, **flags)["parameters"]
        assert size <= 24922
        return [len(v) for k, v in sorted(load_file(out).items()) if "omega" in k]

    assert ranks(budget="uniform") == [4, 7, 7, 13]
    assert ranks() == ranks(budget="spectral") != [4, 7, 7, 13]


def test_recording_measures_the_run_and_leaves_it_alone(tmp_path, data):
    flags = FEW | {"data": data, "keep": "0.1,0.4", "strategy": "unbiased"}
    plain, run = tmp_path / "plain", tmp_path / "run"
    refract("simulate", out=plain, **flags)
    refract("simulate", out=run, record="cut,spectrum,alignment", **flags)
    assert model_bytes(run) == model_bytes(plain)
    first, last = metrics_of(run)
    assert set(first) == set(metrics_of(plain)[0])
    cut = refract("eval", run, data=data, keep=0.1)
    assert last["cut_test_loss"] == pytest.approx(cut["loss"])
    assert last["cut_test_loss"] != pytest.approx(last["test_loss"])

    def entropy(p):
        p = p[p > 0]
        return -(p * np.log(p)).sum()

    ranks, explored = [], []
    for layer in refract("spectrum", run)["layers"]:
        s = np.array(layer["singular_values"])
        ranks.append(np.exp(entropy(s / s.sum())))
        even = np.ceil(len(s) / 10) / len(s)
        pi = s * (s > 1e-5 * s[0])
        for _ in range(500):
            pi = np.minimum(pi * even * len(s) / pi.sum(), 1)
        flat = len(s) * entropy(np.array([even, 1 - even]))
        explored.append((entropy(pi) + entropy(1 - pi)) / flat)
    assert last["effective_rank"] == pytest.approx(np.mean(ranks))
    assert last["anme"] == pytest.approx(np.mean(explored), 1e-4)
    assert "nearest is 'spectrum'" in refusal("simulate", record="spectra", **flags)


def test_alignment_is_the_cosine_with_a_dense_round(tmp_path, data, trained):
    flags = FEW | {"data": data, "init": trained, "rounds": 1, "lr": 0.05}
    flags |= {"clients": 3, "aggregate": "delta", "record": "alignment"}
    start, changes = load_file(trained / "model.safetensors"), []
    for keep in (0.2, 1):
        refract("simulate", out=tmp_path / str(keep), keep=keep, **flags)
        end = load_file(tmp_path / str(keep) / "model.safetensors")
        names = [f"{x}.weight" for x in ("conv2", "conv3", "conv4", "fc")]
        change = np.concatenate([(end[x] - start[x]).ravel() for x in names])
        changes.append(change / np.linalg.norm(change))
    [sharded], [dense] = metrics_of(tmp_path / "0.2"), metrics_of(tmp_path / "1")
    assert sharded["alignment"] == pytest.approx(changes[0] @ changes[1], abs=1e-4)
    assert dense["alignment"] == pytest.approx(1)


@pytest.mark.binding
def test_absent_clients_are_the_weak_ones_of_the_mixed_fleet(tmp_path):
    def strong_ones(out, **flags):
        seen = set()

        def train(task, client):
            if task.tensors["w"].terms == 4:
                seen.add(client)
            return binding.Report(examples=1, loss=1.0)

        flags |= {"clients": 10, "rounds": 1, "factorize": "w", "quiet": True}
        binding.simulate(out=tmp_path / out, init=START, train=train, **flags)
        return seen

    alone = strong_ones("alone", keep=0.4, absent=0.6)
    assert alone == strong_ones("mixed", keep="0.1:60,0.4:40") == {6, 7, 8, 9}
    with pytest.raises(binding.InputError, match="not --absent"):
        strong_ones("many", absent=0.6, per_round=5)
