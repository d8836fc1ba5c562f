"""AUC, macro F1, balanced accuracy and confusion, held to scikit-learn's."""

import json
import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn import metrics
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import refract as package
from tests.support import torch_runs
from tests.support.binding import SMALL, nudge, small_model
from tests.support.browser import (
    MARKUP,
    PHONE,
    browser_fixture,  # noqa: F401
    fits_its_window,
    lines_of,
    sign_in,
    visit,
)
from tests.support.mpi import mpirun
from tests.support.program import BUILD, attempt, metrics_of, refract
from tests.support.serving import TINY, all_end, enrol, lab_fixture  # noqa: F401

pytestmark = pytest.mark.filterwarnings(
    "ignore:y_pred contains classes", "ignore:A single label", "ignore:a shard at keep"
)

SITES = ["north", "south", MARKUP]


def counted(labels, guesses):
    return {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
    }


def auc_of(labels, table):
    present, classes = np.unique(labels), table.shape[1]
    if len(present) == 1:
        return None
    if classes == 2:
        return metrics.roc_auc_score(labels, table[:, 1])
    if len(present) == classes:
        return metrics.roc_auc_score(labels, table, multi_class="ovr")
    return np.mean([metrics.roc_auc_score(labels == k, table[:, k]) for k in present])


def check(found, labels, table, auc_within=1e-9):
    guesses, classes = table.argmax(1), table.shape[1]
    commonest = np.full_like(labels, np.bincount(labels).argmax())
    expected = counted(labels, guesses)
    expected |= {f"baseline_{k}": x for k, x in counted(labels, commonest).items()}
    assert {k: found[k] for k in expected} == pytest.approx(expected, abs=1e-9)
    assert found["auc"] == pytest.approx(auc_of(labels, table), abs=auc_within)
    if classes <= 16 or "confusion" in found:
        matrix = metrics.confusion_matrix(labels, guesses, labels=range(classes))
        assert found["confusion"] == matrix.tolist()


def behind(prefix, record):
    return {
        k.removeprefix(prefix): x for k, x in record.items() if k.startswith(prefix)
    }


def write_sites(path, shares, rows=900, seed=0):
    """Few distinct rows, so that many probabilities tie."""
    random = np.random.default_rng(seed)
    labels = random.permutation(
        np.repeat(range(len(shares)), np.dot(shares, rows).astype(int))
    )
    cells = (random.normal(size=(len(labels), 3)) + labels[:, None] * 0.7).round()
    owners = random.choice(SITES, len(labels))
    lines = [
        f"{a},{b},{c},{o},c{y}\n"
        for (a, b, c), o, y in zip(cells, owners, labels, strict=True)
    ]
    path.write_text("a,b,c,owner,label\n" + "".join(lines))
    return labels, owners


def train(folder, **flags):
    usual = TINY | {"data": folder / "train.csv", "clients": 3, "rounds": 2}
    return refract("simulate", **usual | {"out": folder / "run"} | flags)


def predicted(model, path, classes, **flags):
    answers = refract("predict", model, path, top=classes, **flags)["predictions"]
    assert [x["index"] for x in answers] == list(range(len(answers)))
    return np.array(
        [np.take(x["probabilities"], np.argsort(x["classes"])) for x in answers]
    )


# ---- The built-in evaluator ---------------------------------------------------


@pytest.mark.parametrize(
    "shares", [(0.9, 0.1), (0.5, 0.3, 0.2), (0.6, 0, 0.395, 0.005), (1, 0)], ids=str
)
def test_eval_and_the_metrics_equal_scikit_learns(tmp_path, shares):
    classes, test = len(shares), tmp_path / "test.csv"
    write_sites(tmp_path / "train.csv", [1 / classes] * classes)
    labels, owners = write_sites(test, shares, seed=1)
    summary = train(tmp_path, test=test, record="cut", keep="0.2,1", per_round=3)
    (line,) = metrics_of(run := tmp_path / "run")[-1:]
    table = predicted(run, test, classes)
    for found in (
        refract("eval", run, data=test),
        behind("test_", line),
        behind("test_", summary),
    ):
        check(found, labels, table)
        assert found["owners"] == len(found["by_owner"]) == 3
        accuracies = [x["accuracy"] for x in found["by_owner"]]
        assert accuracies == sorted(accuracies)
        for own in found["by_owner"]:
            mine = owners == own["owner"]
            check(own, labels[mine], table[mine])
            assert own["loss"] == pytest.approx(
                -np.log(table[mine, labels[mine]]).mean(), rel=1e-4
            )
    cut = predicted(run, test, classes, keep=0.2)
    check(behind("cut_test_", line), labels, cut)
    by_keep = {x["keep"]: x for x in line["cut_test_by_keep"]}
    check(by_keep[0.2], labels, cut)
    check(by_keep[1], labels, table)


@pytest.mark.parametrize(
    "how", [{"threads": 3}, {"under": mpirun(3)}], ids=["threads", "ranks"]
)
def test_scores_are_the_same_on_any_threads_and_ranks(tmp_path, how):
    if "under" in how and not (BUILD / "librefract-mpi.so").exists():
        pytest.skip("MPI is not built")
    write_sites(tmp_path / "train.csv", [0.5, 0.3, 0.2], rows=2000)
    flags = {"validation": 0.4, "holdout": 0.2, "rounds": 10, "width": 0.5}
    alone = train(tmp_path, **flags)
    shared = train(tmp_path, out=tmp_path / "other", **flags | how)
    for prefix in "validation_", "holdout_":
        assert behind(prefix, alone) == behind(prefix, shared)
        assert alone[prefix + "auc"] > 0.6 and alone[prefix + "owners"] == 3


def test_a_text_has_counts_over_its_positions_and_no_auc(tmp_path):
    (text := tmp_path / "a.txt").write_text("aab" * 400)
    flags = {"data": text, "test": text, "window": 6, "width": 0.25, "rounds": 1}
    found = behind(
        "test_", refract("simulate", out=tmp_path / "run", clients=2, **flags)
    )
    matrix = np.array(found["confusion"])
    assert matrix.sum() == 6 * found["examples"] and found["auc"] is None
    assert np.trace(matrix) / matrix.sum() == pytest.approx(found["accuracy"])
    assert found["baseline_accuracy"] == pytest.approx(2 / 3)


def test_a_line_lists_the_worst_owners_and_eval_all(tmp_path):
    rows = [f"{i % 7},{i % 5},o{i % 150},{i % 2}\n" for i in range(900)]
    (path := tmp_path / "train.csv").write_text("a,b,owner,label\n" + "".join(rows))
    line = train(tmp_path, test=path)
    everyone = refract("eval", tmp_path / "run", data=path)["by_owner"]
    assert line["test_owners"] == len(everyone) == 150
    assert line["test_by_owner"] == everyone[:100]


# ---- A model that always says no ------------------------------------------------


@pytest.fixture(scope="module", name="naysayer")
def naysayer_fixture(tmp_path_factory):
    """Flags that go on from such a model, on 97% negatives, without changing it."""
    folder = tmp_path_factory.mktemp("naysayer")
    write_sites(data := folder / "train.csv", [0.97, 0.03], rows=1000)
    train(folder)
    with safe_open(trained := folder / "run/model.safetensors", "np") as file:
        metadata = file.metadata()
    tensors = {
        k: np.zeros_like(x) if len(x) == 2 else x for k, x in load_file(trained).items()
    }
    (bias,) = (x for x in tensors.values() if x.shape == (2,))
    bias[0] = 3.5
    save_file(tensors, init := folder / "no.safetensors", metadata)
    flags = {"init": init, "data": data, "test": data, "clients": 3, "rounds": 1}
    return flags | {"lr": 1e-12, "keep": 1, "threads": 1}


def test_the_terminal_shows_a_model_that_always_says_no(naysayer, tmp_path):
    for done in (
        attempt("eval", naysayer["init"], data=naysayer["data"]),
        attempt("simulate", out=tmp_path / "run", **naysayer),
    ):
        assert re.search(
            r"accuracy +97.00% +\(always the commonest class: 97.00%", done.stdout
        )
        assert re.search(r"balanced.* 50.00%", done.stdout)
        assert re.search(r"970 +0 +c0\n +30 +0 +c1\n", done.stdout)
        assert "example the same class" in done.stderr and "north" in done.stdout
    (grid := tmp_path / "grid.yaml").write_text("sweep:\n  seed: [1]\n")
    table = attempt("sweep", grid, out=tmp_path / "sweep", **naysayer)
    assert re.search("test % +commonest % +balanced % +macro F1 +AUC", table.stdout), (
        table.stderr
    )
    assert re.search("97.00 +97.00 +50.00 +0.492 +0.500", table.stdout)


def shows_the_naysayer(page):
    expect(page.locator("#figures")).to_contain_text("the commonest class gets 97%")
    card = page.locator("#test-scores")
    expect(card.locator(".alert")).to_contain_text("“c0” for every example")
    assert card.locator(".matrix td").all_inner_texts() == ["970", "0", "30", "0"]
    expect(card).to_contain_text(MARKUP)
    assert lines_of(page, "test_accuracy")["Always the commonest class"][0]["y"] == 0.97
    expect(page.locator("#holdout-scores")).to_contain_text("Always the commonest")
    assert fits_its_window(page)


def test_the_pages_show_a_model_that_always_says_no(naysayer, lab, browser):
    server = lab.serve(stay=True, holdout=0.4, **naysayer | {"clients": 2})
    data = naysayer["data"]
    all_end(*(lab.client(server, data, name=name) for name in ("kitchen", "hall")))
    with visit(browser, server.url) as page:
        sign_in(page, server.operator)
        shows_the_naysayer(page)
        expect(page.locator("#holdout-scores")).to_contain_text("kitchen")
        expect(page.locator("#devices")).to_contain_text("balanced 50%")
    assert "north" not in json.dumps(server.status())
    server.ask("GET", "/v1/scores", server.token).refuses(401)
    server.stop()
    assert "kitchen" not in (lab.run / "report.html").read_text()
    with visit(browser, (lab.run / "report.html").as_uri(), **PHONE) as page:
        shows_the_naysayer(page)


# ---- Devices' sums --------------------------------------------------------------


def pooled_of(run):
    return json.loads((run / "holdout.jsonl").read_text().splitlines()[-1])


def test_a_served_run_has_the_scores_of_a_simulation(lab, data):
    flags = TINY | {"data": data, "clients": 3, "rounds": 2, "holdout": 0.3}
    server = lab.serve(stay=True, **flags)
    all_end(*lab.parts(server, data, 3))
    lab.simulated(**flags)
    simulated = behind("holdout_", metrics_of(lab.folder / "simulated")[-1])
    (own,) = server.status()["classes"]
    server.stop()
    served = behind("holdout_", pooled_of(lab.run))
    for key in "auc", "macro_f1", "balanced_accuracy", "confusion", "by_owner":
        assert served[key] == simulated[key]
    assert served["loss"] == pytest.approx(simulated["loss"], rel=1e-9)
    assert own["score"]["auc"] == served["auc"] > 0.6
    assert lab.resume(server, stay=True).status()["classes"] == [own]


SUMS = {"round": 1, "examples": 10, "loss": 1, "accuracy": 0.8}
SUMS |= {"totals": [6, 6, 5, 4, 4, 3], "confusion": [5, 1, 1, 3]}
HISTOGRAM = {"shift": 11, "bins": [7, 9], "positives": [1, 3], "negatives": [5, 1]}


def test_the_server_checks_sums_and_says_whom_they_cover(lab):
    server = lab.serve_checkpoint(clients=2, holdout=0.2, stay=True)
    new, plain = enrol(server, ["new", "plain"], evaluates=True)
    for device in new, plain:
        device.work()
    assert new.task("EVALUATE").wants_sums
    histograms = [
        {"shift": 24},
        {"bins": [9, 7]},
        {"bins": [7, 2**31]},
        {"positives": [4]},
        {"positives": [2**64 - 1, 5]},
        {"negatives": [5, 2]},
        {
            "bins": range(9000),
            "positives": [4] + [0] * 8999,
            "negatives": [6] + [0] * 8999,
        },
    ]
    for change in [
        {"totals": [6, 6, 5, 4, 4]},
        {"totals": [6, 6, 7, 4, 4, 3]},
        {"totals": [0] * 6, "confusion": [0] * 4},
        {"totals": [1] * 3 * 65537, "confusion": []},
        {"totals": []},
        {"confusion": [4, 2, 1, 3]},
        {"histograms": [HISTOGRAM] * 2},
        *({"histograms": [HISTOGRAM | x]} for x in histograms),
        *({"named": [{"name": x}]} for x in ("", "<b>", "device", "a" * 33)),
        {"named": [{"name": "dice", "mean": np.inf}]},
        {"named": [{"name": f"s{i}"} for i in range(17)]},
    ]:
        new.poll(score=SUMS | change).refuses(400)
    new.ask("POST", "/v1/task", headers={"Content-Length": 2**20 + 1}).refuses(413)
    new.task("FINISHED", score=SUMS | {"histograms": [HISTOGRAM]})
    plain.task("FINISHED", score={"round": 1, "examples": 30, "accuracy": 0.4})
    server.stop()
    found = behind("holdout_", pooled_of(lab.run))
    assert (found["examples"], found["auc_examples"], found["accuracy"]) == (
        40,
        10,
        0.5,
    )
    by_bins = metrics.roc_auc_score([1] * 4 + [0] * 6, [7, 9, 9, 9, 7, 7, 7, 7, 7, 9])
    assert found["auc"] == pytest.approx(by_bins)


def test_a_private_runs_pooled_scores_are_the_operators(lab, data):
    private = {"dp_epsilon": 8, "clients": 2, "per_round": 2, "rounds": 1}
    server = lab.serve(data=data, holdout=0.3, stay=True, **TINY | private)
    all_end(*lab.parts(server, data, 2))
    assert "auc" not in json.dumps(server.status())
    server.stop()
    assert pooled_of(lab.run)["holdout_auc"] > 0
    assert (lab.run / "holdout.jsonl").stat().st_mode & 0o777 == 0o600


# ---- Python -----------------------------------------------------------------------


def scored(folder, evaluate_client, evaluate=None, **options):
    return package.simulate(
        out=folder,
        init=small_model(),
        train=nudge,
        evaluate=evaluate,
        evaluate_client=evaluate_client,
        holdout=0.2,
        **SMALL | {"rounds": 1} | options,
    ).metrics[-1]


def report_on(task, labels, table):
    for part in np.array_split(np.arange(len(labels)), 3):
        task.add_predictions(labels[part], table[part])
    return package.Report(len(labels), 1.0, np.mean(table.argmax(1) == labels))


# Classes, examples, the rarest's share, and what is done to the logits.
MODELS = {
    "ordinary": (2, 3000, 0.3, lambda z: z),
    "rare": (2, 60000, 0.0002, lambda z: z - [0, 8]),
    "confident": (2, 60000, 0.01, lambda z: 12 * z),
    "confident of no": (2, 5000, 0.01, lambda z: 3 * z - [0, 40]),
    "hardly trained": (2, 600, 0.03, lambda z: z / 1e4 - [0, 3.5]),
    "tied": (3, 2000, 0.1, np.round),
    "absent": (5, 500, 0, lambda z: z),
    "ten": (10, 20000, 0.001, lambda z: 8 * z),
    "many": (128, 2000, 0.001, lambda z: 5 * z),
}


@pytest.mark.binding
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", MODELS)
def test_pooled_histograms_give_the_auc_within_two_thousandths(tmp_path, kind, seed):
    classes, count, rarest, distort = MODELS[kind]
    random = np.random.default_rng(seed)
    shares = [(1 - rarest) / (classes - 1)] * (classes - 1) + [rarest]
    labels = random.choice(classes, count, p=shares)
    logits = distort(random.normal(size=(count, classes)) + np.eye(classes)[labels])
    table = torch.tensor(logits).softmax(1).float().numpy()
    parts = np.array_split(np.argsort(labels + random.normal(size=count)), 6)
    line = scored(
        tmp_path,
        lambda task, c: report_on(task, labels[parts[c]], table[parts[c]]),
        lambda task: report_on(task, labels, table),
        clients=6,
        keep="0.25,0.5",
    )
    check(behind("test_", line), labels, table)
    check(behind("holdout_", line), labels, table, auc_within=0.002)
    for group in line["holdout_by_keep"] if classes <= 10 else []:
        members = [
            x["owner"] for x in line["holdout_by_owner"] if x["keep"] == group["keep"]
        ]
        own = np.concatenate([parts[int(x.split("-")[1])] for x in members])
        check(group, labels[own], table[own], auc_within=0.002)


@pytest.mark.binding
def test_a_line_stays_short_with_the_most_classes_and_many_clients(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(65000, 65536, (120, 20))
    guesses = np.where(random.random(labels.shape) < 0.5, labels, labels - 1)

    def evaluate(task, c):
        task.add_predictions(labels[c], guesses=guesses[c], classes=65536)
        return package.Report(20, 1.0, np.mean(labels[c] == guesses[c]))

    found = behind("holdout_", scored(tmp_path, evaluate, clients=120, per_round=2))
    expected = counted(labels.ravel(), guesses.ravel())
    assert {k: found[k] for k in expected} == pytest.approx(expected)
    assert (found["owners"], len(found["by_owner"])) == (120, 100)
    assert (tmp_path / "metrics.jsonl").stat().st_size < 50_000


@pytest.mark.binding
def test_a_client_with_few_examples_gives_no_counts(tmp_path):
    labels, table = np.arange(10) % 2, np.tile(np.float32([0.6, 0.4]), (10, 1))
    sizes = [9, 10, 1]
    line = scored(
        tmp_path, lambda task, c: report_on(task, labels[: sizes[c]], table[: sizes[c]])
    )
    assert (line["holdout_examples"], line["holdout_counted_examples"]) == (20, 10)
    assert [x["examples"] for x in line["holdout_by_owner"] if "confusion" in x] == [10]


@pytest.mark.binding
def test_scores_of_the_users_own_are_means_by_examples(lab, browser):
    def report(examples, dice):
        return package.Report(examples, 1.0, scores={"dice": dice, "none": np.nan})

    out = lab.folder / "simulated"
    line = scored(out, lambda _, c: report(c + 1, c), lambda _: report(5, 0.25))
    assert (line["test_dice"], line["holdout_dice"]) == (0.25, pytest.approx(8 / 6))
    assert "test_none" not in line
    with visit(browser, (out / "report.html").as_uri()) as page:
        expect(page.locator("#test-scores")).to_contain_text("Dice")
        assert [p["y"] for x in lines_of(page, "test_dice").values() for p in x] == [
            0.25
        ]

    server = lab.serve_checkpoint(clients=1, holdout=0.2)
    callbacks = lambda _: package.Report(1, 1.0), lambda _: report(7, 0.75)
    with package.Client(*callbacks, server=server.url, token=server.token) as client:
        client.run()
    server.ends()
    assert pooled_of(lab.run)["holdout_dice"] == 0.75
    assert json.loads((lab.run / "evaluations.jsonl").read_text())["dice"] == 0.75


@pytest.mark.binding
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t: {"loss": 1}, "reserved"),
        (lambda t: {"My score": 1}, "small letter"),
        (lambda t: {"dice": np.inf}, "is inf"),
        (lambda t: t.add_predictions([2], [0.5]), "from 0 to 1"),
        (lambda t: t.add_predictions([0.5], [0.5]), "one integer"),
        (lambda t: t.add_predictions([0], [[2.0, -1.0]]), "a probability"),
        (lambda t: t.add_predictions([0, 1], [0.5]), "as many"),
        (lambda t: t.add_predictions([0], guesses=[0]), "guesses and classes"),
        (lambda t: [t.add_predictions([0], [[0.1] * n]) for n in (2, 3)], "follow"),
    ],
)
def test_bad_scores_are_refused_with_their_cause(tmp_path, mistake, words):
    with pytest.raises(package.InputError, match=words):
        scored(tmp_path, lambda task, _: package.Report(1, 1.0, scores=mistake(task)))


@pytest.mark.binding
@pytest.mark.parametrize("outputs", [1, 3])
def test_pytorch_gives_the_standard_scores(tmp_path, outputs):
    torch.manual_seed(0)
    x, model = torch.randn(200, 6), torch_runs.mlp(outputs)
    y = x[:, :3].argmax(1).clamp(max=max(outputs - 1, 1))

    def binary(z, labels):
        return F.binary_cross_entropy_with_logits(z[:, 0], labels.float())

    data, loss = TensorDataset(x, y), binary if outputs == 1 else None
    run = torch_runs.simulate(
        model, [data], data, out=tmp_path, loss=loss, holdout=0.3, keep=1
    )
    logits = model(x).detach()
    table = (F.pad(logits, (1, 0)) if outputs == 1 else logits).softmax(1).numpy()
    line = run.metrics[-1]
    check(behind("test_", line), y.numpy(), table, auc_within=1e-3)
    assert np.sum(line["holdout_confusion"]) == line["holdout_examples"] > 30
    assert line["holdout_auc"] is not None
