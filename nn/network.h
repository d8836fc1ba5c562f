/* Everything about a model but its weights: the graph, the names of its
 * classes and features, and the scaling of its input. A checkpoint carries them
 * all. */
#ifndef RF_NN_NETWORK_H
#define RF_NN_NETWORK_H

#include "nn/architecture.h"
#include "nn/names.h"

/* Metadata keys; docs/formats.md describes them. */
#define RF_KEY_ARCHITECTURE "refract.architecture"
#define RF_KEY_INPUT "refract.input"
#define RF_KEY_SCALING "refract.scaling"

/* Start it zeroed. */
typedef struct {
    rf_graph graph;
    rf_strings classes;
    rf_scaling scaling;
    rf_strings features; /* a table's columns, in the input's order; or none */
} rf_network;

void rf_network_clear(rf_network *network);

static inline rf_extent rf_network_input(const rf_network *network)
{
    return network->graph.nodes[0].extent;
}

/* Checks that the examples have the network's kind and shape, and no more
 * classes. */
rf_status rf_network_accepts(const rf_network *network, const rf_dataset *data,
                             rf_error *err);

/* To and from a model's metadata. After a recall the caller clears the
 * network, whatever the outcome. */
rf_status rf_network_record(rf_model *model, const rf_network *network,
                            rf_error *err);
rf_status rf_network_recall(rf_network *network, const rf_model *model,
                            rf_error *err);

/* Fresh weights as PyTorch makes them: uniform within 1 / sqrt(fan-in), and
 * standard normal in a table. Each tensor's depend on the seed and its name
 * alone. */
rf_status rf_network_initialize(rf_model **out, const rf_graph *graph,
                                uint64_t seed, rf_error *err);

/* The same with every tensor away, and drawn when it is read. */
rf_status rf_network_declare(rf_model **out, const rf_graph *graph,
                             uint64_t seed, rf_error *err);

/* Finds a node's parameter in a model or a shard, and checks that it fits.
 * `*out` is NULL if the node has no such parameter. */
rf_status rf_node_bind(rf_tensor **out, const rf_graph *graph,
                       const rf_node *node, rf_parameter which,
                       const rf_model *model, rf_error *err);

/* Checks that `model` holds the graph's parameters and nothing else, and puts
 * them in the graph's order. */
rf_status rf_network_adopt(rf_model *model, const rf_graph *graph,
                           rf_error *err);

#endif
