#include "server/onnx/layers.h"

#include <math.h>
#include <stdio.h>

#define NORM_EPSILON 1e-5F

#define APPLY(draft, ...) rf_onnx_apply(draft, (rf_onnx_op){__VA_ARGS__})

static const char *scalar(rf_onnx_draft *d, double value)
{
    return rf_onnx_filled(d, (rf_shape){0}, (float)value);
}

static const char *reshape(rf_onnx_draft *d, const char *x, rf_shape shape)
{
    return APPLY(d, "Reshape", {x, rf_onnx_sizes(d, shape)});
}

static const char *transpose(rf_onnx_draft *d, const char *x, rf_shape order)
{
    return APPLY(d, "Transpose", {x}, {{"perm", .ints = order}});
}

static const char *size_of(rf_onnx_draft *d, size_t size)
{
    return rf_onnx_sizes(d, (rf_shape){1, {size}});
}

/* ---- Layouts ------------------------------------------------------------- */

rf_shape rf_onnx_shape(rf_extent e, rf_onnx_layout layout)
{
    const rf_shape shapes[] = {
        [RF_AS_IMAGE] = {4, {0, e.channels, e.height, e.width}},
        [RF_AS_SERIES] = {3, {0, e.channels, rf_extent_pixels(e)}},
        [RF_AS_VECTOR] = {2, {0, rf_extent_values(e)}},
        [RF_AS_SEQUENCE] = {3, {0, rf_extent_pixels(e), e.channels}},
    };
    return shapes[layout];
}

rf_shape rf_onnx_by_channel(size_t channels, rf_onnx_layout layout)
{
    size_t rank = layout == RF_AS_IMAGE ? 3 : layout == RF_AS_SERIES ? 2 : 1;
    return (rf_shape){rank, {channels, 1, 1}};
}

/* A sequence is a series transposed, and the others differ only in shape. */
const char *rf_onnx_view(rf_onnx_draft *d, rf_onnx_value x,
                         rf_onnx_layout layout)
{
    if (x.layout == layout)
        return x.name;
    const rf_shape swap = {3, {0, 2, 1}};
    bool from_sequence = x.layout == RF_AS_SEQUENCE,
         to_sequence = layout == RF_AS_SEQUENCE;
    rf_onnx_layout from = from_sequence ? RF_AS_SERIES : x.layout,
                   to = to_sequence ? RF_AS_SERIES : layout;
    const char *name = from_sequence ? transpose(d, x.name, swap) : x.name;
    if (from != to)
        name = reshape(d, name, rf_onnx_shape(x.extent, to));
    return to_sequence ? transpose(d, name, swap) : name;
}

/* The layout in which a layer reads and writes. */
static rf_onnx_layout layout_for(const rf_onnx_layer *l)
{
    rf_op op = l->node->op;
    rf_onnx_layout given = l->from.layout;
    if (rf_op_has_window(op))
        return rf_op_is_1d(op) ? RF_AS_SERIES : RF_AS_IMAGE;
    switch (op) {
    case RF_OP_RELU:
    case RF_OP_GELU:
    case RF_OP_ADD:
        return given;
    case RF_OP_LINEAR:
        return RF_AS_VECTOR;
    case RF_OP_GROUPNORM:
    case RF_OP_SCALE:
        return given == RF_AS_SEQUENCE ? RF_AS_SERIES : given;
    case RF_OP_GLOBALPOOL:
        return given == RF_AS_IMAGE ? given : RF_AS_SERIES;
    default:
        return RF_AS_SEQUENCE;
    }
}

/* ---- Weights ------------------------------------------------------------- */

static const char *constant(const rf_onnx_layer *l, rf_parameter which,
                            const char *suffix, rf_shape shape,
                            const float *values)
{
    char name[sizeof(rf_parameter_name) + sizeof ".residual"];
    snprintf(name, sizeof name, "%s%s", rf_node_tensor(l->node, which).text,
             suffix);
    return rf_onnx_tensor(l->draft, name, shape, values);
}

static const char *whole(const rf_onnx_layer *l, rf_parameter which)
{
    const rf_tensor *t = which == RF_WEIGHT ? l->weight : l->bias;
    return t ? constant(l, which, "", t->shape, t->data) : NULL;
}

/* A weight, or one part of a weight that is held as terms. */
typedef struct {
    const char *suffix;
    const float *values; /* (rows, cols) */
    size_t rows, cols;
    bool windowed; /* in a convolution: it has the layer's window, not 1 x 1 */
} matrix;

static rf_shape twice_if_2d(const rf_node *node, size_t size)
{
    return (rf_shape){rf_op_is_1d(node->op) ? 1 : 2, {size, size}};
}

static const char *slide(rf_onnx_draft *d, rf_onnx_op op, const rf_node *window)
{
    size_t p = window->padding, sides = rf_op_is_1d(window->op) ? 2 : 4;
    op.attributes[0] = (rf_onnx_attribute){
        "kernel_shape", .ints = twice_if_2d(window, window->size)};
    op.attributes[1] = (rf_onnx_attribute){
        "strides", .ints = twice_if_2d(window, window->stride)};
    op.attributes[2] =
        (rf_onnx_attribute){"pads", .ints = {sides, {p, p, p, p}}};
    if (!rf_op_is_conv(window->op) && !rf_op_is_maxpool(window->op))
        op.attributes[3] = (rf_onnx_attribute){"count_include_pad", 1};
    return rf_onnx_apply(d, op);
}

static const char *convolve(const rf_onnx_layer *l, const char *x, matrix m,
                            const char *bias)
{
    rf_node point = {.op = l->node->op, .size = 1, .stride = 1};
    const rf_node *window = m.windowed ? l->node : &point;
    rf_shape taps = twice_if_2d(window, window->size);
    rf_shape shape = {
        2 + taps.rank,
        {m.rows, m.cols / rf_shape_count(&taps), window->size, window->size}};
    const char *w = constant(l, RF_WEIGHT, m.suffix, shape, m.values);
    return slide(l->draft, (rf_onnx_op){"Conv", {x, w, bias}}, window);
}

/* Gemm takes only matrices, and MatMul wants the weight transposed. */
static const char *multiply_each(const rf_onnx_layer *l, const char *x,
                                 matrix m, const char *bias)
{
    rf_onnx_draft *d = l->draft;
    float *turned = rf_onnx_floats(d, m.rows * m.cols);
    for (size_t r = 0; turned && r < m.rows; r++)
        for (size_t c = 0; c < m.cols; c++)
            turned[c * m.rows + r] = m.values[r * m.cols + c];
    const char *w = constant(l, RF_WEIGHT, m.suffix,
                             (rf_shape){2, {m.cols, m.rows}}, turned);
    const char *y = APPLY(d, "MatMul", {x, w});
    return bias ? APPLY(d, "Add", {y, bias}) : y;
}

static const char *multiply(const rf_onnx_layer *l, const char *x, matrix m,
                            const char *bias)
{
    if (rf_op_is_conv(l->node->op))
        return convolve(l, x, m, bias);
    if (l->node->op == RF_OP_POINTWISE)
        return multiply_each(l, x, m, bias);
    const char *w = constant(l, RF_WEIGHT, m.suffix,
                             (rf_shape){2, {m.rows, m.cols}}, m.values);
    return APPLY(l->draft, "Gemm", {x, w, bias}, {{"transB", 1}});
}

/* u diag(omega), of (rows, terms). */
static const float *left_factor(const rf_onnx_layer *l)
{
    const rf_tensor *t = l->weight;
    size_t count = rf_tensor_rows(t) * t->terms;
    float *u = rf_onnx_floats(l->draft, count);
    for (size_t i = 0; u && i < count; i++)
        u[i] = rf_tensor_u(t)[i] * t->omega[i % t->terms];
    return u;
}

static const float *residual(const rf_onnx_layer *l)
{
    const rf_tensor *t = l->weight;
    size_t count = rf_tensor_rows(t) * rf_tensor_cols(t);
    float *rest = rf_onnx_floats(l->draft, count);
    if (rest)
        rf_dtype_decode(rest, t->residual, RF_BF16, count);
    return rest;
}

/* Terms are applied as v and then u diag(omega), and never multiplied out. */
static const char *affine(const rf_onnx_layer *l, const char *x)
{
    const rf_tensor *t = l->weight;
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t), n = t->terms;
    const char *bias = whole(l, RF_BIAS);
    if (n == 0)
        return multiply(l, x, (matrix){"", t->data, rows, cols, true}, bias);

    const float *u = left_factor(l), *rest = t->residual ? residual(l) : NULL;
    if (!u || (t->residual && !rest))
        return NULL;
    const char *thin =
        multiply(l, x, (matrix){".v", rf_tensor_v(t), n, cols, true}, NULL);
    const char *y = multiply(l, thin, (matrix){".u", u, rows, n, false}, bias);
    if (!rest)
        return y;
    const char *more =
        multiply(l, x, (matrix){".residual", rest, rows, cols, true}, NULL);
    return APPLY(l->draft, "Add", {y, more});
}

/* The file holds a table's terms, and the runtime multiplies them out. */
static const char *table(const rf_onnx_layer *l)
{
    const rf_tensor *t = l->weight;
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t), n = t->terms;
    if (n == 0)
        return whole(l, RF_WEIGHT);
    const char *u =
        constant(l, RF_WEIGHT, ".u", (rf_shape){2, {rows, n}}, left_factor(l));
    const char *v =
        constant(l, RF_WEIGHT, ".v", (rf_shape){2, {n, cols}}, rf_tensor_v(t));
    const char *terms = APPLY(l->draft, "MatMul", {u, v});
    if (!t->residual)
        return terms;
    const char *rest = constant(l, RF_WEIGHT, ".residual",
                                (rf_shape){2, {rows, cols}}, residual(l));
    return APPLY(l->draft, "Add", {terms, rest});
}

/* ---- The other layers ---------------------------------------------------- */

static const char *scale(const rf_onnx_layer *l, const char *x,
                         rf_onnx_layout layout)
{
    rf_shape each = rf_onnx_by_channel(l->node->extent.channels, layout);
    x = APPLY(l->draft, "Mul",
              {x, constant(l, RF_WEIGHT, "", each, l->weight->data)});
    return APPLY(l->draft, "Add",
                 {x, constant(l, RF_BIAS, "", each, l->bias->data)});
}

/* The opset has no GroupNorm, but a group is an instance of one channel. */
static const char *groupnorm(const rf_onnx_layer *l, const char *x,
                             rf_onnx_layout layout)
{
    rf_onnx_draft *d = l->draft;
    rf_extent e = l->node->extent;
    size_t groups = l->node->groups;
    const char *ones = rf_onnx_filled(d, (rf_shape){1, {groups}}, 1);
    const char *zeros = rf_onnx_filled(d, (rf_shape){1, {groups}}, 0);
    x = reshape(d, x, (rf_shape){3, {0, groups, rf_extent_values(e) / groups}});
    x = APPLY(d, "InstanceNormalization", {x, ones, zeros},
              {{"epsilon", .real = NORM_EPSILON}});
    x = reshape(d, x, rf_onnx_shape(e, layout));
    return scale(l, x, layout);
}

static const char *layernorm(const rf_onnx_layer *l, const char *x)
{
    const char *weight = whole(l, RF_WEIGHT), *bias = whole(l, RF_BIAS);
    return APPLY(l->draft, "LayerNormalization", {x, weight, bias},
                 {{"axis", -1}, {"epsilon", .real = NORM_EPSILON}});
}

static const char *gelu(rf_onnx_draft *d, const char *x)
{
    const char *y = APPLY(d, "Pow", {x, scalar(d, 3)});
    y = APPLY(d, "Mul", {y, scalar(d, 0.044715)});
    y = APPLY(d, "Add", {x, y});
    y = APPLY(d, "Mul", {y, scalar(d, sqrt(2 / M_PI))});
    y = APPLY(d, "Tanh", {y});
    y = APPLY(d, "Add", {y, scalar(d, 1)});
    const char *half = APPLY(d, "Mul", {x, scalar(d, 0.5)});
    return APPLY(d, "Mul", {half, y});
}

/* This and attention take the length from their input, which may be short. */
static const char *add_positions(const rf_onnx_layer *l, const char *x)
{
    rf_onnx_draft *d = l->draft;
    const char *all = table(l), *start = size_of(d, 0);
    const char *length = APPLY(d, "Shape", {x}, {{"start", 1}, {"end", 2}});
    const char *rows = APPLY(d, "Slice", {all, start, length});
    return APPLY(d, "Add", {x, rows});
}

static const char *attend(const rf_onnx_layer *l, const char *x)
{
    rf_onnx_draft *d = l->draft;
    size_t heads = l->node->heads, depth = l->node->extent.channels / heads;
    const rf_shape swap_middle = {4, {0, 2, 1, 3}};
    x = reshape(d, x, (rf_shape){4, {0, 0, 3 * heads, depth}});
    x = transpose(d, x, swap_middle);

    enum { QUERIES, KEYS, VALUES };
    const char *part[3]; /* each (batch, heads, length, depth) */
    const char *axis = size_of(d, 1), *start = size_of(d, 0);
    for (size_t i = QUERIES; i <= VALUES; i++) {
        const char *end = size_of(d, (i + 1) * heads);
        part[i] = APPLY(d, "Slice", {x, start, end, axis});
        start = end;
    }
    const char *keys = transpose(d, part[KEYS], (rf_shape){4, {0, 1, 3, 2}});
    const char *scores = APPLY(d, "MatMul", {part[QUERIES], keys});
    scores = APPLY(d, "Mul", {scores, scalar(d, 1 / sqrt((double)depth))});

    /* Minus infinity above the diagonal, and zero elsewhere. */
    const char *square = APPLY(d, "Shape", {scores}, {{"start", 2}});
    const char *mask = APPLY(d, "Expand", {scalar(d, -INFINITY), square});
    const char *above = reshape(d, axis, (rf_shape){0});
    mask = APPLY(d, "Trilu", {mask, above});
    scores = APPLY(d, "Add", {scores, mask});

    const char *weights = APPLY(d, "Softmax", {scores}, {{"axis", -1}});
    x = APPLY(d, "MatMul", {weights, part[VALUES]});
    x = transpose(d, x, swap_middle);
    return reshape(d, x, (rf_shape){3, {0, 0, heads * depth}});
}

static const char *compute(const rf_onnx_layer *l, rf_onnx_layout layout)
{
    rf_onnx_draft *d = l->draft;
    const char *x = rf_onnx_view(d, l->from, layout);
    switch (l->node->op) {
    case RF_OP_CONV:
    case RF_OP_CONV1D:
    case RF_OP_LINEAR:
    case RF_OP_POINTWISE:
        return affine(l, x);
    case RF_OP_MAXPOOL:
    case RF_OP_MAXPOOL1D:
        return slide(d, (rf_onnx_op){"MaxPool", {x}}, l->node);
    case RF_OP_AVGPOOL:
    case RF_OP_AVGPOOL1D:
        return slide(d, (rf_onnx_op){"AveragePool", {x}}, l->node);
    case RF_OP_GLOBALPOOL:
        return APPLY(d, "GlobalAveragePool", {x});
    case RF_OP_GROUPNORM:
        return groupnorm(l, x, layout);
    case RF_OP_SCALE:
        return scale(l, x, layout);
    case RF_OP_LAYERNORM:
        return layernorm(l, x);
    case RF_OP_RELU:
        return APPLY(d, "Relu", {x});
    case RF_OP_GELU:
        return gelu(d, x);
    case RF_OP_ADD:
        return APPLY(d, "Add", {x, rf_onnx_view(d, l->with, layout)});
    case RF_OP_EMBEDDING:
        return APPLY(d, "Gather", {table(l), x});
    case RF_OP_POSITIONS:
        return add_positions(l, x);
    case RF_OP_ATTENTION:
        return attend(l, x);
    case RF_OP_INPUT:
        break;
    }
    return x;
}

rf_onnx_value rf_onnx_translate(const rf_onnx_layer *l)
{
    rf_onnx_layout layout = layout_for(l);
    rf_onnx_enter(l->draft, l->node->name ? l->node->name : "");
    return (rf_onnx_value){compute(l, layout), layout, l->node->extent};
}
