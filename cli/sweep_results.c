#include "cli/sweep_results.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/console.h"
#include "core/memory.h"
#include "server/archive.h"
#include "server/store.h"

/* ---- Files --------------------------------------------------------------- */

rf_status sweep_record_read(json_t **out, const char *folder, rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, SWEEP_RECORD_FILE, err));
    *out = NULL;
    if (!rf_path_exists(path.text))
        return RF_OK;
    json_t *record = rf_json_of_file(path.text);
    json_int_t format = rf_json_integer_at(record, "format");
    if (format == SWEEP_FORMAT &&
        json_is_object(json_object_get(record, "options"))) {
        *out = record;
        return RF_OK;
    }
    json_decref(record);
    return rf_fail(err, RF_EINVAL, "%s is %s", path.text,
                   format > SWEEP_FORMAT
                       ? "of a later format; upgrade Refract"
                       : "damaged; remove its folder to run it again");
}

rf_status sweep_write(const char *folder, const char *name, const json_t *value,
                      rf_error *err)
{
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, name, err));
    RF_TRY(rf_folder_create(folder, err));
    char *text = rf_json_finish(json_incref((json_t *)value));
    rf_status st =
        text ? rf_file_replace(path.text, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

/* If scores chose a best model: its round, and its numbers behind "best_". */
static rf_status add_best(json_t **result, const char *folder, rf_error *err)
{
    if (json_object_get(*result, "epsilon") ||
        !(json_object_get(*result, "validation_loss") ||
          json_object_get(*result, "holdout_loss")))
        return RF_OK;
    uint64_t round;
    json_t *scores, *value;
    RF_TRY(rf_archive_read_best(&round, folder, err));
    RF_TRY(rf_best_read_scores(&scores, folder, round, err));
    json_t *numbers = json_pack("{sI}", "round", (json_int_t)round);
    const char *key;
    json_object_foreach (scores, key, value)
        if (json_is_number(value))
            numbers = rf_json_set(numbers, key, json_incref(value));
    json_decref(scores);
    *result = rf_scores_put(*result, "best_", numbers);
    return RF_OK;
}

rf_status sweep_result_of(json_t **out, const char *folder, rf_error *err)
{
    static const char *const summed[] = {"bytes_down", "bytes_up", "seconds"};
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, RF_METRICS_FILE, err));
    FILE *file = fopen(path.text, "re");
    if (!file)
        return rf_fail_errno(err, "read", path.text);
    double sums[RF_COUNT(summed)] = {0};
    json_t *last = NULL;
    char *text = NULL;
    size_t capacity = 0;
    while (getline(&text, &capacity, file) > 0) {
        if (!text[strspn(text, " \t\r\n")])
            continue;
        json_decref(last);
        if (!(last = rf_json_of_source(text)))
            break;
        for (size_t i = 0; i < RF_COUNT(summed); i++)
            sums[i] += rf_json_number_at(last, summed[i]);
    }
    free(text);
    bool whole = last && feof(file);
    fclose(file);
    if (!whole) {
        json_decref(last);
        return rf_fail(err, RF_EIO, "%s is damaged", path.text);
    }
    for (size_t i = 0; i < RF_COUNT(summed); i++)
        last = rf_json_set(last, summed[i], json_real(sums[i]));
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(last, next, key,
                             value) if (rf_text_ends_with(key, "_by_owner") ||
                                        strcmp(key, "classes") == 0)
        json_object_del(last, key); /* names, which may be many and long */
    rf_status st = add_best(&last, folder, err);
    if (st != RF_OK) {
        json_decref(last);
        return st;
    }
    *out = last;
    return last ? RF_OK : rf_fail_nomem(err);
}

/* ---- Groups -------------------------------------------------------------- */

typedef struct {
    double count, mean, deviation; /* of a sample: NaN for one value */
} statistic;

static statistic statistic_of(const json_t *runs, const char *key)
{
    double count = 0, mean = 0, squares = 0; /* Welford's */
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *value = json_object_get(
            json_object_get(json_array_get(runs, i), "result"), key);
        if (!json_is_number(value))
            continue;
        double x = json_number_value(value), off = x - mean;
        mean += off / ++count;
        squares += off * (x - mean);
    }
    return (statistic){count, mean,
                       count > 1 ? sqrt(squares / (count - 1)) : NAN};
}

static json_t *describe_run(const grid *g, size_t cell, const json_t *record)
{
    rf_path place;
    rf_error ignored; /* it has been made before */
    if (grid_place(&place, g, cell, &ignored) != RF_OK)
        return NULL;
    return json_pack("{ss ss sO* sO*}", "seed",
                     grid_value(g, cell, g->axis_count - 1), "folder",
                     place.text, "result", json_object_get(record, "result"),
                     "diverged", json_object_get(record, "diverged"));
}

static json_t *describe_group(const grid *g, size_t first,
                              const json_t *records)
{
    json_t *values = json_object(), *runs = json_array(), *mean = json_object(),
           *deviation = json_object();
    for (size_t i = 0; i + 1 < g->axis_count; i++)
        values = rf_json_set(values, g->axes[i].name,
                             rf_json_of_text(grid_value(g, first, i)));
    for (size_t cell = first; cell < first + grid_seeds(g); cell++)
        runs = rf_json_append(
            runs, describe_run(g, cell, json_array_get(records, cell)));
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const char *key;
        json_t *value,
            *result = json_object_get(json_array_get(runs, i), "result");
        json_object_foreach (result, key, value) {
            if (!json_is_number(value) || json_object_get(mean, key))
                continue;
            statistic s = statistic_of(runs, key);
            mean = rf_json_set(mean, key, rf_json_of_real(s.mean));
            deviation =
                rf_json_set(deviation, key, rf_json_of_real(s.deviation));
        }
    }
    return json_pack("{so so so so}", "values", values, "mean", mean,
                     "deviation", deviation, "runs", runs);
}

json_t *sweep_summarise(const grid *g, const json_t *records)
{
    json_t *axes = json_array(), *groups = json_array();
    for (size_t i = 0; i + 1 < g->axis_count; i++)
        axes = rf_json_append(axes, json_string(g->axes[i].name));
    for (size_t first = 0; first < g->cells; first += grid_seeds(g))
        groups = rf_json_append(groups, describe_group(g, first, records));
    return json_pack("{si so so}", "format", SWEEP_FORMAT, "axes", axes,
                     "groups", groups);
}

/* ---- The table ----------------------------------------------------------- */

static const struct {
    const char *key, *heading;
    double unit;
    int digits;
    const char *unless[2]; /* another set shows this score already */
} figures[] = {
    {"test_accuracy", "test %", 0.01, 2},
    {"test_baseline_accuracy", "commonest %", 0.01, 2},
    {"test_balanced_accuracy", "balanced %", 0.01, 2},
    {"test_macro_f1", "macro F1", 1, 3},
    {"test_auc", "AUC", 1, 3},
    {"cut_test_accuracy", "Top-n test %", 0.01, 2},
    {"validation_accuracy", "validation %", 0.01, 2},
    {"validation_baseline_accuracy", "commonest %", 0.01, 2, {"test_macro_f1"}},
    {"validation_balanced_accuracy", "balanced %", 0.01, 2, {"test_macro_f1"}},
    {"validation_macro_f1", "macro F1", 1, 3, {"test_macro_f1"}},
    {"validation_auc", "AUC", 1, 3, {"test_macro_f1"}},
    {"holdout_accuracy", "holdout %", 0.01, 2},
    {"holdout_baseline_accuracy",
     "commonest %",
     0.01,
     2,
     {"test_macro_f1", "validation_macro_f1"}},
    {"holdout_balanced_accuracy",
     "balanced %",
     0.01,
     2,
     {"test_macro_f1", "validation_macro_f1"}},
    {"holdout_macro_f1",
     "macro F1",
     1,
     3,
     {"test_macro_f1", "validation_macro_f1"}},
    {"holdout_auc", "AUC", 1, 3, {"test_macro_f1", "validation_macro_f1"}},
    {"best_round", "best round", 1, 1},
    {"best_test_accuracy", "its test %", 0.01, 2},
    {"train_loss", "train loss", 1, 3},
    {"bytes_down", "MB down", 1e6, 1},
    {"bytes_up", "MB up", 1e6, 1},
};

/* Its heading, and then an entry for each group. */
typedef rf_strings column;

static rf_status add_entry(column *c, char *text, rf_error *err)
{
    rf_status st = text ? rf_strings_add(c, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

static char *spell_figure(const json_t *runs, size_t which)
{
    statistic s = statistic_of(runs, figures[which].key);
    int digits = figures[which].digits;
    double unit = figures[which].unit;
    if (s.count == 0)
        return rf_strdup("-");
    return s.count == 1 || unit > 1 /* bytes hardly vary */
               ? rf_format("%.*f", digits, s.mean / unit)
               : rf_format("%.*f +- %.*f", digits, s.mean / unit, digits,
                           s.deviation / unit);
}

static char *spell_runs(const json_t *runs)
{
    size_t ended = (size_t)statistic_of(runs, "round").count,
           all = json_array_size(runs);
    return ended == all
               ? rf_format("%zu", all)
               : rf_format("%zu, and %zu diverged", ended, all - ended);
}

static const json_t *part_of(const json_t *groups, size_t index,
                             const char *key)
{
    return json_object_get(json_array_get(groups, index), key);
}

static bool is_measured(const json_t *groups, const char *key)
{
    for (size_t i = 0; key && i < json_array_size(groups); i++)
        if (json_object_get(part_of(groups, i, "mean"), key))
            return true;
    return false;
}

static rf_status fill_columns(column *c, const json_t *summary, rf_error *err)
{
    const json_t *axes = json_object_get(summary, "axes"),
                 *groups = json_object_get(summary, "groups");
    size_t count = json_array_size(groups);
    for (size_t a = 0; a < json_array_size(axes); a++, c++) {
        const char *name = json_string_value(json_array_get(axes, a));
        RF_TRY(rf_strings_add(c, name, err));
        for (size_t i = 0; i < count; i++)
            RF_TRY(rf_strings_add(c,
                                  json_string_value(json_object_get(
                                      part_of(groups, i, "values"), name)),
                                  err));
    }
    RF_TRY(rf_strings_add(c, "runs", err));
    for (size_t i = 0; i < count; i++)
        RF_TRY(add_entry(c, spell_runs(part_of(groups, i, "runs")), err));
    for (size_t f = 0; f < RF_COUNT(figures); f++) {
        if (!is_measured(groups, figures[f].key) ||
            is_measured(groups, figures[f].unless[0]) ||
            is_measured(groups, figures[f].unless[1]))
            continue;
        RF_TRY(rf_strings_add(++c, figures[f].heading, err));
        for (size_t i = 0; i < count; i++)
            RF_TRY(
                add_entry(c, spell_figure(part_of(groups, i, "runs"), f), err));
    }
    return RF_OK;
}

static int width_of(const column *c)
{
    size_t width = 0;
    for (size_t i = 0; i < c->count; i++)
        width = rf_max(width, strlen(c->items[i]));
    return (int)width;
}

static rf_status print_columns(const column *columns, rf_error *err)
{
    for (size_t row = 0; row < columns->count; row++) {
        rf_text text = {0};
        for (const column *c = columns; c->count; c++)
            rf_text_append(&text, "%-*s", c[1].count ? width_of(c) + 2 : 0,
                           c->items[row]);
        char *line = rf_text_finish(&text);
        if (!line)
            return rf_fail_nomem(err);
        console_row("", "%s", line);
        free(line);
    }
    return RF_OK;
}

rf_status sweep_tabulate(const json_t *summary, rf_error *err)
{
    column columns[GRID_MAX_AXES + RF_COUNT(figures) + 2] = {0};
    rf_status st = fill_columns(columns, summary, err);
    if (st == RF_OK)
        st = print_columns(columns, err);
    for (size_t i = 0; i < RF_COUNT(columns); i++)
        rf_strings_clear(&columns[i]);
    return st;
}
