/* A network as a list of operations, each on the results of earlier ones. It
 * says what is computed, in PyTorch's terms; program.h says how. */
#ifndef RF_NN_GRAPH_H
#define RF_NN_GRAPH_H

#include "formats/dataset.h"

#define RF_MAX_NODES 4096
#define RF_MAX_NODE_VALUES                             \
    ((size_t)1 << 28) /* in a result or a patch matrix \
                       */
#define RF_MAX_PARAMETERS ((size_t)1 << 31)

typedef enum {
    RF_OP_INPUT,
    RF_OP_CONV,
    RF_OP_LINEAR, /* flattens its input, channel by channel */
    RF_OP_GROUPNORM,
    RF_OP_RELU,
    RF_OP_MAXPOOL,
    RF_OP_AVGPOOL,    /* counts padding as zeros */
    RF_OP_GLOBALPOOL, /* each channel's mean */
    RF_OP_ADD,
} rf_op;

extern const char *const rf_op_names[]; /* ends with NULL */

typedef struct {
    rf_op op;
    char *name;        /* its tensors are NAME.weight and NAME.bias */
    size_t from, with; /* earlier nodes; `with` only for RF_OP_ADD */
    size_t outputs;    /* of a convolution or a linear layer */
    size_t size, stride, padding; /* of a window */
    size_t groups;
    bool bias;

    rf_extent extent; /* of its result */
    size_t uses;      /* how often later nodes read that */
} rf_node;

/* Node 0 is the input, and the last gives the logits. Start it zeroed. */
typedef struct {
    rf_node *nodes;
    size_t count, parameters;
} rf_graph;

/* Checks `like` against its inputs, and appends a copy with its extent worked
 * out. Only RF_OP_INPUT comes with one. */
rf_status rf_graph_add(rf_graph *graph, const rf_node *like, rf_error *err);
void rf_graph_clear(rf_graph *graph);

const rf_node *rf_graph_find(const rf_graph *graph,
                             const char *name); /* or NULL */

static inline const rf_node *rf_graph_output(const rf_graph *graph)
{
    return &graph->nodes[graph->count - 1];
}

static inline bool rf_op_has_window(rf_op op)
{
    return op == RF_OP_CONV || op == RF_OP_MAXPOOL || op == RF_OP_AVGPOOL;
}

static inline bool rf_op_has_matrix(rf_op op)
{
    return op == RF_OP_CONV || op == RF_OP_LINEAR;
}

typedef enum { RF_WEIGHT, RF_BIAS } rf_parameter;

#define RF_MAX_NODE_NAME 200
typedef struct {
    char text[RF_MAX_NODE_NAME + sizeof ".weight"];
} rf_parameter_name;

/* The shape has rank 0 if the node has no such parameter. */
rf_shape rf_node_shape(const rf_graph *graph, const rf_node *node,
                       rf_parameter which);
rf_parameter_name rf_node_tensor(const rf_node *node, rf_parameter which);

#endif
