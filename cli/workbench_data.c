/* The workbench's examples, and the network that fits them. */
#include <string.h>

#include "cli/console.h"
#include "cli/workbench.h"
#include "core/memory.h"
#include "formats/subset.h"

void workbench_clear_data(workbench *w)
{
    rf_data_close(&w->source);
    rf_strings_clear(&w->notes);
    rf_dataset_destroy(w->train);
    rf_dataset_destroy(w->test);
    rf_network_clear(&w->network);
}

/* Both sets, or both readings of one, tend to give the same notes. */
void workbench_note(const char *line, void *context)
{
    workbench *w = context;
    const options *o = &w->options;
    for (size_t i = 0; i < w->notes.count; i++)
        if (strcmp(w->notes.items[i], line) == 0)
            return;
    (void)rf_strings_add(&w->notes, line, &(rf_error){0}); /* or it may recur */
    bool told_by_run = o->part.count && o->run_file; /* as under `launch` */
    if (!o->quiet && !told_by_run && o->command != DATA)
        console_note("%s", line);
}

rf_reading workbench_reading(workbench *w)
{
    const options *o = &w->options;
    return (rf_reading){
        .extent =
            w->network.graph.count ? rf_network_input(&w->network) : o->input,
        .classes = &w->network.classes,
        .features = w->network.features,
        .label = o->label,
        .owner = o->owner,
        .ignore = o->ignore,
        .window = o->window,
        .stride = o->stride,
        .pool = w->pool,
        .note = workbench_note,
        .context = w,
    };
}

/* The first option that the user gave and that is not among `uses`, or NULL. A
 * device or `eval` may have a run's file, which was written for other data. */
static const char *find_useless(const options *o, unsigned uses)
{
    static const struct {
        const char *name;
        unsigned bit;
    } all[] = {
        {"label", RF_USES_LABEL},   {"owner", RF_USES_OWNER},
        {"ignore", RF_USES_IGNORE}, {"window", RF_USES_WINDOW},
        {"stride", RF_USES_STRIDE},
    };
    origin given =
        o->command & (CLIENT | EVAL | CERTIFY) ? FROM_FLAG : FROM_FILE;
    for (size_t i = 0; i < RF_COUNT(all); i++)
        if (!(uses & all[i].bit) && options_origin(o, all[i].name) >= given)
            return all[i].name;
    return NULL;
}

rf_status workbench_check_reading(const workbench *w, rf_error *err)
{
    const options *o = &w->options;
    const rf_reader *reader = w->source.reader;
    const char *useless = find_useless(o, reader->uses);
    if (useless && o->data && o->test) {
        rf_data test = {0};
        rf_status st = rf_data_open(&test, o->test, err);
        if (st == RF_OK)
            useless = find_useless(o, reader->uses | test.reader->uses);
        rf_data_close(&test);
        RF_TRY(st);
    }
    return useless ? rf_fail(err, RF_EINVAL,
                             "%s is read as %s, so --%s does not apply to it",
                             w->source.name, reader->name, useless)
                   : RF_OK;
}

static rf_status open_source(workbench *w, const char *path, rf_error *err)
{
    if (w->source.reader && rf_path_is_same(w->source.name, path))
        return RF_OK;
    rf_data_close(&w->source);
    return rf_data_open(&w->source, path, err);
}

static rf_status read_examples(rf_dataset **out, workbench *w, rf_set set,
                               rf_error *err)
{
    rf_reading how = workbench_reading(w);
    RF_TRY(rf_data_read(out, &w->source, set, &how, err));
    rf_status st = w->network.graph.count
                       ? rf_network_accepts(&w->network, *out, err)
                       : RF_OK;
    return st == RF_OK ? st : rf_fail_in(err, st, "%s", w->source.name);
}

rf_status workbench_hold_out(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (!o->test_owners)
        return RF_OK;
    if (o->test)
        return rf_fail(
            err, RF_EINVAL,
            "--test and --test-owners each give a test set; choose one");
    rf_status st = rf_subset_hold_out(&w->test, w->train, o->test_owners,
                                      o->settings.seed, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s: --test-owners", o->data);
    if (rf_data_is_split(&w->source))
        workbench_note(
            "--test-owners takes the test set from the training set; the "
            "data's own test set is not used",
            w);
    return RF_OK;
}

/* A network that lacks its features' names, or has only their hashes, takes
 * those of the first table that is read for it. */
static rf_status name_features(workbench *w, const rf_dataset *data,
                               rf_error *err)
{
    rf_strings *features = &w->network.features;
    if (data->features.count == 0 ||
        (features->count && !rf_name_is_hashed(features->items[0])))
        return RF_OK;
    rf_strings_clear(features);
    return rf_strings_add_all(features, &data->features, err);
}

rf_status workbench_read_train(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(open_source(w, o->data ? o->data : o->test, err));
    RF_TRY(workbench_check_reading(w, err));
    RF_TRY(read_examples(&w->train, w, RF_TRAIN_SET, err));
    RF_TRY(name_features(w, w->train, err));
    return workbench_hold_out(w, err);
}

static rf_status read_test(workbench *w, bool required, rf_error *err)
{
    const options *o = &w->options;
    /* A flag outranks a run file, whichever of the keys each sets. */
    origin from = options_origin(o, "test");
    if (o->test_owners &&
        !(required && from > options_origin(o, "test-owners")))
        return w->train ? RF_OK : workbench_read_train(w, err);
    bool by_test = o->test && (!required || from >= options_origin(o, "data"));
    RF_TRY(open_source(w, by_test ? o->test : o->data, err));
    if (by_test || required)
        return read_examples(&w->test, w, w->source.scored, err);
    return rf_data_is_split(&w->source)
               ? read_examples(&w->test, w, RF_TEST_SET, err)
               : RF_OK;
}

rf_status workbench_read_test(workbench *w, bool required, rf_error *err)
{
    rf_status st = read_test(w, required, err);
    rf_data_close(&w->source);
    return st == RF_OK && w->test && w->options.command == SERVE
               ? name_features(w, w->test, err)
               : st;
}

static rf_status list_classes(rf_strings *names, const char *text,
                              rf_error *err)
{
    uint64_t count = 0;
    if (!rf_parse_count(&count, text))
        RF_TRY(rf_strings_split(names, text, ',', err));
    for (uint64_t i = 0; i < count && count <= RF_MAX_CLASSES; i++)
        RF_TRY(rf_strings_add(names, rf_decimal_of((double)i).text, err));
    if (names->count < 2 || names->count > RF_MAX_CLASSES)
        return rf_fail(err, RF_EINVAL,
                       "--classes takes from 2 to %d names, or their number",
                       RF_MAX_CLASSES);

    rf_strings sorted = {0};
    rf_status st = rf_strings_add_all(&sorted, names, err);
    rf_strings_sort(&sorted);
    for (size_t i = 0; st == RF_OK && i < sorted.count; i++)
        if (!sorted.items[i][0] ||
            (i && strcmp(sorted.items[i - 1], sorted.items[i]) == 0))
            st = rf_fail(err, RF_EINVAL,
                         "--classes has an empty or repeated name, '%s'",
                         sorted.items[i]);
    rf_strings_clear(&sorted);
    return st;
}

rf_status workbench_name_classes(workbench *w, rf_error *err)
{
    rf_strings *classes = &w->network.classes, given = {0};
    if (!w->options.classes)
        return RF_OK;
    if (classes->count == 0)
        return list_classes(classes, w->options.classes, err);
    rf_status st = list_classes(&given, w->options.classes, err);
    bool same = given.count == classes->count,
         named = strchr(w->options.classes, ',') != NULL;
    for (size_t i = 0; same && named && i < given.count; i++)
        same = strcmp(given.items[i], classes->items[i]) == 0;
    rf_strings_clear(&given);
    if (st == RF_OK && !same)
        return rf_fail(err, RF_EINVAL,
                       "--classes differs from the %zu that %s records",
                       classes->count, w->model_path.text);
    return st;
}

static const char *const default_models[] = {
    [RF_DATA_IMAGES] = "cnn",
    [RF_DATA_SERIES] = "cnn1d",
    [RF_DATA_VECTORS] = "mlp",
    [RF_DATA_TEXT] = "char-transformer",
};

rf_status workbench_design(workbench *w, const rf_examples *examples,
                           rf_error *err)
{
    options *o = &w->options;
    rf_network *network = &w->network;
    if (!examples &&
        !(o->input.channels && network->classes.count && o->scaling.count))
        return rf_fail(err, RF_EINVAL,
                       "without --data or --test, describe the examples with "
                       "--input, --classes and --scaling, as in --input "
                       "1x28x28 --classes 10 --scaling 0.29:0.35");
    rf_extent input = examples ? examples->data->extent : o->input;
    bool is_text = examples && examples->data->is_text;
    if (!o->model)
        RF_TRY(options_resolve(
            o, "model", default_models[rf_data_kind_of(input, is_text)], err));
    if (is_text && o->scaling.count == 0)
        RF_TRY(options_resolve(o, "scaling", "none", err));
    if (o->scaling.count == 0 && o->command != SERVE &&
        rf_settings_private(&o->settings))
        return rf_fail(err, RF_EINVAL,
                       "--scaling standard would put statistics of the "
                       "clients' data in the "
                       "model, which voids --dp-epsilon; give --scaling each, "
                       "none, or public "
                       "figures such as 0.5:0.25");
    network->scaling =
        o->scaling.count ? o->scaling : rf_scaling_measure(examples);
    RF_TRY(rf_scaling_check(&network->scaling, input, err));
    if (examples && network->classes.count == 0)
        RF_TRY(rf_strings_add_all(&network->classes, &examples->data->classes,
                                  err));
    return rf_architecture_read(
        &network->graph, o->model,
        (rf_sizing){input, network->classes.count, o->width}, err);
}
