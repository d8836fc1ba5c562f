#include "certify/onnx/import.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "certify/onnx/importer.h"
#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"

void *rf_importer_array(rf_importer *im, size_t count, size_t size)
{
    void **owned = rf_grow(im->owned, im->owned_count, sizeof *owned);
    if (!owned)
        return NULL;
    im->owned = owned;
    return owned[im->owned_count++] = rf_calloc(count, size);
}

/* ---- Constants ----------------------------------------------------------- */

static const char *entry_of(Rf__Onnx__Entry *const *entries, size_t count,
                            const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (entries[i]->key && strcmp(entries[i]->key, key) == 0)
            return entries[i]->value;
    return NULL;
}

/* The file must lie beside the model's, so that a model can read no other. */
static rf_status read_beside(void **out, rf_importer *im,
                             const Rf__Onnx__Tensor *t, size_t bytes,
                             rf_error *err)
{
    const char *name =
                   entry_of(t->external_data, t->n_external_data, "location"),
               *start =
                   entry_of(t->external_data, t->n_external_data, "offset");
    uint64_t offset = 0;
    if (!name || strchr(name, '/') ||
        (start && !rf_parse_count(&offset, start)))
        return rf_fail(
            err, RF_EINVAL,
            "its values must be in the model, or in a file beside it");
    rf_path path;
    RF_TRY(rf_path_join(&path, rf_path_parent(im->path).text, name, err));
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return rf_fail_errno(err, "open", path.text);
    rf_status st = rf_read_at(&(char){0}, fd, bytes > 0,
                              offset + bytes - (bytes > 0), path.text, err);
    if (st == RF_OK && !(*out = rf_importer_array(im, bytes, 1)))
        st = rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_read_at(*out, fd, bytes, offset, path.text, err);
    close(fd);
    return st;
}

rf_status rf_importer_constant(rf_onnx_item *out, rf_importer *im,
                               const Rf__Onnx__Tensor *t, rf_error *err)
{
    bool real = t->data_type == RF__ONNX__ELEMENT__FLOAT;
    if (!real && t->data_type != RF__ONNX__ELEMENT__INT64)
        return rf_fail(err, RF_EINVAL,
                       "a constant is neither float32 nor int64");
    if (t->n_dims > RF_MAX_DIMS)
        return rf_fail(err, RF_EINVAL, "a constant has more than %d dimensions",
                       RF_MAX_DIMS);
    rf_shape shape = {t->n_dims};
    for (size_t i = 0; i < t->n_dims; i++)
        shape.dims[i] = (size_t)t->dims[i];
    size_t count = rf_shape_count(&shape),
           size = real ? sizeof(float) : sizeof(int64_t);
    void *values = real ? (void *)t->float_data : (void *)t->int64_data;
    size_t held = t->has_raw_data
                      ? t->raw_data.len
                      : (real ? t->n_float_data : t->n_int64_data) * size;
    if (count > RF_MAX_PARAMETERS ||
        (!t->n_external_data && held != count * size))
        return rf_fail(err, RF_EINVAL, "a constant of %s holds %zu bytes",
                       rf_shape_describe(&shape).text, held);
    if (t->n_external_data)
        RF_TRY(read_beside(&values, im, t, count * size, err));
    else if (count == 0 || t->has_raw_data)
        values = count ? t->raw_data.data : rf_importer_array(im, 1, size);
    *out = (rf_onnx_item){shape, real ? values : NULL, real ? NULL : values};
    return values ? RF_OK : rf_fail_nomem(err);
}

/* ---- The graph ----------------------------------------------------------- */

typedef struct {
    rf_importer im;
    const Rf__Onnx__Graph *source;
    json_t *places,
        *reads; /* by name: where its item is, and how often it is read */
    rf_onnx_item
        *items; /* the initializers, the input, and one for each node */
} reading;

static json_int_t count_at(const json_t *table, const char *name)
{
    return json_integer_value(json_object_get(table, name ? name : ""));
}

static rf_status set_count(json_t *table, const char *name, json_int_t count,
                           rf_error *err)
{
    return json_object_set_new_nocheck(table, name ? name : "",
                                       json_integer(count)) == 0
               ? RF_OK
               : rf_fail_nomem(err);
}

/* An initializer is decoded only if something reads it. */
static rf_status look_up(const rf_onnx_item **out, reading *r, const char *name,
                         rf_error *err)
{
    size_t place = (size_t)count_at(r->places, name);
    if (place-- == 0)
        return rf_fail(err, RF_EINVAL,
                       "it reads '%s', which nothing before it gives",
                       name ? name : "");
    *out = &r->items[place];
    rf_status st =
        place < r->source->n_initializer && !rf_onnx_is_constant(*out)
            ? rf_importer_constant(&r->items[place], &r->im,
                                   r->source->initializer[place], err)
            : RF_OK;
    return st == RF_OK ? st : rf_fail_in(err, st, "'%s'", name);
}

static rf_status find_input(const Rf__Onnx__Value **out, const reading *r,
                            rf_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < r->source->n_input; i++)
        if (!count_at(r->places, r->source->input[i]->name) && count++ == 0)
            *out = r->source->input[i];
    return count == 1 && r->source->n_output == 1
               ? RF_OK
               : rf_fail(
                     err, RF_EINVAL,
                     "it has %zu inputs and %zu outputs, and needs one of each",
                     count, r->source->n_output);
}

static rf_status take_input(reading *r, bool flat, rf_error *err)
{
    const Rf__Onnx__Value *input = NULL;
    RF_TRY(find_input(&input, r, err));
    const Rf__Onnx__TensorType *type =
        input->type ? input->type->tensor_type : NULL;
    if (!type || type->elem_type != RF__ONNX__ELEMENT__FLOAT || !type->shape ||
        type->shape->n_dim > RF_MAX_DIMS)
        return rf_fail(err, RF_EINVAL,
                       "its input must be float32, with a shape");
    rf_shape s = {type->shape->n_dim};
    for (size_t i = 0; i < s.rank; i++) {
        int64_t size = type->shape->dim[i]->dim_value;
        s.dims[i] =
            size > 0 ? (size_t)size : i == 0; /* only the batch may be open */
    }
    size_t count = rf_shape_count(&s);
    if (count == 0 || count > RF_MAX_EXAMPLE_VALUES ||
        (s.rank > 1 && s.dims[0] != 1))
        return rf_fail(err, RF_EINVAL,
                       "its input is %s, and must be one example of a fixed "
                       "size, up to %zu values",
                       rf_shape_describe(&s).text, RF_MAX_EXAMPLE_VALUES);
    rf_node node = {RF_OP_INPUT, "input", .extent = {count, 1, 1}};
    if (!flat && (s.rank == 3 || s.rank == 4))
        node.extent = (rf_extent){s.dims[1], s.rank == 4 ? s.dims[2] : 1,
                                  s.dims[s.rank - 1]};
    r->items[r->source->n_initializer] = (rf_onnx_item){s};
    RF_TRY(set_count(r->places, input->name,
                     (json_int_t)r->source->n_initializer + 1, err));
    return rf_graph_add(r->im.graph, &node, err);
}

static rf_status take_node(reading *r, const Rf__Onnx__Node *node, size_t place,
                           rf_error *err)
{
    rf_onnx_call call = {&r->im, node};
    if (node->n_output == 0)
        return rf_fail(err, RF_EINVAL, "it gives nothing");
    for (size_t i = 0; i < rf_min(node->n_input, RF_ONNX_MAX_OPERANDS); i++)
        if (node->input[i][0])
            RF_TRY(look_up(&call.in[i], r, node->input[i], err));
    RF_TRY(rf_onnx_import_call(&r->items[place], &call, err));
    r->items[place].is_fresh &= count_at(r->reads, node->output[0]) == 1;
    return set_count(r->places, node->output[0], (json_int_t)place + 1, err);
}

static rf_status check_output(reading *r, rf_error *err)
{
    const rf_graph *graph = r->im.graph;
    const rf_onnx_item *output;
    RF_TRY(look_up(&output, r, r->source->output[0]->name, err));
    if (rf_onnx_is_constant(output) || output->node != graph->count - 1 ||
        graph->parameters == 0)
        return rf_fail(err, RF_EINVAL,
                       "its output must be its last layer's, and some layer "
                       "must have weights");
    rf_extent e = rf_graph_output(graph)->extent;
    if (rf_extent_pixels(e) > 1 || e.channels > RF_MAX_CLASSES)
        return rf_fail(err, RF_EINVAL,
                       "its output is %s, and must be a vector of at most %d",
                       rf_extent_describe(e).text, RF_MAX_CLASSES);
    return rf_model_check_finite(r->im.model, err);
}

static rf_status take_graph(reading *r, bool flat, rf_error *err)
{
    const Rf__Onnx__Graph *g = r->source;
    for (size_t i = 0; i < g->n_initializer; i++)
        RF_TRY(set_count(r->places, g->initializer[i]->name, (json_int_t)i + 1,
                         err));
    RF_TRY(take_input(r, flat, err));
    RF_TRY(set_count(r->reads, g->output[0]->name, 1, err));
    for (size_t i = 0; i < g->n_node; i++)
        for (char **name = g->node[i]->input;
             name != g->node[i]->input + g->node[i]->n_input; name++)
            RF_TRY(
                set_count(r->reads, *name, count_at(r->reads, *name) + 1, err));
    for (size_t i = 0; i < g->n_node; i++) {
        const Rf__Onnx__Node *node = g->node[i];
        rf_status st = take_node(r, node, g->n_initializer + 1 + i, err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "node %zu, the %.60s '%.100s'", i,
                              node->op_type ? node->op_type : "",
                              node->name && node->name[0] ? node->name
                              : node->n_output            ? node->output[0]
                                                          : "");
    }
    return check_output(r, err);
}

static rf_status import_as(rf_model **out, rf_graph *graph,
                           const Rf__Onnx__Model *file, const char *path,
                           bool flat, rf_error *err)
{
    const Rf__Onnx__Graph *g = file->graph;
    reading r = {
        {path, graph},
        g,
        json_object(),
        json_object(),
        rf_calloc(g->n_initializer + 1 + g->n_node, sizeof(rf_onnx_item))};
    for (size_t i = 0; i < file->n_opset_import; i++)
        if (!file->opset_import[i]->domain || !file->opset_import[i]->domain[0])
            r.im.opset = file->opset_import[i]->version;
    rf_graph_clear(graph);
    rf_status st = r.places && r.reads && r.items
                       ? rf_model_create(&r.im.model, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        st = take_graph(&r, flat, err);
    for (size_t i = 0; i < r.im.owned_count; i++)
        free(r.im.owned[i]);
    free(r.im.owned);
    free(r.items);
    json_decref(r.places);
    json_decref(r.reads);
    return rf_model_deliver(out, r.im.model, st);
}

static rf_status name_classes(rf_network *network, const Rf__Onnx__Model *file,
                              rf_error *err)
{
    const char *text =
        entry_of(file->metadata_props, file->n_metadata_props, RF_KEY_CLASSES);
    json_t *names = NULL;
    if (text && rf_json_load(&names, text, strlen(text), err) == RF_ENOMEM)
        return RF_ENOMEM;
    rf_status st = RF_OK;
    for (size_t i = 0;
         st == RF_OK && i < rf_graph_output(&network->graph)->extent.channels;
         i++) {
        const char *name = json_string_value(json_array_get(names, i));
        st = rf_strings_add(&network->classes,
                            name ? name : rf_decimal_of((double)i).text, err);
    }
    json_decref(names);
    return st;
}

/* An input that looks like an image may only be a vector with spare dimensions,
 * whose every value has a constant of its own. */
static rf_status import(rf_model **out, rf_network *network,
                        const Rf__Onnx__Model *file, const char *path,
                        rf_error *err)
{
    rf_model *model = NULL;
    rf_status st = import_as(&model, &network->graph, file, path, false, err);
    if (st == RF_EINVAL && import_as(&model, &network->graph, file, path, true,
                                     &(rf_error){0}) == RF_OK)
        st = RF_OK;
    if (st == RF_OK)
        st = name_classes(network, file, err);
    rf_model_deliver(out, model, st);
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", path);
}

rf_status rf_onnx_import(rf_model **out, rf_network *network, const char *path,
                         rf_error *err)
{
    char *bytes;
    size_t length;
    RF_TRY(rf_source_slurp(&bytes, &length, path, RF_ONNX_MAX_BYTES, err));
    Rf__Onnx__Model *file =
        rf__onnx__model__unpack(NULL, length, (uint8_t *)bytes);
    free(bytes);
    rf_status st = file && file->graph
                       ? import(out, network, file, path, err)
                       : rf_source_misfit(path, "a whole ONNX model", err);
    if (file)
        rf__onnx__model__free_unpacked(file, NULL);
    return st;
}
