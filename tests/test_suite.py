"""The machinery of `make suite`, on tiny generated data."""

import gzip
import io
import json
import random
import tarfile

import numpy as np
import pytest
from PIL import Image

from experiments.suite import data, schedule, tables
from experiments.suite.__main__ import main
from experiments.suite.aims import Aim, aims_of, judge
from experiments.suite.execute import RunFailed, Runner, flags
from experiments.suite.files import write_json, write_whole
from experiments.suite.jobs import DEFAULT, JOBS, SLIM
from experiments.suite.plan import RECORD, START, Suite
from tests.support.program import BUILD, metrics_of, refract, snapshot

HEART, FEMNIST, TRAINED_START = JOBS[0], JOBS[7], JOBS[11]


def fedavg_of(job):
    return next(arm for arm in job.arms if arm.name == "fedavg")


def finish(run, **result):
    result = {"seconds": 0, "build": "a", **result}
    write_json(run.folder / RECORD, {"result": result})
    return result


def scores(score, loss=0.5):
    return {"score": score, "loss": loss}


def lines_of(path):
    return path.read_text().splitlines()


@pytest.fixture
def source(tmp_path):
    """A folder of data that has only the four hospitals."""
    draw = random.Random(1)
    for name in tables.HOSPITALS:
        rows = (f"{draw.gauss(i % 3, 1):.2f},{i},{i % 3}\n" for i in range(24))
        path = tmp_path / f"source/tables/heart-disease/processed.{name}.data"
        write_whole(path, "".join(rows))
    return tmp_path / "source"


def command(tmp_path, *words, **more):
    options = {"out": tmp_path / "runs", "build": BUILD, "jobs": 1, "cores": 1}
    return main([*words, *flags(options | {"rounds": 2, "seeds": 1} | more)])


def results_of(tmp_path):
    return json.loads((tmp_path / "runs/results.json").read_text())


def test_validation_alone_chooses_a_rate(tmp_path):
    suite, arm = Suite(tmp_path), fedavg_of(HEART)
    low, middle, high = suite.trials(HEART, arm)
    assert {run.options["seed"] for run in (low, middle, high)} == {0}
    finish(low, validation=scores(0.7, 0.1), test=scores(0.99))
    finish(middle, validation=scores(0.8, 0.6), test=scores(0.5))
    assert suite.ready(HEART, arm) == [high]

    for result, rate in [
        ({"diverged": "no usable update"}, 0.03),
        ({"validation": scores(0.8, 0.7)}, 0.03),
        ({"validation": scores(0.8, 0.4)}, 0.1),
    ]:
        finish(high, **result)
        runs = suite.ready(HEART, arm)
        assert [run.options["seed"] for run in runs] == [1, 2, 3]
        assert all(run.options["lr"] == rate and not run.tunes for run in runs)


def test_a_rival_with_the_default_optimiser_is_tuned_around_its_own_rate(tmp_path):
    suite = Suite(tmp_path)
    (own,) = suite.ready(FEMNIST, SLIM)
    assert "lr" not in own.options
    finish(own, lr=0.04, validation=scores(0.5))
    assert [run.options["lr"] for run in suite.ready(FEMNIST, SLIM)] == [0.02, 0.08]


def test_a_result_serves_only_its_own_flags_rounds_and_data(tmp_path):
    suite = Suite(tmp_path, seeds=(1,))
    finish(suite.finals(HEART, DEFAULT)[1], test=scores(0.9))
    assert not suite.ready(HEART, DEFAULT)
    assert Suite(tmp_path, (1,), rounds=101).ready(HEART, DEFAULT)
    assert not suite.run(HEART, DEFAULT, {"seed": 1, "decay": 0.1}).result
    write_whole(tmp_path / "data/heart.sha256", "of other rows")
    assert suite.ready(HEART, DEFAULT)


def test_fedavg_goes_first_and_a_failure_stops_only_what_needs_it(tmp_path):
    order = []

    def execute(run):
        order.append(run)
        if run.job == HEART and run.options.get("lr") == 0.1:
            raise RunFailed("the disk is full")
        return finish(run, validation=scores(0.5))

    jobs = (HEART, TRAINED_START)
    arms = [(job, arm) for job in jobs for arm in (DEFAULT, fedavg_of(job))]
    failed = schedule.complete(Suite(tmp_path, seeds=(1,)), arms, execute, cores=1)
    assert [(run.job.number, run.arm.name) for run in order] == [
        (12, START.name),
        *[(12, "fedavg")] * 4,
        *[(1, "fedavg")] * 3,
        (12, "default"),
        (1, "default"),
    ]
    assert failed == [order[7]]


def test_finished_runs_stay_and_a_partial_suite_is_reported(tmp_path, source, capsys):
    assert command(tmp_path, data=source, jobs="1,2", arms="fedavg") == 0
    assert "job 2 is left out" in capsys.readouterr().err
    (job,) = results_of(tmp_path)["jobs"]
    assert {aim["verdict"] for aim in job["aims"]} == {"pending"}
    fedavg = job["arms"]["fedavg"]
    assert len(fedavg["trials"]) == 3 and not any("test" in x for x in fedavg["trials"])
    last = metrics_of(tmp_path / "runs" / fedavg["runs"][0]["folder"])[-1]
    assert fedavg["score"]["mean"] == pytest.approx(100 * last["test_auc"])

    before = snapshot(tmp_path / "runs/01-heart")
    assert command(tmp_path, arms="fedavg") == 0
    assert command(tmp_path, "--report") == 0
    assert snapshot(tmp_path / "runs/01-heart") == before

    default = Suite(tmp_path / "runs", (1,), 2).finals(HEART, DEFAULT)[1]
    finish(default, test=scores(0.01, 9))
    assert command(tmp_path, "--report") == 1
    assert "**missed**" in (tmp_path / "runs/tables.md").read_text()


def test_a_run_that_was_cut_off_goes_on(tmp_path, source):
    suite = Suite(tmp_path / "runs", (1,), rounds=3)
    data.prepare(suite.folder, "heart", source, source)
    (run,) = suite.ready(HEART, DEFAULT)
    begun = flags(run.options | {"rounds": 2})
    refract("simulate", *begun, out=run.folder, how={"cwd": suite.folder})
    before = metrics_of(run.folder)
    assert suite.ready(HEART, DEFAULT) == [run]

    command(tmp_path, arms="default", rounds=3)
    *first, last = metrics_of(run.folder)
    assert first == before and run.result["test"]["score"] == last["test_auc"]
    cut = refract("eval", run.folder, data=suite.folder / "data/heart", keep=0.1)
    assert run.result["cut"] == scores(cut["auc"], cut["loss"])


def test_a_run_that_diverges_has_ended(tmp_path, source):
    suite = Suite(tmp_path / "runs", rounds=2)
    data.prepare(suite.folder, "heart", source, source)
    wild = {"seed": 1, "lr": 100, "clip-norm": 0, "batch": 1, "epochs": 3}
    run = suite.run(HEART, fedavg_of(HEART), wild)
    Runner(suite.folder, BUILD, tmp_path)(run)
    assert "diverged" in run.result


@pytest.mark.parametrize(
    ("measure", "bound", "differences", "verdict"),
    [
        ("score", -0.5, [-0.5, -0.5, -0.5], "met"),
        ("score", -0.5, [-0.5, -0.6, -0.7], "missed"),
        ("score", -0.5, [-3, 1, -0.4], "tie"),
        ("score", -0.5, [-1.6, 0, -0.8], "missed"),
        ("score", 2, [2, 3, 1.5], "met"),
        ("score", 2, [1, 3, 1.5], "tie"),
        ("score", 2, [1, 1.2, 1.4], "missed"),
        ("loss", 0.03, [-0.2, 0.02, 0.05], "met"),
        ("loss", 0.03, [0.04, 0.05, 0.06], "missed"),
        ("loss", 0.03, [0.2, -0.1, 0.05], "tie"),
        ("score", -0.5, [-9, -9], "pending"),
        ("score", -0.5, [9, 9, None], "missed"),
    ],
)
def test_verdicts_go_by_paired_differences(measure, bound, differences, verdict):
    theirs = {seed: {"test": scores(seed / 5, seed)} for seed in (1, 2, 3)}
    ours = {
        seed: {"diverged": ""}
        if gap is None
        else {"test": scores(seed / 5 + gap / 100, seed + gap)}
        for seed, gap in enumerate(differences, 1)
    }
    found = judge(Aim("a", "b", measure, bound), {"a": ours, "b": theirs}, (1, 2, 3))
    assert found["verdict"] == verdict
    if None not in differences:
        error = np.std(differences, ddof=1) / np.sqrt(len(differences))
        assert found["difference"] == pytest.approx(np.mean(differences))
        assert found["standard_error"] == pytest.approx(error, abs=1e-9)


def test_every_aim_is_about_arms_of_its_job():
    assert [job.number for job in JOBS] == list(range(1, 13))
    for job in JOBS:
        named = {name for aim in aims_of(job) for name in (aim.arm, aim.other) if name}
        assert named == {arm.name for arm in job.arms}


def test_gaps_take_the_mean_of_the_training_rows(tmp_path):
    for i, name in enumerate(tables.HOSPITALS):
        path = tmp_path / f"tables/heart-disease/processed.{name}.data"
        write_whole(path, f"{i},.5,0\n?,1,2\n{i + 2},1,1\n900,?,4\n")
    tables.heart(tmp_path / "out", tmp_path)
    training = ["x0,x1,label", "3,.5,0", "2.5,1,1", "5,1,1"]
    assert lines_of(tmp_path / "out/train/va.csv") == training
    assert lines_of(tmp_path / "out/test/va.csv")[1:] == ["900,0.833333,1"]


def test_credit_has_three_parties_and_no_id(tmp_path):
    folder = tmp_path / "tables/default-credit"
    folder.mkdir(parents=True)
    for name in (*tables.PARTIES, "test"):
        rows = gzip.compress(b"id,y,x0,x1\r\n77,1,0.5,-2\r\n")
        (folder / f"default_credit_homo_{name}.csv.gz").write_bytes(rows)
    tables.credit(tmp_path / "out", tmp_path)
    assert len(list(tmp_path.glob("out/train/*"))) == 3
    assert lines_of(tmp_path / "out/test/test.csv") == ["x0,x1,label", "0.5,-2,1"]


def test_mammography_deals_each_row_once(tmp_path):
    rows = (f"{i},'{1 if i == 3 else -1}'\n" for i in range(20))
    write_whole(tmp_path / "tables/mammography.csv", "".join(rows))
    tables.mammography(tmp_path / "out", tmp_path)
    held = ["3,1", "7,0", "11,0", "15,0", "19,0"]
    assert lines_of(tmp_path / "out/test/test.csv")[1:] == held
    sites = [lines_of(path)[1:] for path in tmp_path.glob("out/train/*")]
    assert [len(site) for site in sites] == [3] * 5
    dealt = {row for site in sites for row in site}
    assert dealt == {f"{i},0" for i in range(20) if i % 4 != 3}


def test_decoded_images_are_those_that_the_program_reads(tmp_path):
    draw, archive = np.random.default_rng(1), tmp_path / "cifar10-imagefolder.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("train/dog/1", "train/cat/2", "train/cat/1", "test/dog/1"):
            file, member = io.BytesIO(), tarfile.TarInfo(f"{name}.jpg")
            Image.fromarray(draw.integers(0, 256, (32, 32, 3), "u1")).save(file, "JPEG")
            member.size = file.tell()
            tar.addfile(member, io.BytesIO(file.getvalue()))
    data.prepare(tmp_path / "packed", "cifar", tmp_path, tmp_path)
    ours, theirs = (
        refract("data", x) for x in (tmp_path / "packed/data/cifar", archive)
    )
    assert ours["fingerprint"] == theirs["fingerprint"]

    with tarfile.open(archive) as tar:
        for member in tar:
            path = tmp_path / "source" / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(tar.extractfile(member).read())
    data.prepare(tmp_path / "unpacked", "cifar", tmp_path / "source", tmp_path)
    hashes = {data.fingerprint(tmp_path / x, "cifar") for x in ("packed", "unpacked")}
    assert len(hashes) == 1
