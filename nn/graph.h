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

    /* Conv1d, MaxPool1d and AvgPool1d on a series (channels, 1, length): the
       window, stride and padding apply to the width alone. The weight is
       (outputs, channels, size). */
    RF_OP_CONV1D,
    RF_OP_MAXPOOL1D,
    RF_OP_AVGPOOL1D,

    /* The rest see a result as a vector of channels at each position, or pixel:
       a series is PyTorch's (length, channels). */

    /* From the input (1, 1, length), whose values are places among the classes,
       to (outputs, 1, length). The weight is (tokens, outputs). */
    RF_OP_EMBEDDING,
    /* Adds row i of its weight (length, channels) to position i of a series. */
    RF_OP_POSITIONS,
    /* Linear at each position: the weight is (outputs, channels). */
    RF_OP_POINTWISE,
    /* Over each position's channels, with an epsilon of 1e-5; the weight and
       the bias are (channels). */
    RF_OP_LAYERNORM,
    /* x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 */
    RF_OP_GELU,
    /* Causal, and without parameters. A position's channels are (3, heads,
       depth): queries, keys, values. It gives (heads, depth), each head's
       softmax(q k^T / sqrt(depth)) v over this position and those before. */
    RF_OP_ATTENTION,
    /* Each channel times its weight, plus its bias: a frozen BatchNorm. */
    RF_OP_SCALE,
} rf_op;

extern const char *const rf_op_names[]; /* ends with NULL */

typedef struct {
    rf_op op;
    char *name;        /* its tensors are NAME.weight and NAME.bias */
    size_t from, with; /* earlier nodes; `with` only for RF_OP_ADD */
    size_t outputs;    /* of a matrix or an embedding */
    size_t size, stride, padding; /* of a window */
    size_t groups, heads;
    size_t tokens; /* of an embedding: the number of classes */
    bool bias;     /* of a matrix */

    rf_extent extent; /* of its result */
    size_t uses;      /* how often later nodes read that */
} rf_node;

/* Node 0 is the input, and the last gives the logits: (classes, 1, 1), or for
 * text (classes, 1, length), where each position predicts the character after
 * it from those up to it. Start it zeroed. */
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

/* Then only embeddings read the input, which is never scaled. */
static inline bool rf_graph_is_text(const rf_graph *graph)
{
    return graph->count > 1 && graph->nodes[1].op == RF_OP_EMBEDDING;
}

static inline bool rf_op_is_1d(rf_op op)
{
    return op == RF_OP_CONV1D || op == RF_OP_MAXPOOL1D || op == RF_OP_AVGPOOL1D;
}

static inline bool rf_op_is_conv(rf_op op)
{
    return op == RF_OP_CONV || op == RF_OP_CONV1D;
}

static inline bool rf_op_is_maxpool(rf_op op)
{
    return op == RF_OP_MAXPOOL || op == RF_OP_MAXPOOL1D;
}

static inline bool rf_op_has_window(rf_op op)
{
    return op == RF_OP_CONV || op == RF_OP_MAXPOOL || op == RF_OP_AVGPOOL ||
           rf_op_is_1d(op);
}

/* It multiplies by its weight, which may be held as terms. */
static inline bool rf_op_has_matrix(rf_op op)
{
    return rf_op_is_conv(op) || op == RF_OP_LINEAR || op == RF_OP_POINTWISE;
}

/* It looks rows up in its weight, which is whole unless the user chose
 * otherwise. */
static inline bool rf_op_has_table(rf_op op)
{
    return op == RF_OP_EMBEDDING || op == RF_OP_POSITIONS;
}

static inline bool rf_op_is_norm(rf_op op)
{
    return op == RF_OP_GROUPNORM || op == RF_OP_LAYERNORM || op == RF_OP_SCALE;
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
