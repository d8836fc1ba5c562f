#include "nn/network.h"

#include "core/memory.h"

void rf_network_clear(rf_network *network)
{
    rf_graph_clear(&network->graph);
    rf_strings_clear(&network->classes);
    rf_strings_clear(&network->features);
}

rf_status rf_network_accepts(const rf_network *network, const rf_dataset *data,
                             rf_error *err)
{
    if (data->is_text && !rf_graph_is_text(&network->graph))
        return rf_fail(err, RF_EINVAL,
                       "the examples are text, which the model does not read; "
                       "char-transformer does");
    if (!data->is_text && rf_graph_is_text(&network->graph))
        return rf_fail(err, RF_EINVAL,
                       "the model reads text, but the examples are not text");
    if (!rf_extent_equal(data->extent, rf_network_input(network)))
        return rf_fail(err, RF_EINVAL,
                       "the examples are %s, but the model takes %s",
                       rf_extent_describe(data->extent).text,
                       rf_extent_describe(rf_network_input(network)).text);
    if (data->classes.count > network->classes.count)
        return rf_fail(err, RF_EINVAL,
                       "the examples have %zu classes, but the model has %zu",
                       data->classes.count, network->classes.count);
    return RF_OK;
}

/* Takes `value` over; NULL means that memory ran out. */
static rf_status set_owned(rf_model *model, const char *key, char *value,
                           rf_error *err)
{
    rf_status st =
        value ? rf_model_set(model, key, value, err) : rf_fail_nomem(err);
    free(value);
    return st;
}

rf_status rf_network_record(rf_model *model, const rf_network *network,
                            rf_error *err)
{
    RF_TRY(set_owned(model, RF_KEY_ARCHITECTURE,
                     rf_architecture_format(&network->graph), err));
    RF_TRY(rf_model_set(model, RF_KEY_INPUT,
                        rf_extent_describe(rf_network_input(network)).text,
                        err));
    RF_TRY(rf_names_record(model, RF_CLASSES, &network->classes, err));
    RF_TRY(rf_names_record(model, RF_FEATURES, &network->features, err));
    return set_owned(model, RF_KEY_SCALING,
                     rf_scaling_format(&network->scaling), err);
}

static rf_status recall(rf_network *network, const rf_model *model,
                        rf_error *err)
{
    static const char *const keys[] = {RF_KEY_INPUT, RF_KEY_CLASSES,
                                       RF_KEY_SCALING};
    for (size_t i = 0; i < RF_COUNT(keys); i++)
        if (!rf_model_get(model, keys[i]))
            return rf_fail(err, RF_EINVAL, "%s is missing", keys[i]);

    rf_sizing sizing = {.width = 1};
    RF_TRY(
        rf_extent_parse(&sizing.input, rf_model_get(model, RF_KEY_INPUT), err));
    RF_TRY(rf_names_recall(&network->classes, model, RF_CLASSES, err));
    RF_TRY(rf_names_recall(&network->features, model, RF_FEATURES, err));
    RF_TRY(rf_scaling_parse(&network->scaling,
                            rf_model_get(model, RF_KEY_SCALING), err));
    if (network->scaling.count == 0)
        return rf_fail(err, RF_EINVAL, "the scaling has no numbers");
    RF_TRY(rf_scaling_check(&network->scaling, sizing.input, err));
    sizing.classes = network->classes.count;
    return rf_architecture_parse(
        &network->graph, rf_model_get(model, RF_KEY_ARCHITECTURE), sizing, err);
}

rf_status rf_network_recall(rf_network *network, const rf_model *model,
                            rf_error *err)
{
    if (!rf_model_get(model, RF_KEY_ARCHITECTURE))
        return rf_fail(
            err, RF_EINVAL,
            "the checkpoint records no architecture; name one with --model");
    rf_status st = recall(network, model, err);
    return st == RF_EINVAL ? rf_fail_in(err, st, "in the checkpoint's metadata")
                           : st;
}

/* A file may give a tensor that is held as terms only its rows and columns. */
static bool fits(const rf_tensor *t, const rf_tensor *wanted)
{
    if (t->terms)
        return wanted->shape.rank > 1 &&
               rf_tensor_rows(t) == rf_tensor_rows(wanted) &&
               rf_tensor_cols(t) == rf_tensor_cols(wanted);
    return rf_shape_equal(&t->shape, &wanted->shape);
}

rf_status rf_node_bind(rf_tensor **out, const rf_graph *graph,
                       const rf_node *node, rf_parameter which,
                       const rf_model *model, rf_error *err)
{
    rf_tensor wanted = {.shape = rf_node_shape(graph, node, which)};
    if (wanted.shape.rank == 0) {
        *out = NULL;
        return RF_OK;
    }
    rf_parameter_name name = rf_node_tensor(node, which);
    rf_tensor *t = rf_model_find(model, name.text);
    if (!t)
        return rf_fail(err, RF_EINVAL,
                       "the architecture needs a tensor '%s', which is missing",
                       name.text);
    if (!rf_dtype_is_float(t->dtype) || !fits(t, &wanted))
        return rf_fail(
            err, RF_EINVAL,
            "tensor '%s' is %s %s, but the architecture needs floats of %s",
            name.text, rf_dtype_names[t->dtype],
            rf_shape_describe(&t->shape).text,
            rf_shape_describe(&wanted.shape).text);
    if (t->ties.count)
        return rf_fail(err, RF_EINVAL,
                       "tensor '%s' is tied to '%s', and the built-in trainer "
                       "shares no weights",
                       t->name, t->ties.items[0]);
    *out = t;
    return RF_OK;
}

rf_status rf_network_adopt(rf_model *model, const rf_graph *graph,
                           rf_error *err)
{
    rf_strings order = {0};
    rf_status st = RF_OK;
    for (size_t i = 0; i < graph->count; i++)
        for (rf_parameter which = RF_WEIGHT; st == RF_OK && which <= RF_BIAS;
             which++) {
            rf_tensor *t;
            st = rf_node_bind(&t, graph, &graph->nodes[i], which, model, err);
            if (st == RF_OK && t)
                st = rf_strings_add(&order, t->name, err);
        }
    if (st == RF_OK)
        st = rf_model_reorder(model, &order, err);
    if (st == RF_OK && order.count < model->count)
        st = rf_fail(err, RF_EINVAL,
                     "the architecture has no use for tensor '%s'",
                     model->tensors[order.count].name);
    rf_strings_clear(&order);
    return st;
}
