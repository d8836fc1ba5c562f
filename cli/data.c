/* Says what the readers made of some data. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/names.h"
#include "core/memory.h"
#include "formats/census.h"

#define MOST_LISTED 100 /* names in the table; --json has them all */
#define LIST_COLUMNS 58

static const char *const kind_names[] = {
    [RF_DATA_IMAGES] = "images",
    [RF_DATA_SERIES] = "series",
    [RF_DATA_VECTORS] = "vectors",
    [RF_DATA_TEXT] = "text",
};

typedef struct {
    const char *format;
    unsigned sets;
    double least, most;
    size_t *class_counts, *owner_counts;
    rf_partition *partition;   /* if one is asked for */
    rf_client_census *clients; /* likewise */
} findings;

static rf_status read_sets(findings *f, workbench *w, rf_error *err)
{
    options *o = &w->options;
    RF_TRY(workbench_name_classes(w, err));
    RF_TRY(workbench_read_train(w, err));
    f->format = w->source.reader->name;
    f->sets = w->source.sets;
    /* The test set must fit the model that a run would build. */
    o->input = w->train->extent;
    if (w->network.classes.count == 0)
        RF_TRY(
            rf_strings_add_all(&w->network.classes, &w->train->classes, err));
    return workbench_read_test(w, false, err);
}

static rf_status examine(findings *f, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(read_sets(f, w, err));
    const rf_dataset *data = w->train;
    rf_census_range(&f->least, &f->most, data);
    f->class_counts =
        rf_census_tally(data->labels, data->count, data->classes.count);
    f->owner_counts = rf_census_tally(
        data->owners, data->owners ? data->count : 0, data->clients.count);
    if (!f->class_counts || !f->owner_counts)
        return rf_fail_nomem(err);
    if (data->clients.count < 2 &&
        options_origin(o, "partition") == BY_DEFAULT &&
        options_origin(o, "clients") == BY_DEFAULT)
        return RF_OK;
    RF_TRY(workbench_partition(&f->partition, w, err));
    f->clients = rf_calloc(o->settings.clients, sizeof *f->clients);
    return f->clients ? rf_census_clients(f->clients, f->partition,
                                          o->settings.clients, err)
                      : rf_fail_nomem(err);
}

static const char *kind_of(const rf_dataset *data)
{
    return kind_names[rf_data_kind_of(data->extent, data->is_text)];
}

static const char *type_of(const rf_dataset *data)
{
    return data->is_text ? "character" : data->bytes ? "uint8" : "float32";
}

static double mean_distance(const findings *f, size_t clients)
{
    double sum = 0;
    for (size_t c = 0; c < clients; c++)
        sum += f->clients[c].distance;
    return sum / (double)clients;
}

/* ---- As JSON ------------------------------------------------------------- */

static json_t *json_of_names(const rf_strings *names)
{
    json_t *list = json_array();
    for (size_t i = 0; i < names->count; i++)
        list = rf_json_append(list, rf_json_of_text(names->items[i]));
    return list;
}

static json_t *json_of_counts(const size_t *counts, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = rf_json_append(list, json_integer((json_int_t)counts[i]));
    return list;
}

static json_t *json_of_sets(unsigned sets)
{
    json_t *list = json_array();
    if (sets & RF_TRAIN_SET)
        list = rf_json_append(list, json_string("train"));
    return sets & RF_TEST_SET ? rf_json_append(list, json_string("test"))
                              : list;
}

static json_t *json_of_partition(const findings *f, const options *o)
{
    size_t clients = o->settings.clients;
    if (!f->partition)
        return json_null();
    json_t *sizes = json_array(), *classes = json_array();
    for (size_t c = 0; c < clients; c++) {
        sizes = rf_json_append(
            sizes, json_integer((json_int_t)f->clients[c].examples));
        classes = rf_json_append(
            classes, json_integer((json_int_t)f->clients[c].classes));
    }
    return json_pack("{ss sI so so sf sI}", "scheme",
                     options_text(o, "partition"), "clients",
                     (json_int_t)clients, "sizes", sizes, "classes", classes,
                     "skew", mean_distance(f, clients), "validation_examples",
                     (json_int_t)rf_partition_validation(f->partition).count);
}

static json_t *json_of_findings(const findings *f, const workbench *w)
{
    const rf_dataset *data = w->train,
                     *test = w->test ? w->test : &(rf_dataset){0};
    rf_extent e = data->extent;
    json_t *all = json_pack("{ss so ss ss s[ff]}", "format", f->format, "sets",
                            json_of_sets(f->sets), "kind", kind_of(data),
                            "type", type_of(data), "range", f->least, f->most);
    all = rf_json_set(all, "examples", json_integer((json_int_t)data->count));
    all = rf_json_set(all, "test_examples",
                      json_integer((json_int_t)test->count));
    all = rf_json_set(
        all, "shape",
        json_of_counts((size_t[]){e.channels, e.height, e.width}, 3));
    all = rf_json_set(all, "classes", json_of_names(&data->classes));
    all = rf_json_set(all, "class_counts",
                      json_of_counts(f->class_counts, data->classes.count));
    all = rf_json_set(all, "owners", json_of_names(&data->clients));
    all = rf_json_set(all, "owner_counts",
                      json_of_counts(f->owner_counts, data->clients.count));
    all = rf_json_set(all, "test_owners", json_of_names(&test->clients));
    all = rf_json_set(all, "partition", json_of_partition(f, &w->options));
    all = rf_json_set(all, "notes", json_of_names(&w->notes));
    return rf_json_set(all, "fingerprint",
                       json_integer(rf_dataset_fingerprint(data)));
}

/* ---- As a table ---------------------------------------------------------- */

/* `counts` may be NULL. */
static void show_names(const char *label, const rf_strings *names,
                       const size_t *counts)
{
    console_row(label, "%zu", names->count);
    char line[LIST_COLUMNS + sizeof(shown_name) + 32];
    size_t length = 0, shown = rf_min(names->count, MOST_LISTED);
    for (size_t i = 0; i < shown; i++) {
        shown_name name = name_show(names->items[i]);
        char count[24] = "";
        if (counts)
            snprintf(count, sizeof count, " (%zu)", counts[i]);
        if (length &&
            length + strlen(name.text) + strlen(count) > LIST_COLUMNS - 2) {
            console_row(" ", "%s", line);
            length = 0;
        }
        length +=
            (size_t)snprintf(line + length, sizeof line - length, "%s%s%s",
                             length ? "  " : "", name.text, count);
    }
    if (length)
        console_row(" ", "%s", line);
    if (shown < names->count)
        console_row(" ", "and %zu more, which --json lists",
                    names->count - shown);
}

typedef struct {
    size_t least, most, sum;
} spread;

static spread widen(spread s, size_t value)
{
    return (spread){rf_min(s.least, value), rf_max(s.most, value),
                    s.sum + value};
}

static void show_spread(const char *label, spread s, size_t count)
{
    console_row(label, "%zu to %zu, %.1f on average", s.least, s.most,
                (double)s.sum / (double)count);
}

static void show_partition(const findings *f, const options *o)
{
    size_t clients = o->settings.clients;
    spread sizes = {SIZE_MAX}, classes = {SIZE_MAX};
    for (size_t c = 0; c < clients; c++) {
        sizes = widen(sizes, f->clients[c].examples);
        classes = widen(classes, f->clients[c].classes);
    }
    size_t aside = rf_partition_validation(f->partition).count;
    if (aside)
        console_row("validation examples", "%zu", aside);
    console_row("partition", "%s", options_text(o, "partition"));
    console_row("clients", "%zu", clients);
    show_spread("examples a client", sizes, clients);
    show_spread("classes a client", classes, clients);
    console_row("label skew",
                "%.3f (mean total-variation distance from the whole)",
                mean_distance(f, clients));
}

static void show(const findings *f, const workbench *w)
{
    static const char *const sets[] = {"", "one", "test", "training and test"};
    const rf_dataset *data = w->train;
    console_row("format", "%s", f->format);
    console_row("sets", "%s", sets[f->sets]);
    console_row("examples", "%zu", data->count);
    console_row("test examples", "%zu", w->test ? w->test->count : 0);
    console_row("shape", "%s, %s", rf_extent_describe(data->extent).text,
                kind_of(data));
    if (!data->is_text)
        console_row("values", "%s, from %g to %g", type_of(data), f->least,
                    f->most);
    show_names("classes", &data->classes, f->class_counts);
    show_names("owners", &data->clients, f->owner_counts);
    if (w->test && w->options.test_owners)
        show_names("test owners", &w->test->clients, NULL);
    if (f->partition)
        show_partition(f, &w->options);
    console_row("fingerprint", "%" PRIu32, rf_dataset_fingerprint(data));
    for (size_t i = 0; i < w->notes.count; i++)
        console_row("note", "%s", w->notes.items[i]);
}

static rf_status run_data(workbench *w, rf_error *err)
{
    if (!w->options.data)
        return rf_fail(err, RF_EINVAL,
                       "no PATH given; name a file, a folder or an archive");
    findings f = {0};
    rf_status st = examine(&f, w, err);
    if (st == RF_OK && w->options.json)
        st = console_json(json_of_findings(&f, w), err);
    else if (st == RF_OK)
        show(&f, w);
    free(f.class_counts);
    free(f.owner_counts);
    free(f.clients);
    rf_partition_destroy(f.partition);
    return st;
}

const command data_command = {
    "data",
    DATA,
    run_data,
    "PATH [RUN.yaml]",
    "show what Refract understands of some data",
    "It reads them as a run would, and shows their format, shape, classes and "
    "owners. If they have owners, or with --partition or --clients, it also "
    "shows the clients' sizes, and how far their mixes of classes are from the "
    "whole's.",
    {FASHION_MNIST " --partition dirichlet:0.1",
     "recordings --window 128 --partition natural --json"},
};
