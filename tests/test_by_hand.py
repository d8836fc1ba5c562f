"""`spectrum`, `shard`, `merge` and `export` on checkpoints from elsewhere."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors import torch as torch_files
from safetensors.numpy import load_file, save_file

from tests.support.program import attempt, disk_of, refract, refusal, snapshot

MIDDLE = ("mid.conv", "mid.tall")
FIRST = "shard-0000.safetensors"


def weights():
    random = np.random.default_rng(1)
    shapes = {
        "in": (9, 4),
        "mid.conv": (20, 3, 3, 3),
        "mid.tall": (40, 10),
        "bias": (7,),
    }
    floats = {k: random.normal(size=v).astype(np.float32) for k, v in shapes.items()}
    mask = np.triu(np.full((3, 3), -np.inf, np.float32), 1)
    return floats | {"steps": np.array(5, np.int64), "attn.causal_mask": mask}


def matrix(w):
    return w.reshape(len(w), -1).astype(np.float64)


def layer(shard, name, sent=None):
    return (
        matrix(shard[f"{name}.u"])
        * (sent or shard)[f"{name}.omega"]
        @ shard[f"{name}.v"]
    )


@pytest.fixture
def site(tmp_path):
    """A model, and the four shards that were sent of it."""
    s = SimpleNamespace(**{name: tmp_path / name for name in ("sent", "trained")})
    s.model, s.out = tmp_path / "model.safetensors", tmp_path / "next.safetensors"
    save_file(weights(), s.model)
    refract(
        "shard", s.model, factorize="mid*", keep="0.2:3,0.5:1", clients=4, out=s.sent
    )
    shutil.copytree(s.sent, s.trained)
    s.flags = {"sent": s.sent, "trained": s.trained, "out": s.out}
    return s


def test_spectrum_matches_numpy(site):
    layers = refract("spectrum", site.model, factorize="mid*")["layers"]
    assert [(x["name"], x["rows"], x["cols"]) for x in layers] == [
        ("mid.conv", 20, 27),
        ("mid.tall", 40, 10),
    ]
    for x in layers:
        expected = np.linalg.svd(matrix(weights()[x["name"]]), compute_uv=False)
        np.testing.assert_allclose(x["singular_values"], expected, rtol=1e-8)
    done = attempt("spectrum", site.model)
    assert "mid.tall" in done.stdout and "leave them whole with --dense" in done.stderr


def test_a_nan_is_named_while_degenerate_layers_decompose(tmp_path):
    path = tmp_path / "model.safetensors"
    tensors = {
        "zero": np.zeros((4, 6), np.float32),
        "one": np.ones((4, 9), np.float32),
        "same": 3 * np.eye(4, dtype=np.float32),
    }
    save_file(tensors, path)
    found = {
        x["name"]: x["singular_values"] for x in refract("spectrum", path)["layers"]
    }
    for name, expected in {
        "zero": [0] * 4,
        "one": [6, 0, 0, 0],
        "same": [3] * 4,
    }.items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6)
    refract("shard", path, keep=0.5, clients=1, out=tmp_path / "sent")
    np.testing.assert_allclose(
        layer(load_file(tmp_path / "sent" / FIRST), "one"), 1, rtol=1e-6
    )

    tensors["same"][2, 1] = np.nan
    save_file(tensors, path)
    assert "tensor 'same' holds NaN at element 9" in refusal("spectrum", path)
    assert "tensor 'same' holds NaN" in refusal("shard", path, out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_shards_hold_the_models_own_terms(site):
    for client, (keep, n) in enumerate([("0.2", 4)] * 3 + [("0.5", 10)]):
        path = site.sent / f"shard-{client:04}.safetensors"
        with safe_open(path, "np") as file:
            assert file.metadata()["keep"] == keep
        shard = load_file(path)
        index, omega = shard["mid.conv.index"], shard["mid.conv.omega"]
        assert (
            index.dtype == np.int32 and len(index) == n and (np.diff(index) > 0).all()
        )
        u, s, v = np.linalg.svd(matrix(weights()["mid.conv"]), full_matrices=False)
        np.testing.assert_allclose(
            layer(shard, "mid.conv"),
            u[:, index] * s[index] * omega @ v[index],
            atol=1e-5,
        )
        for name in ("in", "bias", "steps"):
            np.testing.assert_array_equal(shard[name], weights()[name], strict=True)


def expected_layer(rule, name, sent, trained, shares):
    w = matrix(weights()[name])
    parts = list(zip(shares, trained, sent, strict=True))
    if rule != "factors":
        mean = sum(a * layer(t, name, s) for a, t, s in parts)
        return (
            mean
            if rule == "fedhm"
            else w + mean - sum(a * layer(s, name) for a, _, s in parts)
        )
    holders = {}
    for a, t, s in parts:
        for j, term in enumerate(s[f"{name}.index"]):
            old = np.outer(s[f"{name}.u"][:, j], s[f"{name}.v"][j])
            holders.setdefault(term, []).append(
                (a, t[f"{name}.u"][:, j], t[f"{name}.v"][j], old)
            )
    for held in holders.values():
        a, u, v, old = zip(*held, strict=True)
        w += np.outer(np.average(u, 0, a), np.average(v, 0, a)) - old[0]
    return w


@pytest.mark.parametrize("rule", ["fedhm", "factors", "delta"])
def test_merge_applies_the_rule_and_trusts_only_what_was_sent(site, rule):
    random = np.random.default_rng(2)
    (site.trained / "shard-0001.safetensors").unlink()
    paths = sorted(site.trained.iterdir())
    sent, trained = [load_file(path) for path in paths], []
    for shard, path, examples in zip(
        sent, paths, ({"examples": "30"}, None, {"examples": "9"}), strict=True
    ):
        trained.append(
            {
                k: np.asarray(v + random.uniform(1, 4, v.shape), v.dtype)
                for k, v in shard.items()
            }
        )
        save_file(trained[-1], path, examples)
    (site.trained / "notes.txt").write_text("not a shard")

    result = refract(
        "merge", site.model, aggregate=rule, capacity_weight=1, **site.flags
    )
    assert (result["clients"], result["left_out"]) == (3, 1)
    shares = np.array([30 * 0.2, 0.2, 9 * 0.5]) / 10.7
    merged = load_file(site.out)
    assert {k: v.shape for k, v in merged.items()} == {
        k: v.shape for k, v in weights().items()
    }
    for name in MIDDLE:
        np.testing.assert_allclose(
            matrix(merged[name]),
            expected_layer(rule, name, sent, trained, shares),
            atol=1e-4,
        )
    np.testing.assert_allclose(
        merged["bias"], np.average([t["bias"] for t in trained], 0, shares), rtol=1e-6
    )
    assert merged["steps"] == max(t["steps"] for t in trained)
    assert tuple(x["name"] for x in refract("spectrum", site.out)["layers"]) == MIDDLE


def test_no_examples_leave_the_model_as_it_was(site):
    for path in site.trained.iterdir():
        save_file(load_file(path), path, {"examples": "0"})
    done = attempt("merge", site.model, **site.flags)
    assert done.returncode == 0 and "no examples" in done.stderr
    np.testing.assert_equal(load_file(site.out), weights())


@pytest.mark.parametrize(
    ("change", "metadata", "words"),
    [
        (
            {"mid.tall.v": np.full((2, 10), np.nan, np.float32)},
            None,
            "'mid.tall' holds NaN",
        ),
        ({"bias": np.full(7, np.inf, np.float32)}, None, "'bias' holds an infinity"),
        (
            {"mid.tall.v": np.full((2, 10), 1e30, np.float32)},
            None,
            "'mid.tall' would not be finite",
        ),
        (
            {"mid.tall.u": np.ones((40, 3), np.float32)},
            None,
            "where F32 (40, 2) belongs",
        ),
        ({"steps": np.array(5, np.float32)}, None, "where I64 () belongs"),
        ({"bias": None}, None, "'bias' is missing"),
        ({}, {"examples": "-3"}, "not '-3'"),
        ({}, {"refract.source": "1"}, "an earlier round's"),
    ],
)
def test_a_bad_update_is_named_and_costs_no_earlier_result(
    site, change, metadata, words
):
    shard = load_file(site.sent / FIRST) | change
    save_file(
        {k: v for k, v in shard.items() if v is not None},
        site.trained / FIRST,
        metadata,
    )
    site.out.write_text("earlier")
    line = refusal("merge", site.model, **site.flags)
    assert FIRST in line and words in line
    assert site.out.read_text() == "earlier"


def test_files_that_do_not_belong_together_are_refused(site):
    other = site.model.with_name("other.safetensors")
    save_file(weights() | {"bias": np.zeros(7, np.float32)}, other)
    assert "other values" in refusal("merge", other, **site.flags)
    assert "needs the whole model" in refusal("spectrum", site.sent / FIRST)

    (site.trained / FIRST).write_bytes((site.sent / FIRST).read_bytes()[:-1])
    assert "truncated" in refusal("merge", site.model, **site.flags)
    (site.trained / FIRST).rename(site.trained / "mine.safetensors")
    assert "mine.safetensors has no shard of that name" in refusal(
        "merge", site.model, **site.flags
    )
    for path in site.trained.iterdir():
        path.unlink()
    assert "nothing to merge" in refusal("merge", site.model, **site.flags)


def test_half_precision_keeps_its_type_and_cannot_overflow(tmp_path):
    model, out = tmp_path / "model.safetensors", tmp_path / "next.safetensors"
    tensors = {"a": torch.randn(8, 9).bfloat16(), "b": torch.randn(5).half()}
    torch_files.save_file(tensors, model)
    refract("shard", model, keep=0.3, clients=1, out=tmp_path / "sent")
    flags = {
        "sent": tmp_path / "sent",
        "trained": shutil.copytree(tmp_path / "sent", tmp_path / "trained"),
        "out": out,
        "aggregate": "delta",
    }
    refract("merge", model, **flags)
    torch.testing.assert_close(torch_files.load_file(out), tensors)

    shard = torch_files.load_file(tmp_path / "sent" / FIRST)
    torch_files.save_file(
        shard | {"b": torch.full((5,), 7e4)}, tmp_path / "trained" / FIRST
    )
    assert "'b' reaches 70000, which F16 cannot" in refusal("merge", model, **flags)
    torch.testing.assert_close(torch_files.load_file(out), tensors)


def test_nothing_earlier_is_lost_to_a_slip_or_a_full_disk(tmp_path, site, trained):
    run = shutil.copytree(trained, tmp_path / "run")
    site.out.write_text("earlier")
    (run / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert "holds shards already" in refusal("shard", site.model, out=site.sent)
    assert "the model itself" in refusal("export", site.model, keep=0.1, out=site.model)
    assert "belongs to the run" in refusal(
        "export", site.model, out=run / "model.safetensors"
    )
    assert "must end in .safetensors" in refusal(
        "export", run, out=tmp_path / "model.pt"
    )

    for out, words in (
        (run / "metrics.jsonl", "belongs to the run"),
        (run / "notes.txt", "no .safetensors"),
        (site.sent / FIRST, "among the shards"),
    ):
        assert words in refusal("merge", site.model, **site.flags | {"out": out})

    full = {"status": 1, "how": disk_of(1000)}
    assert "cannot write" in refusal("merge", site.model, **site.flags, **full)
    assert "cannot write" in refusal("export", run, keep=0.1, out=site.out, **full)
    full["how"] = disk_of((site.sent / FIRST).stat().st_size + 100)
    assert "shard-0001" in refusal(
        "shard",
        site.model,
        factorize="mid*",
        keep="0.2,0.9",
        clients=2,
        out=tmp_path / "new",
        **full,
    )
    assert snapshot(tmp_path) == before
