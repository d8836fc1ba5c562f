"""Columns matched to a model's by name, and options that a format cannot use."""

import csv
import json

import numpy as np
import pytest
from safetensors import safe_open

from tests.support.program import metrics_of, refract, refusal
from tests.support.serving import (
    lab_fixture,  # noqa: F401
    tensor_bytes,
)

NAMES = ['size, "net"', "größe\\温度", "x", "y"]
HEADER = [*NAMES, "label"]
SHUFFLED = ["label", NAMES[1], "x", NAMES[0], "y"]
RUN = {"rounds": 1, "clients": 1, "width": 0.1, "threads": 1}


def write(path, columns=HEADER, header=True):
    """A column holds the same values wherever it stands."""
    labels = np.repeat([0, 1], 12)
    values = np.random.default_rng(0).normal(labels, size=(4, 24))
    known = {name: values[i] * 3**i for i, name in enumerate(NAMES)}
    known |= {"label": labels, "grade": labels}
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerows([columns] if header else [])
        rows.writerows(zip(*(known.get(c, values[0]) for c in columns), strict=True))
    return path


def recorded(run):
    with safe_open(run / "model.safetensors", "np") as file:
        return json.loads(file.metadata().get("refract.features", "null"))


def guesses(run, path):
    found = refract("predict", run, path)["predictions"]
    return [(p["classes"], p["probabilities"]) for p in found]


@pytest.fixture(name="fitted", scope="module", params=[{}, {"window": 4}], ids=str)
def fitted_fixture(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = write(folder / "a.csv")
    refract("simulate", data=data, out=folder / "run", **RUN, **request.param)
    return folder / "run", data


def test_columns_go_by_name_and_without_a_header_by_place(fitted, tmp_path):
    run, data = fitted
    assert recorded(run) == NAMES
    score, answers = refract("eval", run, data=data), guesses(run, data)
    for other in (
        write(tmp_path / "shuffled.csv", SHUFFLED),
        write(tmp_path / "renamed.csv", [NAMES[1], "grade", NAMES[0], "x", "y"]),
        write(tmp_path / "bare.csv", header=False),
    ):
        assert refract("eval", run, data=other) == score
        assert guesses(run, other) == answers
    assert guesses(run, write(tmp_path / "new.csv", SHUFFLED[1:])) == answers


def test_a_missing_or_extra_feature_is_named(fitted, tmp_path):
    run, data = fitted
    path = tmp_path / "b.csv"
    for columns, name in [
        (HEADER[1:], NAMES[0]),
        (["other", *HEADER[1:]], NAMES[0]),
        (["other", *NAMES], "other"),
        (["other", *NAMES, "grade"], "other"),
        (["other", *HEADER], "other"),
    ]:
        write(path, columns)
        assert f"'{name}'" in refusal("eval", run, data=path)
        assert f"'{name}'" in refusal("predict", run, path)
        assert f"'{name}'" in refusal("data", data, test=path)
    assert refract("eval", run, data=path, ignore="other")


def test_a_run_matches_its_test_set(tmp_path):
    data, other = write(tmp_path / "a.csv"), write(tmp_path / "b.csv", SHUFFLED)
    refract("simulate", data=data, test=other, out=tmp_path / "run", **RUN)
    score = refract("eval", tmp_path / "run", data=data)
    assert metrics_of(tmp_path / "run")[-1]["test_loss"] == pytest.approx(score["loss"])


def test_a_client_takes_the_names_from_the_server(fitted, lab):
    run, data = fitted
    flags = {"init": run, "rounds": 1, "clients": 1}
    server = lab.serve(**flags)
    path = write(lab.folder / "b.csv", ["other", *HEADER[1:]])
    client = lab.client(server, path, name="client-0", state=lab.folder / "state")
    client.says(f"lacks the model's feature '{NAMES[0]}'")
    client.stop()
    server.stop()

    for name, table in ("a", data), ("b", write(path, SHUFFLED)):
        server = lab.serve(name, **flags)
        lab.client(server, table, name="one", state=lab.folder / f"{name}.state").ends()
        server.ends()
    assert tensor_bytes(lab.folder / "a") == tensor_bytes(lab.folder / "b")
    assert tensor_bytes(lab.folder / "a") != tensor_bytes(run)


def test_names_that_repeat_pair_off_in_order(tmp_path):
    data, run = write(tmp_path / "a.csv", ["x", "y", "x", "grade"]), tmp_path / "run"
    refract("simulate", data=data, ignore=1, out=run, **RUN)
    assert recorded(run) == ["y", "x"]
    assert refract("eval", run, data=data, ignore=1)


def test_a_model_without_names_goes_by_place(tmp_path):
    bare, named = write(tmp_path / "a.csv", header=False), write(tmp_path / "b.csv")
    run = tmp_path / "run"
    refract("simulate", data=bare, out=run, **RUN)
    assert recorded(run) is None
    assert refract("eval", run, data=named) == refract("eval", run, data=bare)


def test_long_names_are_recorded(tmp_path):
    names = ["n" * 40000, "x"]
    data = write(tmp_path / "a.csv", [*names, "label"])
    refract("simulate", data=data, out=tmp_path / "run", **RUN)
    assert recorded(tmp_path / "run") == names


@pytest.mark.parametrize("option", ["label", "owner", "ignore", "window", "stride"])
def test_an_option_that_the_format_cannot_use_is_refused(data, option):
    assert f"so --{option} does not apply" in refusal("data", data, **{option: 2})


def test_an_option_may_be_for_the_test_set_alone(tmp_path):
    arrays = tmp_path / "a.npz"
    np.savez(arrays, x=np.eye(4, dtype=np.float32), y=[0, 1, 0, 1])
    test = write(tmp_path / "b.csv", ["other", *HEADER])
    assert "read as NumPy, so --ignore" in refusal("data", arrays, ignore="other")
    assert refract("data", arrays, test=test, ignore="other")["test_examples"] == 24
