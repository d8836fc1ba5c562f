/* The table of operators, and those that only rearrange. */
#include <string.h>

#include "certify/onnx/importer.h"
#include "core/memory.h"

const Rf__Onnx__Attribute *rf_attribute_of(const rf_onnx_call *call,
                                           const char *name)
{
    for (size_t i = 0; i < call->node->n_attribute; i++)
        if (call->node->attribute[i]->name &&
            strcmp(call->node->attribute[i]->name, name) == 0)
            return call->node->attribute[i];
    return NULL;
}

int64_t rf_attribute_int(const rf_onnx_call *call, const char *name,
                         int64_t otherwise)
{
    const Rf__Onnx__Attribute *a = rf_attribute_of(call, name);
    return a ? a->i : otherwise;
}

float rf_attribute_real(const rf_onnx_call *call, const char *name,
                        float otherwise)
{
    const Rf__Onnx__Attribute *a = rf_attribute_of(call, name);
    return a ? a->f : otherwise;
}

/* Old opsets have as an attribute what new ones have as the second operand. */
typedef struct {
    const int64_t *values; /* NULL if there are none */
    size_t count;
} integers;

static integers integers_of(const rf_onnx_call *call, const char *name)
{
    const Rf__Onnx__Attribute *a = rf_attribute_of(call, name);
    if (call->in[1] && call->in[1]->integers)
        return (integers){call->in[1]->integers,
                          rf_shape_count(&call->in[1]->shape)};
    return a ? (integers){a->ints, a->n_ints} : (integers){0};
}

static rf_status identity(rf_onnx_item *out, const rf_onnx_call *call,
                          rf_error *err)
{
    *out = *call->in[0];
    return RF_OK;
}

static rf_status constant(rf_onnx_item *out, const rf_onnx_call *call,
                          rf_error *err)
{
    const Rf__Onnx__Attribute *tensor = rf_attribute_of(call, "value"),
                              *list = rf_attribute_of(call, "value_ints");
    if (tensor && tensor->t)
        return rf_importer_constant(out, call->im, tensor->t, err);
    if (!list || !list->n_ints)
        return rf_fail(err, RF_EINVAL,
                       "its value must be a tensor, or a list of integers");
    *out = (rf_onnx_item){{1, {list->n_ints}}, .integers = list->ints};
    return RF_OK;
}

static rf_status shape(rf_onnx_item *out, const rf_onnx_call *call,
                       rf_error *err)
{
    const rf_shape *s = &call->in[0]->shape;
    if (rf_attribute_int(call, "start", 0) || rf_attribute_of(call, "end"))
        return rf_fail(err, RF_EINVAL,
                       "it takes a part of a shape; export with a batch of 1");
    int64_t *dims = rf_importer_array(call->im, s->rank, sizeof *dims);
    for (size_t i = 0; dims && i < s->rank; i++)
        dims[i] = (int64_t)s->dims[i];
    *out = (rf_onnx_item){{1, {s->rank}}, .integers = dims};
    return dims ? RF_OK : rf_fail_nomem(err);
}

static rf_status view(rf_onnx_item *out, const rf_onnx_call *call, rf_shape to,
                      rf_error *err)
{
    *out = *call->in[0];
    if (rf_shape_count(&to) != rf_shape_count(&out->shape))
        return rf_fail(err, RF_EINVAL, "it cannot make %s of %s",
                       rf_shape_describe(&to).text,
                       rf_shape_describe(&out->shape).text);
    out->shape = to;
    return RF_OK;
}

static rf_status flatten(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    const rf_shape *from = &call->in[0]->shape;
    int64_t axis = rf_attribute_int(call, "axis", 1);
    rf_shape to = {2, {1, 1}};
    for (size_t i = 0; i < from->rank; i++)
        to.dims[(int64_t)i >= axis + (axis < 0 ? (int64_t)from->rank : 0)] *=
            from->dims[i];
    return view(out, call, to, err);
}

/* A size of 0 is the input's, and one of -1 whatever is left. */
static rf_status reshape(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    const rf_shape *from = &call->in[0]->shape;
    integers sizes = integers_of(call, "shape");
    if (!sizes.values || sizes.count > RF_MAX_DIMS)
        return rf_fail(err, RF_EINVAL,
                       "it needs a constant shape, of at most %d dimensions",
                       RF_MAX_DIMS);
    rf_shape to = {sizes.count};
    for (size_t i = 0; i < to.rank; i++)
        to.dims[i] = sizes.values[i] > 0 ? (size_t)sizes.values[i]
                     : sizes.values[i] == 0 && i < from->rank ? from->dims[i]
                                                              : 1;
    size_t rest = rf_shape_count(from) / rf_max(rf_shape_count(&to), 1);
    for (size_t i = 0; i < to.rank; i++)
        to.dims[i] = sizes.values[i] < 0 ? rest : to.dims[i];
    return view(out, call, to, err);
}

static bool names_axis(integers axes, size_t axis, size_t rank)
{
    for (size_t i = 0; i < axes.count; i++)
        if (axes.values[i] == (int64_t)axis ||
            axes.values[i] == (int64_t)axis - (int64_t)rank)
            return true;
    return false;
}

static rf_status squeeze(rf_onnx_item *out, const rf_onnx_call *call,
                         rf_error *err)
{
    const rf_shape *from = &call->in[0]->shape;
    integers axes = integers_of(call, "axes");
    rf_shape to = {0};
    for (size_t i = 0; i < from->rank; i++)
        if (axes.values ? !names_axis(axes, i, from->rank) : from->dims[i] != 1)
            to.dims[to.rank++] = from->dims[i];
    return view(out, call, to, err);
}

static rf_status unsqueeze(rf_onnx_item *out, const rf_onnx_call *call,
                           rf_error *err)
{
    const rf_shape *from = &call->in[0]->shape;
    integers axes = integers_of(call, "axes");
    rf_shape to = {rf_min(from->rank + axes.count, RF_MAX_DIMS)};
    for (size_t i = 0, taken = 0; i < to.rank; i++)
        to.dims[i] = names_axis(axes, i, to.rank) || taken == from->rank
                         ? 1
                         : from->dims[taken++];
    return view(out, call, to, err);
}

static rf_status pad(rf_onnx_item *out, const rf_onnx_call *call, rf_error *err)
{
    integers pads = integers_of(call, "pads");
    bool adds = !pads.values;
    for (size_t i = 0; !adds && i < pads.count; i++)
        adds = pads.values[i] != 0;
    return adds ? rf_fail(err, RF_EINVAL,
                          "padding can be certified only as a convolution's or "
                          "a pool's own")
                : identity(out, call, err);
}

/* The mean over an image is how PyTorch exports its global pool. */
static rf_status mean(rf_onnx_item *out, const rf_onnx_call *call,
                      rf_error *err)
{
    integers axes = integers_of(call, "axes");
    size_t rank = call->in[0]->shape.rank;
    for (size_t i = 0; i < rank; i++)
        if (names_axis(axes, i, rank) != (i >= 2))
            return rf_fail(
                err, RF_EINVAL,
                "a mean can be certified only over each channel's pixels");
    RF_TRY(rf_import_pool(out, call, err));
    out->shape.rank = rf_attribute_int(call, "keepdims", 1) ? rank : 2;
    return RF_OK;
}

rf_status rf_onnx_import_call(rf_onnx_item *out, const rf_onnx_call *call,
                              rf_error *err)
{
    static const struct {
        const char *name;
        rf_import_fn *import;
        size_t operands; /* that it cannot do without */
    } table[] = {
        {"Add", rf_import_arithmetic, 2},
        {"AveragePool", rf_import_pool, 1},
        {"BatchNormalization", rf_import_batchnorm, 5},
        {"Constant", constant, 0},
        {"Conv", rf_import_conv, 2},
        {"Div", rf_import_arithmetic, 2},
        {"Dropout", identity, 1},
        {"Flatten", flatten, 1},
        {"Gemm", rf_import_gemm, 2},
        {"GlobalAveragePool", rf_import_pool, 1},
        {"GroupNormalization", rf_import_groupnorm, 3},
        {"Identity", identity, 1},
        {"InstanceNormalization", rf_import_groupnorm, 3},
        {"MatMul", rf_import_matmul, 2},
        {"MaxPool", rf_import_pool, 1},
        {"Mul", rf_import_arithmetic, 2},
        {"Pad", pad, 1},
        {"ReduceMean", mean, 1},
        {"Relu", rf_import_relu, 1},
        {"Reshape", reshape, 1},
        {"Shape", shape, 1},
        {"Squeeze", squeeze, 1},
        {"Sub", rf_import_arithmetic, 2},
        {"Unsqueeze", unsqueeze, 1},
    };
    const Rf__Onnx__Node *node = call->node;
    bool standard = node->op_type && (!node->domain || !node->domain[0] ||
                                      strcmp(node->domain, "ai.onnx") == 0);
    for (size_t i = 0; standard && i < RF_COUNT(table); i++) {
        if (strcmp(node->op_type, table[i].name) != 0)
            continue;
        for (size_t k = 0; k < table[i].operands; k++)
            if (!call->in[k])
                return rf_fail(err, RF_EINVAL, "it needs %zu operands",
                               table[i].operands);
        return table[i].import(out, call, err);
    }
    return rf_fail(err, RF_EINVAL, "that operator cannot be certified");
}
