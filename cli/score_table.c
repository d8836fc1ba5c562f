#include "cli/score_table.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/console.h"
#include "core/memory.h"
#include "server/scores.h"

#define SHOWN_OWNERS 10
#define SHOWN_CLASSES 12

static const struct {
    const char *key, *label, *heading, *baseline;
    bool percent;
} standard[] = {
    {"accuracy", "accuracy", "accuracy", "baseline_accuracy", true},
    {"balanced_accuracy", "balanced accuracy", "balanced",
     "baseline_balanced_accuracy", true},
    {"macro_f1", "macro F1", "macro F1", "baseline_macro_f1"},
    {"auc", "AUC", "AUC"},
};

static rf_decimal spell(double value, bool percent)
{
    rf_decimal d = {"-"};
    if (!isnan(value))
        snprintf(d.text, sizeof d.text, percent ? "%.2f%%" : "%.4f",
                 percent ? 100 * value : value);
    return d;
}

static bool is_users_own(const char *key, const json_t *value)
{
    for (size_t i = 0; i < RF_COUNT(standard); i++)
        if (strcmp(key, standard[i].key) == 0)
            return false;
    return json_is_real(value) && strcmp(key, "loss") != 0 &&
           strncmp(key, "baseline_", strlen("baseline_")) != 0;
}

/* A label that is too long for its column still ends with a space. */
static void show_row(const char *set, const char *name, const char *value)
{
    char label[2 * RF_MAX_SCORE_NAME];
    snprintf(label, sizeof label, "%s%s ", set, name);
    console_row(label, "%s", value);
}

static bool guesses_one_class(const json_t *confusion)
{
    size_t classes = json_array_size(confusion), guessed = 0, present = 0;
    for (size_t a = 0; a < classes; a++) {
        bool in_row = false, in_column = false;
        for (size_t b = 0; b < classes; b++) {
            in_row |= json_integer_value(
                          json_array_get(json_array_get(confusion, a), b)) > 0;
            in_column |= json_integer_value(json_array_get(
                             json_array_get(confusion, b), a)) > 0;
        }
        present += in_row;
        guessed += in_column;
    }
    return guessed == 1 && present > 1;
}

void score_rows_show(const char *set, const json_t *scores)
{
    for (size_t i = 0; i < RF_COUNT(standard); i++) {
        double value = rf_score_at(scores, standard[i].key),
               baseline = standard[i].baseline
                              ? rf_score_at(scores, standard[i].baseline)
                              : 0.5;
        if (isnan(value))
            continue;
        char text[128];
        snprintf(text, sizeof text,
                 isnan(baseline) ? "%s"
                                 : "%-8s (always the commonest class: %s)",
                 spell(value, standard[i].percent).text,
                 spell(baseline, standard[i].percent).text);
        show_row(set,
                 set[0] && strlen(standard[i].label) > strlen("accuracy")
                     ? standard[i].heading
                     : standard[i].label,
                 text);
    }
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)scores, key, value)
        if (is_users_own(key, value))
            show_row(set, key, spell(json_real_value(value), false).text);
    if (guesses_one_class(json_object_get(scores, "confusion")))
        console_warn("the model gives every %sexample the same class", set);
}

/* ---- Tables -------------------------------------------------------------- */

/* Names come last, where their width does not matter. */
static void finish_row(rf_text *cells, const char *name)
{
    char *text = rf_text_finish(cells);
    console_row("", "%s  %s", text ? text : "", name);
    free(text);
}

static void show_groups(const char *set, const char *kind, const json_t *list,
                        size_t most)
{
    if (json_array_size(list) < 2)
        return;
    rf_text heads = {0};
    rf_text_append(&heads, "%9s%10s", "examples", "commonest");
    for (size_t i = 0; i < RF_COUNT(standard); i++)
        rf_text_append(&heads, "%10s", standard[i].heading);
    console_row("", "%s", "");
    console_row("", "%sscores by %s", set, kind);
    finish_row(&heads, kind);
    for (size_t row = 0; row < rf_min(json_array_size(list), most); row++) {
        const json_t *s = json_array_get(list, row),
                     *name = json_object_get(s, kind);
        rf_text cells = {0};
        rf_text_append(&cells, "%9" JSON_INTEGER_FORMAT "%10s",
                       rf_json_integer_at(s, "examples"),
                       spell(rf_score_at(s, "baseline_accuracy"), true).text);
        for (size_t i = 0; i < RF_COUNT(standard); i++)
            rf_text_append(
                &cells, "%10s",
                spell(rf_score_at(s, standard[i].key), standard[i].percent)
                    .text);
        finish_row(&cells, json_is_string(name)
                               ? json_string_value(name)
                               : rf_decimal_of(json_number_value(name)).text);
    }
}

static void show_confusion(const char *set, const json_t *matrix,
                           const json_t *classes)
{
    size_t count = json_array_size(matrix);
    if (count == 0 || count > SHOWN_CLASSES)
        return;
    int width = 4;
    for (size_t i = 0; i < count * count; i++) {
        int own = snprintf(NULL, 0, "  %" JSON_INTEGER_FORMAT,
                           json_integer_value(json_array_get(
                               json_array_get(matrix, i / count), i % count)));
        width = own > width ? own : width;
    }
    console_row("", "%s", "");
    console_row(
        "", "%sconfusion: a row for each class, a column for each answer", set);
    for (size_t actual = 0; actual < count; actual++) {
        rf_text cells = {0};
        for (size_t guessed = 0; guessed < count; guessed++)
            rf_text_append(&cells, "%*" JSON_INTEGER_FORMAT, width,
                           json_integer_value(json_array_get(
                               json_array_get(matrix, actual), guessed)));
        const char *name = json_string_value(json_array_get(classes, actual));
        finish_row(&cells, name ? name : rf_decimal_of((double)actual).text);
    }
}

void score_tables_show(const char *set, const json_t *scores,
                       const json_t *classes)
{
    show_confusion(set, json_object_get(scores, "confusion"), classes);
    show_groups(set, "keep", json_object_get(scores, "by_keep"), SIZE_MAX);
    show_groups(set, "owner", json_object_get(scores, "by_owner"),
                SHOWN_OWNERS);
    json_int_t owners = rf_json_integer_at(scores, "owners");
    if (owners > SHOWN_OWNERS)
        console_row("",
                    "those are the %d of %" JSON_INTEGER_FORMAT
                    " owners with the lowest accuracy; --json has more",
                    SHOWN_OWNERS, owners);
}
