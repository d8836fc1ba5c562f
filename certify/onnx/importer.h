/* What the import of a file and of each operator share. */
#ifndef RF_CERTIFY_ONNX_IMPORTER_H
#define RF_CERTIFY_ONNX_IMPORTER_H

#include "formats/json.h"
#include "formats/onnx.pb-c.h"
#include "nn/network.h"

/* What a name of the file stands for, in a batch of one: a constant, or a
 * node's values in PyTorch's order under some shape. */
typedef struct {
    rf_shape shape;
    const float *floats;
    const int64_t *integers;
    size_t node;
    bool is_fresh; /* nothing else reads the node, which so may still change */
} rf_onnx_item;

static inline bool rf_onnx_is_constant(const rf_onnx_item *item)
{
    return item->floats || item->integers;
}

typedef struct {
    const char *path;
    rf_graph *graph;
    rf_model *model;
    void **owned; /* arrays that last as long as the import */
    size_t owned_count;
    int64_t opset;
} rf_importer;

/* Zeroed, and NULL without memory. */
void *rf_importer_array(rf_importer *im, size_t count, size_t size);

rf_status rf_importer_constant(rf_onnx_item *out, rf_importer *im,
                               const Rf__Onnx__Tensor *t, rf_error *err);

#define RF_ONNX_MAX_OPERANDS 5

/* One node of the file. An operand that is left out is NULL. */
typedef struct {
    rf_importer *im;
    const Rf__Onnx__Node *node;
    const rf_onnx_item *in[RF_ONNX_MAX_OPERANDS];
} rf_onnx_call;

rf_status rf_onnx_import_call(rf_onnx_item *out, const rf_onnx_call *call,
                              rf_error *err);

/* For the files of operators. */
typedef rf_status rf_import_fn(rf_onnx_item *out, const rf_onnx_call *call,
                               rf_error *err);
rf_import_fn rf_import_gemm, rf_import_matmul, rf_import_conv, rf_import_pool,
    rf_import_relu, rf_import_arithmetic, rf_import_batchnorm,
    rf_import_groupnorm;

const Rf__Onnx__Attribute *rf_attribute_of(const rf_onnx_call *call,
                                           const char *name);
int64_t rf_attribute_int(const rf_onnx_call *call, const char *name,
                         int64_t otherwise);
float rf_attribute_real(const rf_onnx_call *call, const char *name,
                        float otherwise);

#endif
