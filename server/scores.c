#include "server/scores.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"

#define OWNER_NAME_BYTES 256 /* a longer one is cut */

static json_t *set_real(json_t *object, const char *key, double value)
{
    return rf_json_set(object, key, rf_json_of_real(value));
}

static json_t *fail(json_t *object)
{
    json_decref(object);
    return NULL;
}

double rf_score_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

json_t *rf_scores_add_report(json_t *object, rf_report report)
{
    object = rf_json_set(object, "examples",
                         json_integer((json_int_t)report.examples));
    object = set_real(object, "loss", report.loss);
    return isnan(report.accuracy)
               ? object
               : set_real(object, "accuracy", report.accuracy);
}

json_t *rf_scores_add_named(json_t *object, const rf_named_sums *named)
{
    for (const rf_named_sum *s = named->items; s < named->items + named->count;
         s++)
        object = set_real(object, s->name, s->sum / s->weight);
    return object;
}

/* ---- From counts --------------------------------------------------------- */

static json_t *confusion_json(const rf_class_counts *c)
{
    json_t *rows = json_array();
    const uint64_t *cell = c->confusion;
    for (size_t actual = 0; actual < c->classes; actual++) {
        json_t *row = json_array();
        for (size_t guessed = 0; guessed < c->classes; guessed++)
            row = rf_json_append(row, json_integer((json_int_t)*cell++));
        rows = rf_json_append(rows, row);
    }
    return rows;
}

/* F1 is averaged over the classes that occur or are guessed, and recall over
 * those that occur. The baselines are of always guessing the commonest. */
static json_t *add_counts(json_t *object, const rf_class_counts *c, double auc,
                          size_t matrix_classes)
{
    double f1 = 0, recall = 0, seen = 0, present = 0, all = 0, commonest = 0;
    for (size_t k = 0; k < c->classes; k++) {
        const uint64_t *t = c->totals + k * RF_TOTALS;
        double actual = (double)t[RF_ACTUAL], guessed = (double)t[RF_GUESSED],
               correct = (double)t[RF_CORRECT];
        if (actual + guessed == 0)
            continue;
        f1 += 2 * correct / (actual + guessed);
        seen++;
        if (actual == 0)
            continue;
        recall += correct / actual;
        present++;
        all += actual;
        commonest = fmax(commonest, actual);
    }
    if (!isnan(auc) || !json_object_get(object, "auc"))
        object = set_real(object, "auc", auc);
    object = set_real(object, "macro_f1", f1 / seen);
    object = set_real(object, "balanced_accuracy", recall / present);
    object = set_real(object, "baseline_accuracy", commonest / all);
    object = set_real(object, "baseline_macro_f1",
                      2 * commonest / (commonest + all) / present);
    object = set_real(object, "baseline_balanced_accuracy", 1 / present);
    return c->confusion && c->classes <= matrix_classes
               ? rf_json_set(object, "confusion", confusion_json(c))
               : object;
}

/* ---- The AUC ------------------------------------------------------------- */

/* A class's AUC is the share of the pairs of a positive and a negative in which
 * the positive has the higher probability, with a tie as a half. The mean is
 * over the classes that have such pairs. */
typedef struct {
    double sum, classes;
} auc_mean;

static void add_class(auc_mean *mean, double wins, double pairs)
{
    if (pairs > 0)
        *mean = (auc_mean){mean->sum + wins / pairs, mean->classes + 1};
}

static double auc_of(auc_mean mean)
{
    return mean.classes > 0 ? mean.sum / mean.classes : NAN;
}

json_t *rf_scores_add_sums(json_t *object, const rf_score_sums *sums,
                           size_t matrix_classes)
{
    object = rf_scores_add_named(object, &sums->named);
    if (sums->counts.classes == 0)
        return object;
    auc_mean mean = {0};
    for (size_t k = 0; k < sums->histogram_count; k++) {
        const rf_histogram *h = &sums->histograms[k];
        double wins = 0, positives = 0, negatives = 0;
        for (size_t i = 0; i < h->count; i++) {
            wins += (double)h->positives[i] *
                    (negatives + (double)h->negatives[i] / 2);
            positives += (double)h->positives[i];
            negatives += (double)h->negatives[i];
        }
        add_class(&mean, wins, positives * negatives);
    }
    return add_counts(object, &sums->counts, auc_of(mean), matrix_classes);
}

/* Some examples of a set of predictions; all of them without `indices`. */
typedef struct {
    const rf_predictions *all;
    const uint32_t *indices;
    size_t count;
} subset;

static size_t example_at(const subset *s, size_t i)
{
    return s->indices ? s->indices[i] : i;
}

static int ascending(const void *a, const void *b)
{
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* How many of the sorted values, of which there is one or more, are below x. */
static size_t count_below(const float *sorted, size_t count, float x)
{
    size_t low = 0;
    for (; count > 1; count -= count / 2)
        low += sorted[low + count / 2 - 1] < x ? count / 2 : 0;
    return low + (sorted[low] < x);
}

/* Only the positives are sorted, so all classes together sort each example
 * once. `sorted` has room for them. */
static void add_exact_class(auc_mean *mean, const subset *s, size_t label,
                            float *sorted)
{
    const rf_predictions *p = s->all;
    const float *column = p->probabilities + label;
    size_t positives = 0;
    for (size_t i = 0; i < s->count; i++)
        if (p->labels[example_at(s, i)] == label)
            sorted[positives++] = column[example_at(s, i) * p->classes];
    qsort(sorted, positives, sizeof *sorted, ascending);

    uint64_t half_wins = 0;
    for (size_t i = 0; i < s->count; i++) {
        size_t example = example_at(s, i);
        if (p->labels[example] == label)
            continue;
        float x = column[example * p->classes];
        size_t below = x < sorted[0] ? 0 : count_below(sorted, positives, x),
               through = below < positives && sorted[below] == x
                             ? count_below(sorted, positives, nextafterf(x, 2))
                             : below;
        half_wins += 2 * positives - below - through;
    }
    add_class(mean, (double)half_wins / 2,
              (double)positives * (double)(s->count - positives));
}

static json_t *add_subset(json_t *object, const subset *s,
                          size_t matrix_classes)
{
    const rf_predictions *p = s->all;
    rf_class_counts counts;
    rf_status st = rf_class_counts_allocate(
        &counts, p->classes, p->classes <= matrix_classes, &(rf_error){0});
    float *sorted = rf_malloc(p->probabilities ? s->count : 0, sizeof *sorted);
    if (st == RF_OK && sorted) {
        for (size_t i = 0; i < s->count; i++)
            rf_class_counts_add(&counts, p, example_at(s, i) * p->length,
                                p->length);
        auc_mean mean = {0};
        for (size_t k = rf_first_ranked_class(p->classes);
             p->probabilities && k < p->classes; k++)
            if (counts.totals[k * RF_TOTALS + RF_ACTUAL])
                add_exact_class(&mean, s, k, sorted);
        object = add_counts(object, &counts, auc_of(mean), matrix_classes);
    } else {
        object = fail(object);
    }
    rf_class_counts_clear(&counts);
    free(sorted);
    return object;
}

json_t *rf_scores_add_predictions(json_t *object, const rf_predictions *p,
                                  size_t matrix_classes)
{
    return p->count
               ? add_subset(object, &(subset){p, NULL, p->count / p->length},
                            matrix_classes)
               : object;
}

/* ---- By owner ------------------------------------------------------------ */

static bool ranks_before(const json_t *a, const json_t *b)
{
    double x = rf_json_number_at(a, "accuracy"),
           y = rf_json_number_at(b, "accuracy");
    if (x != y)
        return x < y;
    x = rf_json_number_at(a, "loss");
    y = rf_json_number_at(b, "loss");
    return x != y ? x > y
                  : strcmp(rf_json_string_at(a, "owner"),
                           rf_json_string_at(b, "owner")) < 0;
}

json_t *rf_scores_rank_owner(json_t *list, json_t *scores, size_t most)
{
    size_t low = 0, high = json_array_size(list);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranks_before(scores, json_array_get(list, middle)))
            high = middle;
        else
            low = middle + 1;
    }
    if (json_array_insert_new(list, low, scores) != 0)
        return fail(list);
    if (json_array_size(list) > most)
        json_array_remove(list, most);
    return list;
}

static json_t *describe_owner(const char *name, const subset *s,
                              size_t matrix_classes)
{
    const rf_predictions *p = s->all;
    double loss = 0, correct = 0, count = (double)s->count;
    for (size_t i = 0; i < s->count; i++) {
        size_t example = example_at(s, i);
        loss += p->losses[example];
        for (size_t at = example * p->length; at < (example + 1) * p->length;
             at++)
            correct += p->labels[at] == p->guesses[at];
    }
    char shown[OWNER_NAME_BYTES + 1];
    snprintf(shown, sizeof shown, "%s", name);
    json_t *scores = rf_scores_add_report(
        json_pack("{so}", "owner", rf_json_of_text(shown)),
        (rf_report){s->count, loss / count,
                    correct / (count * (double)p->length)});
    return add_subset(scores, s, matrix_classes);
}

/* A counting sort. Owner k's examples end at ends[k] in `order`. */
static void sort_by_owner(uint32_t *order, size_t *ends,
                          const rf_examples *examples)
{
    const rf_dataset *data = examples->data;
    for (size_t i = 0; i < examples->count; i++)
        ends[data->owners[rf_examples_at(examples, i)]]++;
    for (size_t k = 0, start = 0; k < data->clients.count; k++) {
        size_t own = ends[k];
        ends[k] = start;
        start += own;
    }
    for (size_t i = 0; i < examples->count; i++)
        order[ends[data->owners[rf_examples_at(examples, i)]]++] = (uint32_t)i;
}

json_t *rf_scores_add_owners(json_t *object, const rf_predictions *p,
                             const rf_examples *examples, size_t most,
                             size_t matrix_classes)
{
    const rf_strings *names = &examples->data->clients;
    if (!examples->data->owners || p->count == 0)
        return object;
    uint32_t *order = rf_malloc(examples->count, sizeof *order);
    size_t *ends = rf_calloc(names->count, sizeof *ends);
    json_t *list = order && ends ? json_array() : NULL;
    if (list)
        sort_by_owner(order, ends, examples);
    json_int_t owners = 0;
    for (size_t k = 0, start = 0; list && k < names->count; start = ends[k++]) {
        subset own = {p, order + start, ends[k] - start};
        if (own.count == 0)
            continue;
        owners++;
        list = rf_scores_rank_owner(
            list, describe_owner(names->items[k], &own, matrix_classes), most);
    }
    free(order);
    free(ends);
    object = rf_json_set(object, "owners", json_integer(owners));
    return rf_json_set(object, "by_owner", list);
}

/* ---- Prefixes ------------------------------------------------------------ */

json_t *rf_scores_put(json_t *object, const char *prefix, json_t *scores)
{
    if (!scores)
        return fail(object);
    const char *name;
    json_t *value;
    json_object_foreach (scores, name, value) {
        char key[2 * RF_MAX_SCORE_NAME];
        snprintf(key, sizeof key, "%s%s", prefix, name);
        object = rf_json_set(object, key, json_incref(value));
    }
    json_decref(scores);
    return object;
}

json_t *rf_scores_behind(const json_t *object, const char *prefix)
{
    json_t *scores = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value)
        if (strncmp(key, prefix, strlen(prefix)) == 0)
            scores =
                rf_json_set(scores, key + strlen(prefix), json_incref(value));
    return scores;
}
