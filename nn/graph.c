#include "nn/graph.h"

#include <stdio.h>
#include <string.h>

#include "core/memory.h"

const char *const rf_op_names[] = {
    "input",     "conv",      "linear",     "groupnorm", "relu",
    "maxpool",   "avgpool",   "globalpool", "add",       "conv1d",
    "maxpool1d", "avgpool1d", "embedding",  "positions", "pointwise",
    "layernorm", "gelu",      "attention",  "scale",     NULL};

rf_shape rf_node_shape(const rf_graph *graph, const rf_node *node,
                       rf_parameter which)
{
    if (rf_op_is_norm(node->op))
        return (rf_shape){1, {node->extent.channels}};
    if (rf_op_has_table(node->op) && which == RF_WEIGHT)
        return (rf_shape){
            2,
            {node->op == RF_OP_EMBEDDING ? node->tokens : node->extent.width,
             node->extent.channels}};
    if (!rf_op_has_matrix(node->op) || (which == RF_BIAS && !node->bias))
        return (rf_shape){0};
    if (which == RF_BIAS)
        return (rf_shape){1, {node->outputs}};
    rf_extent in = graph->nodes[node->from].extent;
    if (node->op == RF_OP_LINEAR)
        return (rf_shape){2, {node->outputs, rf_extent_values(in)}};
    if (node->op == RF_OP_POINTWISE)
        return (rf_shape){2, {node->outputs, in.channels}};
    if (node->op == RF_OP_CONV1D)
        return (rf_shape){3, {node->outputs, in.channels, node->size}};
    return (rf_shape){4, {node->outputs, in.channels, node->size, node->size}};
}

rf_parameter_name rf_node_tensor(const rf_node *node, rf_parameter which)
{
    rf_parameter_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", node->name,
             which == RF_WEIGHT ? "weight" : "bias");
    return name;
}

const rf_node *rf_graph_find(const rf_graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->count; i++)
        if (strcmp(graph->nodes[i].name, name) == 0)
            return &graph->nodes[i];
    return NULL;
}

static size_t values_of(rf_extent e)
{
    return rf_mul(e.channels, rf_mul(e.height, e.width));
}

static rf_status slide_window(rf_node *node, rf_extent in, rf_error *err)
{
    size_t most = rf_op_is_conv(node->op) ? node->size - 1 : node->size / 2;
    if (node->padding > most)
        return rf_fail(err, RF_EINVAL,
                       "a kernel of %zu allows a padding of %zu at most",
                       node->size, most);
    bool flat = rf_op_is_1d(node->op);
    size_t rows = flat ? 1 : node->size;
    size_t height = in.height + (flat ? 0 : 2 * node->padding),
           width = in.width + 2 * node->padding;
    if (rows > height || node->size > width)
        return rf_fail(err, RF_EINVAL,
                       "a kernel of %zu does not fit its input of %s",
                       node->size, rf_extent_describe(in).text);
    node->extent.height = (height - rows) / node->stride + 1;
    node->extent.width = (width - node->size) / node->stride + 1;

    rf_extent patches = node->extent;
    patches.channels = rf_mul(in.channels, rf_mul(rows, node->size));
    if (values_of(patches) > RF_MAX_NODE_VALUES ||
        values_of((rf_extent){in.channels, height, width}) > RF_MAX_NODE_VALUES)
        return rf_fail(err, RF_EINVAL,
                       "its windows cover more than the limit of %zu values",
                       RF_MAX_NODE_VALUES);
    return RF_OK;
}

static rf_status split_heads(rf_node *node, rf_extent in, rf_error *err)
{
    if (in.channels % (3 * node->heads) != 0)
        return rf_fail(err, RF_EINVAL,
                       "its %zu channels do not divide into queries, keys and "
                       "values for %zu heads",
                       in.channels, node->heads);
    if (values_of((rf_extent){node->heads, in.width, in.width}) >
        RF_MAX_NODE_VALUES)
        return rf_fail(
            err, RF_EINVAL,
            "%zu heads over %zu positions are past the limit of %zu values",
            node->heads, in.width, RF_MAX_NODE_VALUES);
    node->extent.channels = in.channels / 3;
    return RF_OK;
}

static bool needs_series(rf_op op)
{
    return rf_op_is_1d(op) || op == RF_OP_POSITIONS || op == RF_OP_ATTENTION;
}

static bool looks_ahead(rf_op op)
{
    return rf_op_has_window(op) || op == RF_OP_LINEAR ||
           op == RF_OP_GROUPNORM || op == RF_OP_GLOBALPOOL;
}

static rf_status check_source(const rf_node *node, const rf_graph *graph,
                              rf_error *err)
{
    rf_extent in = graph->nodes[node->from].extent;
    bool embeds = node->op == RF_OP_EMBEDDING,
         is_text = graph->count == 1 ? embeds : rf_graph_is_text(graph);
    bool reads_input =
        node->from == 0 || (node->op == RF_OP_ADD && node->with == 0);
    if (embeds != (is_text && reads_input))
        return rf_fail(err, RF_EINVAL,
                       "an embedding comes first and reads the input, which no "
                       "other type of layer then may");
    if (embeds && (in.channels != 1 || in.height != 1))
        return rf_fail(
            err, RF_EINVAL,
            "an embedding takes text, of 1x1xLENGTH, but the examples are %s",
            rf_extent_describe(in).text);
    if (is_text && looks_ahead(node->op))
        return rf_fail(
            err, RF_EINVAL,
            "in a model of text, %s would see the characters that are to be "
            "predicted; use pointwise, layernorm and attention",
            rf_op_names[node->op]);
    if (needs_series(node->op) && in.height != 1)
        return rf_fail(
            err, RF_EINVAL,
            "%s takes a series, of CHANNELSx1xLENGTH, but its input is %s",
            rf_op_names[node->op], rf_extent_describe(in).text);
    return RF_OK;
}

static rf_status infer_extent(rf_node *node, const rf_graph *graph,
                              rf_error *err)
{
    rf_extent in = graph->nodes[node->from].extent;
    node->extent = in;
    RF_TRY(check_source(node, graph, err));
    if (node->op == RF_OP_ATTENTION)
        RF_TRY(split_heads(node, in, err));
    if (rf_op_has_window(node->op))
        RF_TRY(slide_window(node, in, err));
    if (rf_op_has_matrix(node->op) || node->op == RF_OP_EMBEDDING)
        node->extent.channels = node->outputs;
    if (node->op == RF_OP_LINEAR || node->op == RF_OP_GLOBALPOOL)
        node->extent.height = node->extent.width = 1;

    if (node->op == RF_OP_GROUPNORM && in.channels % node->groups != 0)
        return rf_fail(err, RF_EINVAL,
                       "%zu groups do not divide its %zu channels",
                       node->groups, in.channels);
    if (node->op == RF_OP_ADD &&
        !rf_extent_equal(in, graph->nodes[node->with].extent))
        return rf_fail(
            err, RF_EINVAL, "cannot add results of %s and %s",
            rf_extent_describe(in).text,
            rf_extent_describe(graph->nodes[node->with].extent).text);
    if (values_of(node->extent) > RF_MAX_NODE_VALUES)
        return rf_fail(
            err, RF_EINVAL, "its result of %s is past the limit of %zu values",
            rf_extent_describe(node->extent).text, RF_MAX_NODE_VALUES);
    return RF_OK;
}

static rf_status count_parameters(size_t *total, const rf_graph *graph,
                                  const rf_node *node, rf_error *err)
{
    for (rf_parameter which = RF_WEIGHT; which <= RF_BIAS; which++) {
        rf_shape shape = rf_node_shape(graph, node, which);
        size_t count = shape.rank ? rf_shape_count(&shape) : 0;
        if (count > RF_MAX_PARAMETERS - *total)
            return rf_fail(err, RF_EINVAL,
                           "the network is past the limit of %zu parameters",
                           RF_MAX_PARAMETERS);
        *total += count;
    }
    return RF_OK;
}

rf_status rf_graph_add(rf_graph *graph, const rf_node *like, rf_error *err)
{
    if (graph->count > RF_MAX_NODES)
        return rf_fail(err, RF_EINVAL, "a network is limited to %d layers",
                       RF_MAX_NODES);
    if (!like->name[0] || strlen(like->name) > RF_MAX_NODE_NAME)
        return rf_fail(err, RF_EINVAL, "a name needs 1 to %d bytes",
                       RF_MAX_NODE_NAME);
    if (rf_graph_find(graph, like->name))
        return rf_fail(err, RF_EINVAL, "the name '%s' is taken", like->name);

    rf_node node = *like;
    size_t parameters = graph->parameters;
    if (node.op != RF_OP_INPUT)
        RF_TRY(infer_extent(&node, graph, err));
    RF_TRY(count_parameters(&parameters, graph, &node, err));

    node.uses = 0;
    node.name = rf_strdup(like->name);
    rf_node *nodes =
        node.name ? rf_grow(graph->nodes, graph->count, sizeof *nodes) : NULL;
    if (!nodes) {
        free(node.name);
        return rf_fail_nomem(err);
    }
    if (node.op != RF_OP_INPUT)
        nodes[node.from].uses++;
    if (node.op == RF_OP_ADD)
        nodes[node.with].uses++;
    nodes[graph->count] = node;
    *graph = (rf_graph){nodes, graph->count + 1, parameters};
    return RF_OK;
}

void rf_graph_clear(rf_graph *graph)
{
    for (size_t i = 0; i < graph->count; i++)
        free(graph->nodes[i].name);
    free(graph->nodes);
    *graph = (rf_graph){0};
}
