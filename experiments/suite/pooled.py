"""A table's peer: scikit-learn on all the training rows. Prints its test scores."""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def examples(folder: Path) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    files = sorted(folder.glob("*.csv"))
    rows = np.vstack([np.loadtxt(path, delimiter=",", skiprows=1) for path in files])
    return rows[:, :-1], rows[:, -1]


def main() -> None:
    options = json.loads(sys.argv[2])
    network = MLPClassifier((128,), early_stopping=True, random_state=options["seed"])
    model = make_pipeline(StandardScaler(), network)
    model.fit(*examples(Path(options["data"], "train")))
    features, labels = examples(Path(options["data"], "test"))
    chances = model.predict_proba(features)[:, 1]
    auc, loss = roc_auc_score(labels, chances), log_loss(labels, chances)
    print(json.dumps({"test_auc": auc, "test_loss": loss}))


if __name__ == "__main__":
    main()
