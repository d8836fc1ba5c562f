/* The operators that become nodes of the graph. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "certify/onnx/importer.h"
#include "core/memory.h"

#define MOST_WINDOW (1 << 20)

static rf_status refuse(const char *why, rf_error *err)
{
    return rf_fail(err, RF_EINVAL, "%s", why);
}

static bool is(const rf_onnx_call *call, const char *type)
{
    return strcmp(call->node->op_type, type) == 0;
}

static rf_extent extent_of(const rf_onnx_call *call, const rf_onnx_item *x)
{
    return call->im->graph->nodes[x->node].extent;
}

/* Appends a node that reads `x`, under the name of its place. */
static rf_status add_node(rf_onnx_item *out, const rf_onnx_call *call,
                          const rf_onnx_item *x, rf_node node, rf_error *err)
{
    rf_graph *graph = call->im->graph;
    if (rf_onnx_is_constant(x))
        return refuse("it works on a constant; export with constant folding",
                      err);
    rf_decimal name = rf_decimal_of((double)graph->count);
    node.name = name.text;
    node.from = x->node;
    RF_TRY(rf_graph_add(graph, &node, err));
    *out = (rf_onnx_item){x->shape, .node = graph->count - 1, .is_fresh = true};
    return RF_OK;
}

/* Gives the last node a parameter, which the caller fills in. */
static rf_status add_tensor(float **out, const rf_onnx_call *call,
                            rf_parameter which, rf_error *err)
{
    const rf_graph *graph = call->im->graph;
    rf_parameter_name name = rf_node_tensor(rf_graph_output(graph), which);
    rf_tensor *t,
        like = {name.text, .dtype = RF_F32,
                .shape = rf_node_shape(graph, rf_graph_output(graph), which)};
    RF_TRY(rf_model_add(&t, call->im->model, &like, 0, err));
    *out = t->data;
    return RF_OK;
}

/* Each channel's value of a constant that is broadcast to `x`. */
static rf_status by_channel(float **out, const rf_onnx_call *call,
                            const rf_onnx_item *c, const rf_onnx_item *x,
                            rf_error *err)
{
    rf_extent e = extent_of(call, x);
    size_t rank = rf_max(c->shape.rank, x->shape.rank), sizes[RF_MAX_DIMS],
           steps[RF_MAX_DIMS];
    for (size_t i = 0, step = 1; i < rank; i++) { /* from the last dimension */
        size_t own =
            i < c->shape.rank ? c->shape.dims[c->shape.rank - 1 - i] : 1;
        sizes[i] = i < x->shape.rank ? x->shape.dims[x->shape.rank - 1 - i] : 1;
        if (!c->floats || (own != 1 && own != sizes[i]))
            return rf_fail(
                err, RF_EINVAL,
                "it needs a float32 constant that fits %s, and has one of %s",
                rf_shape_describe(&x->shape).text,
                rf_shape_describe(&c->shape).text);
        steps[i] = own == 1 ? 0 : step;
        step *= own;
    }
    if (!c->floats ||
        !(*out = rf_importer_array(call->im, e.channels, sizeof(float))))
        return c->floats ? rf_fail_nomem(err)
                         : refuse("it needs a float32 constant", err);
    for (size_t value = 0; value < rf_extent_values(e); value++) {
        size_t at = 0, channel = value / rf_extent_pixels(e);
        for (size_t i = 0, rest = value; i < rank; rest /= sizes[i++])
            at += rest % sizes[i] * steps[i];
        if (!isfinite(c->floats[at]))
            return refuse("its constant is not finite", err);
        if (value % rf_extent_pixels(e) && (*out)[channel] != c->floats[at])
            return refuse("its constant differs within a channel", err);
        (*out)[channel] = c->floats[at];
    }
    return RF_OK;
}

/* A constant with one value for each run of the channels of `x`, or of its
 * second dimension. */
static rf_status along_channels(float **out, const rf_onnx_call *call,
                                size_t operand, const rf_onnx_item *x,
                                rf_error *err)
{
    rf_onnx_item c = *call->in[operand];
    c.shape = (rf_shape){x->shape.rank > 1 ? x->shape.rank - 1 : 1,
                         {rf_shape_count(&c.shape), 1, 1, 1, 1, 1, 1, 1}};
    return by_channel(out, call, &c, x, err);
}

/* Sets the last node's vectors; NULL stands for ones and for zeros. */
static rf_status set_vectors(const rf_onnx_call *call, const float *weight,
                             const float *bias, rf_error *err)
{
    const rf_node *node = rf_graph_output(call->im->graph);
    for (rf_parameter which = rf_op_is_norm(node->op) ? RF_WEIGHT : RF_BIAS;
         which <= RF_BIAS; which++) {
        const float *given = which == RF_WEIGHT ? weight : bias;
        float *values;
        RF_TRY(add_tensor(&values, call, which, err));
        for (size_t c = 0; c < node->extent.channels; c++)
            values[c] = given ? given[c] : (float)(which == RF_WEIGHT);
    }
    return RF_OK;
}

static rf_status add_scale(rf_onnx_item *out, const rf_onnx_call *call,
                           const rf_onnx_item *x, const float *weight,
                           const float *bias, rf_error *err)
{
    RF_TRY(add_node(out, call, x, (rf_node){RF_OP_SCALE}, err));
    return set_vectors(call, weight, bias, err);
}

/* ---- Matrices ------------------------------------------------------------ */

/* `w` is (outputs, inputs), or if `turned` its transpose. The result is a row.
 */
static rf_status add_linear(rf_onnx_item *out, const rf_onnx_call *call,
                            const rf_onnx_item *x, const rf_onnx_item *w,
                            bool turned, const rf_onnx_item *bias,
                            rf_error *err)
{
    if (!w->floats || w->shape.rank != 2)
        return refuse("one side must be a constant float32 matrix", err);
    size_t rows = w->shape.dims[turned], cols = w->shape.dims[!turned];
    if (rows == 0 || cols != rf_shape_count(&x->shape))
        return rf_fail(err, RF_EINVAL,
                       "a matrix of %s does not take all of %s at once",
                       rf_shape_describe(&w->shape).text,
                       rf_shape_describe(&x->shape).text);
    RF_TRY(add_node(out, call, x,
                    (rf_node){RF_OP_LINEAR, .outputs = rows, .bias = bias},
                    err));
    out->shape = (rf_shape){2, {1, rows}};
    float *values;
    RF_TRY(add_tensor(&values, call, RF_WEIGHT, err));
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < cols; c++)
            values[r * cols + c] =
                w->floats[turned ? c * rows + r : r * cols + c];
    if (bias)
        RF_TRY(by_channel(&values, call, bias, out, err));
    return bias ? set_vectors(call, NULL, values, err) : RF_OK;
}

rf_status rf_import_gemm(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    if (rf_attribute_real(call, "alpha", 1) != 1 ||
        rf_attribute_real(call, "beta", 1) != 1)
        return refuse("its alpha and beta must be 1", err);
    return add_linear(out, call, call->in[0], call->in[1],
                      !rf_attribute_int(call, "transB", 0), call->in[2], err);
}

rf_status rf_import_matmul(rf_onnx_item *out, const rf_onnx_call *call,
                           rf_error *err)
{
    bool on_left = rf_onnx_is_constant(call->in[0]);
    const rf_onnx_item *x = call->in[on_left];
    RF_TRY(add_linear(out, call, x, call->in[!on_left], !on_left, NULL, err));
    size_t rows = out->shape.dims[1], rank = x->shape.rank,
           axis = rank - (on_left && rank > 1 ? 2 : 1);
    if (rank == 0 || x->shape.dims[axis] != rf_shape_count(&x->shape))
        return refuse("it must multiply a single vector", err);
    out->shape = x->shape;
    out->shape.dims[axis] = rows;
    return RF_OK;
}

/* ---- Windows ------------------------------------------------------------- */

/* The one value of a list of them, which `*value` comes in as the default of.
 */
static rf_status read_uniform(size_t *value, const rf_onnx_call *call,
                              const char *name, size_t least, rf_error *err)
{
    const Rf__Onnx__Attribute *a = rf_attribute_of(call, name);
    for (size_t i = 0; a && i < a->n_ints; i++) {
        if (a->ints[i] != a->ints[0] || a->ints[i] < 0 ||
            a->ints[i] > MOST_WINDOW)
            return rf_fail(err, RF_EINVAL,
                           "its %s must be the same on every side", name);
        *value = (size_t)a->ints[i];
    }
    return *value >= least
               ? RF_OK
               : rf_fail(err, RF_EINVAL, "its %s must be at least %zu", name,
                         least);
}

static bool pads_by_itself(const rf_onnx_call *call)
{
    const Rf__Onnx__Attribute *a = rf_attribute_of(call, "auto_pad");
    return a && a->s.len >= 4 && memcmp(a->s.data, "SAME", 4) == 0;
}

/* `x` must have the shape of its node's result, as an image or a series. */
static rf_status add_window(rf_onnx_item *out, const rf_onnx_call *call,
                            rf_node node, rf_error *err)
{
    const rf_onnx_item *x = call->in[0];
    rf_extent e = extent_of(call, x);
    bool flat = x->shape.rank == 3;
    rf_shape wanted = flat ? (rf_shape){3, {1, e.channels, e.width}}
                           : (rf_shape){4, {1, e.channels, e.height, e.width}};
    if (!rf_shape_equal(&x->shape, &wanted))
        return rf_fail(err, RF_EINVAL, "it reads %s, which was made as %s",
                       rf_shape_describe(&x->shape).text,
                       rf_extent_describe(e).text);
    size_t dilation = 1;
    node.stride = 1;
    RF_TRY(read_uniform(&node.size, call, "kernel_shape",
                        node.op != RF_OP_GLOBALPOOL, err));
    RF_TRY(read_uniform(&node.stride, call, "strides", 1, err));
    RF_TRY(read_uniform(&node.padding, call, "pads", 0, err));
    RF_TRY(read_uniform(&dilation, call, "dilations", 1, err));
    if (dilation != 1 || rf_attribute_int(call, "group", 1) != 1 ||
        rf_attribute_int(call, "ceil_mode", 0) || pads_by_itself(call))
        return refuse(
            "dilations, groups, ceil_mode and auto_pad cannot be certified",
            err);
    if (node.op == RF_OP_AVGPOOL && node.padding &&
        !rf_attribute_int(call, "count_include_pad", 0))
        return refuse("with padding, it needs count_include_pad", err);
    if (flat && node.op != RF_OP_GLOBALPOOL)
        node.op = node.op == RF_OP_CONV      ? RF_OP_CONV1D
                  : node.op == RF_OP_MAXPOOL ? RF_OP_MAXPOOL1D
                                             : RF_OP_AVGPOOL1D;
    RF_TRY(add_node(out, call, x, node, err));
    e = extent_of(call, out);
    out->shape.dims[1] = e.channels;
    out->shape.dims[2] = e.height;
    out->shape.dims[out->shape.rank - 1] = e.width;
    return RF_OK;
}

rf_status rf_import_conv(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    const rf_onnx_item *w = call->in[1];
    if (!w->floats || w->shape.rank < 3 || rf_shape_count(&w->shape) == 0)
        return refuse("its weight must be a float32 constant", err);
    RF_TRY(add_window(out, call,
                      (rf_node){RF_OP_CONV, .outputs = w->shape.dims[0],
                                .size = w->shape.dims[2], .bias = call->in[2]},
                      err));
    rf_shape wanted = rf_node_shape(
        call->im->graph, rf_graph_output(call->im->graph), RF_WEIGHT);
    if (!rf_shape_equal(&w->shape, &wanted))
        return rf_fail(err, RF_EINVAL, "its weight is %s, and must be %s",
                       rf_shape_describe(&w->shape).text,
                       rf_shape_describe(&wanted).text);
    float *values;
    RF_TRY(add_tensor(&values, call, RF_WEIGHT, err));
    memcpy(values, w->floats, rf_shape_count(&wanted) * sizeof *values);
    if (call->in[2])
        RF_TRY(along_channels(&values, call, 2, out, err));
    return call->in[2] ? set_vectors(call, NULL, values, err) : RF_OK;
}

rf_status rf_import_pool(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    rf_op op = is(call, "MaxPool")       ? RF_OP_MAXPOOL
               : is(call, "AveragePool") ? RF_OP_AVGPOOL
                                         : RF_OP_GLOBALPOOL;
    return add_window(out, call, (rf_node){op}, err);
}

/* ---- Value by value ------------------------------------------------------ */

rf_status rf_import_relu(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    return add_node(out, call, call->in[0], (rf_node){RF_OP_RELU}, err);
}

static rf_status add_sum(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    rf_onnx_item other = *call->in[1];
    if (is(call, "Mul") || is(call, "Div") ||
        !rf_shape_equal(&call->in[0]->shape, &other.shape))
        return refuse("two results can only be added or subtracted, and must "
                      "have one shape",
                      err);
    if (is(call, "Sub")) {
        float *minus;
        RF_TRY(by_channel(&minus, call, &(rf_onnx_item){.floats = &(float){-1}},
                          &other, err));
        RF_TRY(add_scale(&other, call, call->in[1], minus, NULL, err));
    }
    return add_node(out, call, call->in[0],
                    (rf_node){RF_OP_ADD, .with = other.node}, err);
}

/* A constant that is added to a product alone is its bias. */
static rf_status add_offsets(rf_onnx_item *out, const rf_onnx_call *call,
                             const rf_onnx_item *x, const float *offsets,
                             rf_error *err)
{
    rf_graph *graph = call->im->graph;
    rf_node *node = &graph->nodes[x->node];
    size_t zeros = 0;
    while (zeros < node->extent.channels && offsets[zeros] == 0)
        zeros++;
    *out = *x;
    if (zeros == node->extent.channels)
        return RF_OK;
    if (!x->is_fresh || x->node != graph->count - 1 ||
        !rf_op_has_matrix(node->op) || node->bias)
        return add_scale(out, call, x, NULL, offsets, err);
    node->bias = true;
    graph->parameters += node->outputs;
    return set_vectors(call, NULL, offsets, err);
}

rf_status rf_import_arithmetic(rf_onnx_item *out, const rf_onnx_call *call,
                               rf_error *err)
{
    bool swapped = rf_onnx_is_constant(call->in[0]);
    rf_onnx_item x = *call->in[swapped];
    const rf_onnx_item *c = call->in[!swapped];
    if (!rf_onnx_is_constant(c))
        return add_sum(out, call, err);
    if (rf_onnx_is_constant(&x) || (swapped && is(call, "Div")) ||
        rf_attribute_of(call, "axis"))
        return refuse("it must scale or shift a layer's result by a constant",
                      err);
    float *values, *signs;
    RF_TRY(by_channel(&values, call, c, &x, err));
    RF_TRY(by_channel(&signs, call, &(rf_onnx_item){.floats = &(float){-1}}, &x,
                      err));
    for (; x.shape.rank < c->shape.rank; x.shape.rank++) {
        memmove(x.shape.dims + 1, x.shape.dims, x.shape.rank * sizeof(size_t));
        x.shape.dims[0] = 1;
    }
    for (size_t i = 0; i < extent_of(call, &x).channels; i++)
        values[i] = is(call, "Div")               ? 1 / values[i]
                    : is(call, "Sub") && !swapped ? -values[i]
                                                  : values[i];
    if (is(call, "Mul") || is(call, "Div"))
        return add_scale(out, call, &x, values, NULL, err);
    return is(call, "Sub") && swapped
               ? add_scale(out, call, &x, signs, values, err)
               : add_offsets(out, call, &x, values, err);
}

/* ---- Norms --------------------------------------------------------------- */

/* It is two scales, as one would hide how much the mean rounds. */
rf_status rf_import_batchnorm(rf_onnx_item *out, const rf_onnx_call *call,
                              rf_error *err)
{
    const rf_onnx_item *x = call->in[0];
    if (rf_attribute_int(call, "training_mode", 0) || call->node->n_output > 1)
        return refuse("it takes its statistics from the batch; export the "
                      "model in eval mode",
                      err);
    float *weight, *bias, *mean, *variance;
    float **operands[] = {&weight, &bias, &mean, &variance};
    rf_onnx_item centred;
    RF_TRY(add_node(&centred, call, x, (rf_node){RF_OP_SCALE}, err));
    for (size_t i = 0; i < RF_COUNT(operands); i++)
        RF_TRY(along_channels(operands[i], call, i + 1, x, err));
    for (size_t c = 0; c < extent_of(call, x).channels; c++) {
        mean[c] = -mean[c];
        weight[c] = (float)(weight[c] /
                            sqrt((double)variance[c] +
                                 rf_attribute_real(call, "epsilon", 1e-5F)));
    }
    RF_TRY(set_vectors(call, NULL, mean, err));
    return add_scale(out, call, &centred, weight, bias, err);
}

/* Exporters write GroupNorm as InstanceNorm on a view with a group for a
 * channel. Before opset 21, its own operator had a weight for each group too.
 */
rf_status rf_import_groupnorm(rf_onnx_item *out, const rf_onnx_call *call,
                              rf_error *err)
{
    rf_onnx_item x = *call->in[0];
    bool own = is(call, "GroupNormalization");
    size_t count = rf_shape_count(&x.shape),
           channels =
               x.shape.rank > 1 && x.shape.dims[0] == 1 ? x.shape.dims[1] : 0,
           groups =
               own ? (size_t)rf_attribute_int(call, "num_groups", 0) : channels;
    if (groups == 0 || channels == 0 || channels % groups ||
        rf_attribute_real(call, "epsilon", 1e-5F) != 1e-5F)
        return refuse("it needs groups that divide one example's channels, and "
                      "an epsilon of 1e-5",
                      err);
    RF_TRY(add_node(out, call, &x, (rf_node){RF_OP_GROUPNORM, .groups = groups},
                    err));
    if (own && call->im->opset < 21)
        x.shape = (rf_shape){3, {1, groups, count / groups}};
    float *weight, *bias;
    RF_TRY(along_channels(&weight, call, 1, &x, err));
    RF_TRY(along_channels(&bias, call, 2, &x, err));
    return set_vectors(call, weight, bias, err);
}
