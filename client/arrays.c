#include "client/arrays.h"

#include <inttypes.h>
#include <math.h>

#include "client/budget.h"
#include "core/memory.h"
#include "nn/pass.h"

rf_status rf_callback_result(rf_status st, rf_error *err)
{
    err->message[sizeof err->message - 1] = '\0';
    rf_text_defuse(err->message);
    return (unsigned)st <= RF_EFAULT ? st : RF_EINVAL;
}

static rf_extent extent_of(const rf_schema *schema)
{
    return (rf_extent){schema->channels, schema->height, schema->width};
}

static rf_status check_schema(const rf_schema *s, rf_error *err)
{
    size_t values = rf_mul(rf_max(s->channels, 1),
                           rf_mul(rf_max(s->height, 1), rf_max(s->width, 1)));
    if (values > RF_MAX_EXAMPLE_VALUES || s->class_count > RF_MAX_CLASSES)
        return rf_fail(err, RF_EINVAL,
                       "examples of %s in %zu classes are past the limits of "
                       "%zu values and %d classes",
                       rf_extent_describe(extent_of(s)).text, s->class_count,
                       RF_MAX_EXAMPLE_VALUES, RF_MAX_CLASSES);
    for (size_t i = 0; s->classes && i < s->class_count; i++)
        if (!s->classes[i] || !rf_text_is_utf8(s->classes[i]))
            return rf_fail(err, RF_EINVAL, "class %zu has no name in UTF-8", i);
    return RF_OK;
}

/* rf_schema begins the public rf_arrays, so it cannot grow. */
typedef struct {
    rf_schema schema;
    rf_strings features;
} request;

rf_strings rf_arrays_features(const rf_schema *model)
{
    return ((const request *)model)->features;
}

void rf_arrays_name_features(rf_arrays *out, rf_strings features)
{
    ((rf_named_arrays *)out)->features = features;
}

rf_status rf_arrays_ask(rf_named_arrays *out, const rf_config *config,
                        const rf_network *network, rf_error *err)
{
    const rf_client_options *o = &config->options;
    request model = {0};
    if (network)
        model = (request){rf_network_schema(network), network->features};
    rf_named_arrays own = {.features = config->names.of[RF_FEATURES]};
    *err = RF_NO_REASON;
    RF_TRY(rf_callback_result(
        o->data(&own.arrays, &model.schema, o->context, err), err));
    *out = own;
    return RF_OK;
}

rf_schema rf_network_schema(const rf_network *network)
{
    rf_extent input = rf_network_input(network);
    return (rf_schema){input.channels, input.height, input.width,
                       network->classes.count,
                       (const char *const *)network->classes.items};
}

static rf_status check_values(const rf_arrays *a, size_t values, rf_error *err)
{
    if (!a->bytes == !a->floats || !a->labels || a->count > RF_MAX_EXAMPLES)
        return rf_fail(err, RF_EINVAL,
                       "the arrays need labels, either bytes or floats, and at "
                       "most %zu examples",
                       RF_MAX_EXAMPLES);
    for (size_t i = 0; a->floats && i < a->count; i++)
        if (!isfinite(rf_sum_squares(a->floats + i * values, values)))
            return rf_fail(err, RF_EINVAL,
                           "example %zu has a value that is not finite", i);
    return RF_OK;
}

static rf_status renumber_text(rf_dataset *data, const rf_arrays *a,
                               const uint32_t *places, size_t classes,
                               rf_error *err)
{
    size_t length = data->extent.width;
    for (size_t example = 0; example < a->count; example++)
        for (size_t i = example * length; i < (example + 1) * length; i++) {
            size_t own = rf_token_place(a->floats[i], classes);
            if ((float)own != a->floats[i])
                return rf_fail(err, RF_EINVAL,
                               "example %zu has the character %g, but they are "
                               "numbered from 0 to %zu",
                               example, a->floats[i], classes - 1);
            data->reals[i] = (float)places[own];
        }
    return RF_OK;
}

/* Turns the arrays' labels, and a text's characters, into places among the
 * model's classes. */
static rf_status relabel(rf_dataset *data, const rf_arrays *a,
                         const rf_strings *classes, rf_error *err)
{
    rf_strings names = {(char **)a->schema.classes, a->schema.class_count};
    if (!names.items || names.count == 0)
        names = *classes;
    uint32_t *places = rf_malloc(names.count, sizeof *places);
    rf_status st = places ? rf_classes_match(places, &names, classes, err)
                          : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < a->count; i++)
        if (a->labels[i] < names.count)
            data->labels[i] = places[a->labels[i]];
        else
            st = rf_fail(err, RF_EINVAL,
                         "example %zu has the label %" PRIu32
                         ", but there are %zu classes",
                         i, a->labels[i], names.count);
    if (st == RF_OK && data->is_text)
        st = renumber_text(data, a, places, names.count, err);
    free(places);
    return st;
}

/* The set borrows everything but its labels and a text, and nothing writes to
 * it. */
static rf_status wrap(rf_dataset *data, const rf_named_arrays *own,
                      const rf_network *network, rf_error *err)
{
    rf_arrays a = own->arrays;
    RF_TRY(check_schema(&a.schema, err));
    bool is_text = rf_graph_is_text(&network->graph);
    *data = (rf_dataset){a.count,
                         extent_of(&a.schema),
                         (uint8_t *)a.bytes,
                         is_text ? NULL : (float *)a.floats,
                         .classes = network->classes,
                         .is_text = is_text};
    if (a.count == 0)
        return rf_fail(err, RF_EDECLINED, "there are no examples");
    RF_TRY(rf_network_accepts(network, data, err));
    RF_TRY(
        rf_names_compare(&own->features, &network->features, RF_FEATURES, err));
    RF_TRY(check_values(&a, rf_extent_values(data->extent), err));
    if (is_text && a.bytes)
        return rf_fail(
            err, RF_EINVAL,
            "a model of text takes its characters as floats, not bytes");
    if (is_text)
        data->reals =
            rf_malloc(a.count * data->extent.width, sizeof *data->reals);
    data->labels = rf_malloc(a.count, sizeof *data->labels);
    if (!data->labels || (is_text && !data->reals))
        return rf_fail_nomem(err);
    return relabel(data, &a, &network->classes, err);
}

static void unwrap(rf_dataset *data)
{
    if (data->is_text)
        free(data->reals);
    free(data->labels);
}

rf_status rf_arrays_check(const rf_named_arrays *own, const rf_network *network,
                          rf_error *err)
{
    rf_dataset data = {0};
    rf_status st = wrap(&data, own, network, err);
    unwrap(&data);
    return st;
}

rf_status rf_arrays_work(rf_report *out, rf_decline *why, rf_task *task,
                         rf_train_fn *work, const rf_named_arrays *own,
                         const rf_network *network, const rf_config *config,
                         rf_error *err)
{
    rf_dataset data = {0};
    rf_status st = wrap(&data, own, network, err);
    *why = st == RF_OK ? RF_DECLINE_MEMORY : RF_DECLINE_DATA;
    rf_local local = {network, {&data, NULL, data.count}};
    if (st == RF_OK)
        st = rf_budget_fit_task(task, work == rf_train_locally, &local, config,
                                err);
    if (st == RF_OK)
        st = work(out, task, &local, err);
    else if (st == RF_EINVAL)
        st = RF_EDECLINED;
    unwrap(&data);
    return st;
}
