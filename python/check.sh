#!/bin/sh
# Installs a wheel into a scratch environment, as a user would, and uses it
# from outside the checkout. pip needs an index for NumPy.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

/usr/bin/python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check "$1"
cd "$scratch"
unset REFRACT_BUILD PYTHONPATH
venv/bin/python - <<'END'
import importlib.metadata
import numpy as np
import refract

def train(task, client):
    task.tensors["w"].u *= 0.5
    return refract.Report(1, 0.0)

assert refract.__version__ == importlib.metadata.version("refract-fl")
init = {"w": np.diag(np.float32([8, 4, 0.2, 0.1]))}
run = refract.simulate(out="run", init=init, train=train, clients=2, rounds=1,
                       keep=0.5, factorize="w", strategy="top-n", quiet=True)
assert np.allclose(refract.spectrum(run.model)["w"][:2], [4, 2])
END
venv/bin/refract spectrum run >/dev/null
echo "python-check: $(venv/bin/refract --version) installs and works"
