"""Small stand-ins for the files that the docs' commands name."""

import json
import shutil

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from bench.certify.problems import write_onnx, write_vnnlib
from tests.support.datasets import fashion
from tests.support.onnx_graphs import chain, constants
from tests.support.program import ROOT, refract

CLASSES = ("cat", "dog")


def picture(number):
    return Image.fromarray(fashion("t10k")[0][number, 6:22, 6:22]).convert("RGB")


def photos(path, kind="png"):
    for part, count in ("train", 24), ("test", 2):
        for label, name in enumerate(CLASSES):
            (path / part / name).mkdir(parents=True)
            for i in range(count):
                picture(2 * i + label).save(path / part / name / f"{i:04}.{kind}")


def recording(path, level=0):
    rows = np.random.default_rng(0).normal(level, size=(300, 3))
    np.savetxt(path, rows, "%.2f", ",", header="x,y,z", comments="")


def recordings(path):
    for level, activity in enumerate(("sit", "walk")):
        (path / activity).mkdir(parents=True)
        for person in range(4):
            recording(path / activity / f"sub_{person}.csv", level)


def table(path):
    path.write_text(
        "a,b,label\n" + "".join(f"{i},{i % 2},{i % 2}\n" for i in range(40))
    )


def leaf(path):
    images, labels = fashion("t10k")
    own = {
        "x": (images[:6].reshape(6, -1) / 255).round(2).tolist(),
        "y": labels[:6].tolist(),
    }
    path.mkdir()
    whole = {
        "users": ["a", "b"],
        "num_samples": [6, 6],
        "user_data": {"a": own, "b": own},
    }
    (path / "all.json").write_text(json.dumps(whole))


def play(path):
    line = "To be or not to be, that is the question.\n"
    path.write_text("".join(f"VOICE {x}:\n{line * 4}\n" for x in "ABCDEFGHIJ"))


def checkpoint(path, names=("first", "layer1", "layer2", "last")):
    save_file(constants(**{f"{name}.weight": (24, 24) for name in names}), path)


def hub_folder(path):
    path.mkdir(parents=True)
    checkpoint(path / "model.safetensors", ("wte", "wpe", "h.0", "h.1"))
    (path / "config.json").write_text('{"model_type": "gpt2"}')


def run_on(data, **flags):
    def make(path):
        provide(path.parents[1], data)
        usual = {"clients": 2, "rounds": 1, "width": 0.25, "partition": "iid"}
        refract("simulate", data=path.parents[1] / data, out=path, **usual | flags)

    return make


def run_file(path):
    provide(path.parent, "photos")
    path.write_text("data: photos\nclients: 4\n")


MAKERS = {
    "photos": photos,
    "my-photos": photos,
    "cifar10": lambda path: photos(path, "jpg"),
    "shoe.png": lambda path: picture(0).save(path),
    "motionsense": recordings,
    "recordings": recordings,
    "walk.csv": recording,
    "readings.csv": table,
    "femnist-leaf": leaf,
    "tinyshakespeare.txt": play,
    "my-run.yaml": run_file,
    "model.safetensors": checkpoint,
    "start.safetensors": checkpoint,
    "distilgpt2": hub_folder,
    "trained": lambda path: shutil.copytree(path.with_name("sent"), path),
    "net.onnx": lambda path: write_onnx(
        path, chain(("MatMul", "_ w")), constants(w=(2, 2)), [1, 2]
    ),
    "property.vnnlib": lambda path: write_vnnlib(
        path, np.zeros(2), np.ones(2), 2, "(>= Y_0 9)"
    ),
    "runs/a": run_on("photos"),
    "runs/b": run_on("photos", keep=0.4),
    "runs/gpt": hub_folder,
    "runs/motion": run_on("motionsense", window=128),
    "examples": lambda path: path.symlink_to(ROOT / "examples"),
    "client": lambda path: path.symlink_to(ROOT / "client"),
}


def provide(folder, word):
    """Makes what `word` names, or the folder that it lies in, if that is missing."""
    for name in word, word.split("/")[0]:
        if name in MAKERS and not (folder / name).exists():
            MAKERS[name](folder / name)
