#include "server/pages/history.h"

#include <string.h>

#include "core/memory.h"
#include "server/journal.h"
#include "server/metrics.h"

enum { BYTES, BYTES_DENSE, SECONDS, HOLDOUT_LOSS, HOLDOUT_ACCURACY };
#define TOTALS (SECONDS + 1)

/* clang-format off */
static const char *const names[] = {
    "bytes", "bytes_dense", "seconds", "holdout_loss", "holdout_accuracy",
    "train_loss",
    "clients", "left_out", "clipped", "epsilon", "effective_rank", "anme",
    "alignment",
};
/* clang-format on */

/* Any number behind one of these prefixes has a curve too, up to a limit. */
enum { HOLDOUT };
static const struct {
    const char *name, *prefix;
} sets[] = {
    {"holdout", "holdout_"},
    {"test", "test_"},
    {"validation", "validation_"},
    {"cut_test", "cut_test_"},
    {"cut_validation", "cut_validation_"},
};
#define MOST_SCORE_CURVES 96

typedef struct {
    json_int_t round;
    double value, weight;
} point;

/* It holds every 2^halvings-th of the points that it has seen, and the latest.
 */
typedef struct {
    size_t count;
    uint64_t seen;
    unsigned halvings;
    point points[RF_CURVE_POINTS];
} curve;

typedef struct {
    char key[2 * RF_MAX_SCORE_NAME];
    curve curve;
} score_curve;

struct rf_history {
    uint64_t records;
    json_int_t last_round;
    double totals[TOTALS];
    curve curves[RF_COUNT(names)];
    size_t score_count;
    score_curve *scores[MOST_SCORE_CURVES];

    json_t *latest[RF_COUNT(sets)]; /* the last record that has each; or NULL */
    json_t *classes;
    bool from_devices; /* the held-out scores are a served run's */
};

static void extend(curve *c, point p)
{
    if (c->seen && (c->seen - 1) % ((uint64_t)1 << c->halvings) != 0)
        c->count--; /* it was there only as the latest */
    if (c->count == RF_CURVE_POINTS) {
        c->count /= 2;
        c->halvings++;
        for (size_t i = 0; i < c->count; i++)
            c->points[i] = c->points[2 * i];
    }
    c->points[c->count++] = p;
    c->seen++;
}

/* A point of an earlier round counts only if the curve still has that round.
 * Points of one round are averaged, unless the new one `replaces` the rest. */
static void plot(curve *c, json_int_t round, const json_t *value, double weight,
                 bool replaces)
{
    if (!json_is_number(value) || !(weight > 0))
        return;
    size_t at = c->count;
    while (at > 0 && c->points[at - 1].round > round)
        at--;
    if (at > 0 && c->points[at - 1].round == round) {
        point *p = &c->points[at - 1];
        if (replaces)
            *p = (point){round};
        p->weight += weight;
        p->value += (json_number_value(value) - p->value) * weight / p->weight;
    } else if (at == c->count) {
        extend(c, (point){round, json_number_value(value), weight});
    }
}

/* 0 if it has none. Other tools may have written it with a point. */
static json_int_t round_of(const json_t *record)
{
    double round = rf_json_number_at(record, "round");
    return round >= 1 && round < 0x1p53 ? (json_int_t)round : 0;
}

static bool has_curve(const char *key)
{
    for (size_t i = 0; i < RF_COUNT(names); i++)
        if (strcmp(key, names[i]) == 0)
            return false;
    if (rf_text_ends_with(key, "_examples") ||
        rf_text_ends_with(key, "_owners"))
        return false;
    for (size_t i = 0; i < RF_COUNT(sets); i++)
        if (strncmp(key, sets[i].prefix, strlen(sets[i].prefix)) == 0)
            return true;
    return false;
}

/* NULL if there is no room for another. */
static curve *score_curve_of(rf_history *history, const char *key)
{
    for (size_t i = 0; i < history->score_count; i++)
        if (strcmp(history->scores[i]->key, key) == 0)
            return &history->scores[i]->curve;
    score_curve *s = NULL;
    if (history->score_count == MOST_SCORE_CURVES ||
        strlen(key) >= sizeof s->key || !(s = rf_calloc(1, sizeof *s)))
        return NULL;
    memcpy(s->key, key, strlen(key) + 1);
    history->scores[history->score_count++] = s;
    return &s->curve;
}

static void replace(json_t **held, const json_t *value)
{
    json_decref(*held);
    *held = json_incref((json_t *)value);
}

static void add_scores(rf_history *history, json_int_t round,
                       const json_t *record)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)record, key, value) {
        curve *c = json_is_number(value) && has_curve(key)
                       ? score_curve_of(history, key)
                       : NULL;
        if (c)
            plot(c, round, value, 1, true);
        for (size_t i = 0; i < RF_COUNT(sets); i++)
            if (strncmp(key, sets[i].prefix, strlen(sets[i].prefix)) == 0 &&
                history->latest[i] != record &&
                round >= round_of(history->latest[i]))
                replace(&history->latest[i], record);
    }
    if (json_is_array(json_object_get(record, "classes")))
        replace(&history->classes, json_object_get(record, "classes"));
}

void rf_history_add_round(rf_history *history, const json_t *record)
{
    json_int_t round = round_of(record);
    if (round <= history->last_round)
        return;
    history->last_round = round;
    history->records++;
    double *totals = history->totals;
    totals[BYTES] += rf_json_number_at(record, "bytes_down") +
                     rf_json_number_at(record, "bytes_up");
    totals[BYTES_DENSE] += rf_json_number_at(record, "bytes_dense");
    totals[SECONDS] += rf_json_number_at(record, "seconds");
    for (size_t i = 0; i < TOTALS; i++)
        extend(&history->curves[i], (point){round, totals[i]});
    for (size_t i = TOTALS; i < RF_COUNT(names); i++)
        plot(&history->curves[i], round, json_object_get(record, names[i]), 1,
             true);
    add_scores(history, round, record);
}

/* Rounds past the last are of a run that has since gone back. */
void rf_history_add_pooled(rf_history *history, const json_t *record)
{
    json_int_t round = round_of(record);
    history->from_devices = true;
    if (round && round <= history->last_round)
        add_scores(history, round, record);
}

void rf_history_add_score(rf_history *history, const json_t *record)
{
    json_int_t round = round_of(record);
    double examples = rf_json_number_at(record, "examples");
    plot(&history->curves[HOLDOUT_LOSS], round, json_object_get(record, "loss"),
         examples, false);
    plot(&history->curves[HOLDOUT_ACCURACY], round,
         json_object_get(record, "accuracy"), examples, false);
}

static rf_status take_round(const json_t *record, void *context, rf_error *err)
{
    rf_history_add_round(context, record);
    return RF_OK;
}

static rf_status take_score(const json_t *record, void *context, rf_error *err)
{
    rf_history_add_score(context, record);
    return RF_OK;
}

static rf_status take_pooled(const json_t *record, void *context, rf_error *err)
{
    rf_history_add_pooled(context, record);
    return RF_OK;
}

rf_status rf_history_read(rf_history **out, const char *folder, rf_error *err)
{
    rf_history *history = rf_calloc(1, sizeof *history);
    if (!history)
        return rf_fail_nomem(err);
    rf_status st =
        rf_journal_read(folder, RF_METRICS_FILE, take_round, history, err);
    if (st == RF_OK)
        st = rf_journal_read(folder, RF_SCORES_FILE, take_score, history, err);
    if (st == RF_OK)
        st =
            rf_journal_read(folder, RF_HOLDOUT_FILE, take_pooled, history, err);
    if (st != RF_OK) {
        rf_history_destroy(history);
        return st;
    }
    *out = history;
    return RF_OK;
}

void rf_history_destroy(rf_history *history)
{
    if (!history)
        return;
    for (size_t i = 0; i < history->score_count; i++)
        free(history->scores[i]);
    for (size_t i = 0; i < RF_COUNT(sets); i++)
        json_decref(history->latest[i]);
    json_decref(history->classes);
    free(history);
}

uint64_t rf_history_gaps(const rf_history *history, uint64_t lines)
{
    uint64_t last = (uint64_t)history->last_round;
    return (lines > last ? lines : last) - history->records;
}

static json_t *add_curve(json_t *curves, const char *key, const curve *c)
{
    if (c->count == 0)
        return curves;
    json_t *list = json_array();
    for (const point *p = c->points; p < c->points + c->count; p++)
        list = rf_json_append(
            list, json_pack("[Io]", p->round, rf_json_of_real(p->value)));
    return rf_json_set(curves, key, list);
}

json_t *rf_history_json(const rf_history *history)
{
    json_t *curves = json_object();
    for (size_t i = 0; i < RF_COUNT(names); i++)
        curves = add_curve(curves, names[i], &history->curves[i]);
    for (size_t i = 0; i < history->score_count; i++)
        curves = add_curve(curves, history->scores[i]->key,
                           &history->scores[i]->curve);
    return curves;
}

static json_t *without_names(json_t *scores)
{
    json_t *list = json_deep_copy(json_object_get(scores, "by_owner")), *owner;
    size_t i;
    json_array_foreach (list, i, owner)
        json_object_del(owner, "owner");
    return rf_json_set(scores, "by_owner", list ? list : json_array());
}

json_t *rf_history_scores(const rf_history *history, bool names_devices)
{
    json_t *all = json_pack("{sO*}", "classes", history->classes);
    for (size_t i = 0; i < RF_COUNT(sets); i++) {
        const json_t *record = history->latest[i];
        if (!record)
            continue;
        json_t *scores = rf_json_set(rf_scores_behind(record, sets[i].prefix),
                                     "round", json_integer(round_of(record)));
        if (i == HOLDOUT && history->from_devices && !names_devices)
            scores = without_names(scores);
        all = rf_json_set(all, sets[i].name, scores);
    }
    return all;
}

const json_t *rf_history_pooled_class(const rf_history *history, uint64_t round,
                                      double keep)
{
    const json_t *record = history->latest[HOLDOUT];
    json_t *scores;
    size_t i;
    json_array_foreach (json_object_get(record, "holdout_by_keep"), i, scores)
        if ((uint64_t)round_of(record) == round &&
            rf_json_number_at(scores, "keep") == keep)
            return scores;
    return NULL;
}
