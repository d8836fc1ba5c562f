"""A Flower server and ten idle clients, on the model in a checkpoint.

`start_server` streams over gRPC, where the newer SuperLink and its nodes poll.
"""

import json
import subprocess
import sys
import time
from typing import Any

from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg
from safetensors.numpy import load_file

from bench.rivals.recipe import PER_ROUND, SERVED_ROUNDS

ADDRESS = "127.0.0.1:8471"  # in a network namespace of its own


class Idle(NumPyClient):  # type: ignore[misc]
    def fit(self, parameters: Any, config: Any) -> tuple[Any, int, dict[str, Any]]:
        return parameters, 100, {}


def serve(checkpoint: str) -> None:
    ends: list[float] = []
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=PER_ROUND,
        min_available_clients=PER_ROUND,
        initial_parameters=ndarrays_to_parameters([*load_file(checkpoint).values()]),
        evaluate_fn=lambda *_: ends.append(time.perf_counter()),
    )
    command = [sys.executable, "-m", "bench.rivals.flower_serving"]
    clients = [subprocess.Popen(command) for _ in range(PER_ROUND)]
    config = ServerConfig(SERVED_ROUNDS)
    start_server(server_address=ADDRESS, config=config, strategy=strategy)
    for client in clients:
        client.wait()
    print(json.dumps({"round_seconds": (ends[-1] - ends[1]) / (SERVED_ROUNDS - 1)}))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(sys.argv[1])
    else:
        start_client(server_address=ADDRESS, client=Idle().to_client(), max_retries=20)
