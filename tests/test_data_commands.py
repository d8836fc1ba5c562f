"""Data of any format, through `data`, `simulate`, `launch`, `eval` and `predict`."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.support.datasets import fashion
from tests.support.program import attempt, refract, refusal

SIZES = {"ann": 40, "bob": 30, "cy": 20, "di": 10}


def write_leaf(path, shift_of_di=0):
    """Each user has one class, and 20 features of very unlike scales."""
    rng = np.random.default_rng(0)
    users = {}
    for i, (name, size) in enumerate(SIZES.items()):
        x = (rng.normal(size=(size, 20)) + i % 2) * 2.0 ** np.arange(20)
        x += shift_of_di * (name == "di")
        users[name] = {"x": x.tolist(), "y": [i % 2] * size}
    sizes = list(SIZES.values())
    path.write_text(
        json.dumps({"users": list(SIZES), "num_samples": sizes, "user_data": users})
    )
    return path


@pytest.fixture
def leaf(tmp_path):
    return write_leaf(tmp_path / "people.json")


def assert_same_tensors(a, b):
    first, second = (load_file(run / "model.safetensors") for run in (a, b))
    np.testing.assert_equal(first, second)


def test_data_shows_owners_and_their_skew(leaf):
    found = refract("data", leaf, partition="natural")
    assert (found["format"], found["shape"]) == ("LEAF", [20, 1, 1])
    assert dict(zip(found["owners"], found["owner_counts"], strict=True)) == SIZES
    assert found["class_counts"] == [60, 40]
    assert found["partition"]["sizes"] == list(SIZES.values())
    assert found["partition"]["skew"] == pytest.approx(0.5)
    assert "ann (40)" in attempt("data", leaf).stdout


def test_owners_are_merged_in_balance_and_never_split(leaf, data):
    merged = refract("data", leaf, partition="natural", clients=2)
    assert merged["partition"]["sizes"] == [50, 50]
    starved = refract("data", leaf, partition="natural", validation=0.9)["partition"]
    assert min(starved["sizes"]) >= 1
    assert sum(starved["sizes"]) + starved["validation_examples"] == 100
    assert "4 owners are too few" in refusal(
        "data", leaf, partition="natural", clients=5
    )
    assert "whose each example is" in refusal("data", data, partition="natural")


def test_bad_test_owners_are_refused(leaf):
    assert "'eve' is neither" in refusal("data", leaf, test_owners="ann,eve")
    assert "no owner to train on" in refusal("data", leaf, test_owners=",".join(SIZES))


def test_held_out_owners_reach_neither_weights_nor_scaling(leaf, tmp_path):
    for name, path in ("a", leaf), ("b", write_leaf(tmp_path / "b.json", 1000)):
        refract("simulate", data=path, out=tmp_path / name, rounds=1, test_owners="di")
    assert_same_tensors(tmp_path / "a", tmp_path / "b")
    lines = (tmp_path / "a/run.yaml").read_text().splitlines()
    stored = dict(line.split(": ", 1) for line in lines[1:])
    assert (stored["model"], stored["clients"]) == ("mlp", "3")
    assert stored["scaling"].count(",") == 2 * 19


def test_launch_equals_simulate_and_eval_scores_the_same_people(leaf, tmp_path):
    flags = {"data": leaf, "partition": "natural", "test_owners": 0.25}
    for command in "simulate", "launch":
        refract(
            command, out=tmp_path / command, rounds=2, seed=5, validation=0.1, **flags
        )
    assert_same_tensors(tmp_path / "simulate", tmp_path / "launch")
    (held,) = refract("data", leaf, test_owners=0.25, seed=5)["test_owners"]
    score = refract("eval", tmp_path / "simulate", data=leaf, test_owners=0.25)
    assert score["examples"] == SIZES[held]


def test_archive_reads_as_its_folder_and_is_named_in_errors(data, tmp_path):
    shutil.copytree(data, tmp_path / "tree/inner")
    archive = shutil.make_archive(tmp_path / "good", "zip", tmp_path / "tree")
    assert refract("data", archive) == refract("data", data)
    (tmp_path / "tree/inner/train-labels-idx1-ubyte").unlink()
    archive = shutil.make_archive(tmp_path / "bad", "tar", tmp_path / "tree")
    assert f"{archive}/inner/train-images" in refusal("data", archive)


@pytest.mark.parametrize(
    ("contents", "words"),
    [(b"<!DOCTYPE html>\n<html>", "a web page"), (b"PAR1\0\0", "Python package")],
)
def test_what_is_no_data_is_explained(tmp_path, contents, words):
    (tmp_path / "data.csv").write_bytes(contents)
    assert words in refusal("data", tmp_path / "data.csv")


@pytest.mark.parametrize("keep", [1, 0.2])
def test_predict_agrees_with_eval(trained, data, keep):
    found = refract("predict", trained, data, top=1, keep=keep)["predictions"]
    guesses = [int(p["classes"][0]) for p in found]
    accuracy = refract("eval", trained, data=data, keep=keep)["accuracy"]
    assert np.mean(guesses == fashion("t10k")[1][-400:]) == pytest.approx(accuracy)


def test_predict_takes_images_folders_and_arrays_alike(trained, tmp_path):
    image = fashion("t10k")[0][0]
    Image.fromarray(image).save(tmp_path / "a.png")
    np.save(tmp_path / "x.npy", np.stack([image]))
    inputs = tmp_path / "a.png", tmp_path, tmp_path / "x.npy"
    a, b, c = refract("predict", trained, *inputs, top=99)["predictions"]
    assert a == b and a["probabilities"] == c["probabilities"]
    assert sum(a["probabilities"]) == pytest.approx(1)
    assert "absent.png" in refusal("predict", trained, tmp_path / "absent.png")
