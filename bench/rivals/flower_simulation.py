"""Flower's simulation engine, with a Ray actor for each core."""

import functools

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from bench.rivals import workload
from bench.rivals.recipe import CLIENTS, PER_ROUND, ROUNDS

network = functools.cache(workload.network)


def fit(message: Message, context: Context) -> Message:
    net = network()
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    examples = workload.train(net, int(context.node_config["partition-id"]))
    content = {
        "arrays": ArrayRecord(net.state_dict()),
        "metrics": MetricRecord({"num-examples": examples}),
    }
    return Message(RecordDict(content), reply_to=message)


def conduct(grid: Grid, context: Context) -> None:
    net = network()
    strategy = FedAvg(PER_ROUND / CLIENTS, 0, PER_ROUND, min_available_nodes=CLIENTS)
    result = strategy.start(grid, ArrayRecord(net.state_dict()), ROUNDS)
    net.load_state_dict(result.arrays.to_torch_state_dict())
    workload.report(net)


def main() -> None:
    server, client = ServerApp(), ClientApp()
    server.main()(conduct)
    client.train()(fit)
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": 2, "include_dashboard": False},
    }
    run_simulation(server, client, CLIENTS, backend_config=backend)


if __name__ == "__main__":
    # By the module's own name, so that actors import it and keep their caches.
    from bench.rivals import flower_simulation

    flower_simulation.main()
