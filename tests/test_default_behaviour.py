"""What the default method is for, on small tables and with wide margins."""

import numpy as np
import pytest

from tests.support.program import refract

FLAGS = {"model": "mlp", "threads": 1, "partition": "iid", "eval_every": 0}


def write_noisy(path, rows, features=20, noise=1.0):
    """Two classes, on either side of a plane, of which the features are unsure."""
    random = np.random.default_rng(3)
    x = random.normal(size=(rows + 2000, features)).astype(np.float32)
    y = (x[:, :4].sum(1) / 2 + noise * random.normal(size=len(x)) > 0).astype(int)
    np.savez(path, x_train=x[:rows], y_train=y[:rows], x_test=x[rows:], y_test=y[rows:])
    return path


def test_a_small_noisy_table_is_not_overfitted(tmp_path):
    flags = FLAGS | {"data": write_noisy(tmp_path / "a.npz", 500), "clients": 5}
    flags |= {"rounds": 100}
    ours = refract("simulate", out=tmp_path / "ours", **flags)
    other = refract("simulate", out=tmp_path / "other", aggregate="truncated", **flags)
    assert ours["test_loss"] < other["test_loss"] / 1.5
    assert ours["test_accuracy"] > 0.65


def test_decay_does_not_collapse_a_tiny_table_to_one_answer(tmp_path):
    data = write_noisy(tmp_path / "a.npz", 60, features=4, noise=0.2)
    flags = FLAGS | {"data": data, "clients": 3, "rounds": 100}
    result = refract("simulate", out=tmp_path / "run", **flags)
    assert result["test_accuracy"] > 0.8


@pytest.mark.parametrize(
    ("keep", "setting"),
    [
        (0.03, {"model": "mlp", "rounds": 30, "epochs": 3}),
        (0.1, {"model": "cnn", "rounds": 12, "batch": 16}),
    ],
    ids=["where truncated fails", "where no fade fails"],
)
def test_whole_layers_do_not_wreck_the_weak_clients_cut(tmp_path, data, keep, setting):
    def accuracy(name, fleet):
        flags = FLAGS | setting | {"width": 0.25, "clients": 10, "keep": fleet}
        refract("simulate", data=data, out=tmp_path / name, **flags)
        return refract("eval", tmp_path / name, data=data, keep=keep)["accuracy"]

    weak = accuracy("weak", keep)
    assert weak > 0.55 and accuracy("mixed", f"{keep}:60,1:40") > weak - 0.08
