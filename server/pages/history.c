#include "server/pages/history.h"

#include "core/memory.h"
#include "server/journal.h"
#include "server/metrics.h"

enum { BYTES, BYTES_DENSE, SECONDS, HOLDOUT_LOSS, HOLDOUT_ACCURACY };
#define TOTALS (SECONDS + 1)

/* clang-format off */
static const char *const names[] = {
    "bytes", "bytes_dense", "seconds", "holdout_loss", "holdout_accuracy",
    "train_loss", "test_loss", "test_accuracy", "validation_loss",
    "validation_accuracy", "cut_test_accuracy", "cut_validation_accuracy",
    "clients", "left_out", "clipped", "epsilon", "effective_rank", "anme",
    "alignment",
};
/* clang-format on */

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

struct rf_history {
    uint64_t records;
    json_int_t last_round;
    double totals[TOTALS];
    curve curves[RF_COUNT(names)];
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

/* A point of an earlier round counts only if the curve still has that round. */
static void plot(curve *c, json_int_t round, const json_t *value, double weight)
{
    if (!json_is_number(value) || !(weight > 0))
        return;
    size_t at = c->count;
    while (at > 0 && c->points[at - 1].round > round)
        at--;
    if (at > 0 && c->points[at - 1].round == round) {
        point *p = &c->points[at - 1];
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
        plot(&history->curves[i], round, json_object_get(record, names[i]), 1);
}

void rf_history_add_score(rf_history *history, const json_t *record)
{
    json_int_t round = round_of(record);
    double examples = rf_json_number_at(record, "examples");
    plot(&history->curves[HOLDOUT_LOSS], round, json_object_get(record, "loss"),
         examples);
    plot(&history->curves[HOLDOUT_ACCURACY], round,
         json_object_get(record, "accuracy"), examples);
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

rf_status rf_history_read(rf_history **out, const char *folder, rf_error *err)
{
    rf_history *history = rf_calloc(1, sizeof *history);
    if (!history)
        return rf_fail_nomem(err);
    rf_status st =
        rf_journal_read(folder, RF_METRICS_FILE, take_round, history, err);
    if (st == RF_OK)
        st = rf_journal_read(folder, RF_SCORES_FILE, take_score, history, err);
    if (st != RF_OK) {
        free(history);
        return st;
    }
    *out = history;
    return RF_OK;
}

void rf_history_destroy(rf_history *history)
{
    free(history);
}

uint64_t rf_history_gaps(const rf_history *history, uint64_t lines)
{
    uint64_t last = (uint64_t)history->last_round;
    return (lines > last ? lines : last) - history->records;
}

json_t *rf_history_json(const rf_history *history)
{
    json_t *curves = json_object();
    for (size_t i = 0; i < RF_COUNT(names); i++) {
        const curve *c = &history->curves[i];
        if (c->count == 0)
            continue;
        json_t *list = json_array();
        for (const point *p = c->points; p < c->points + c->count; p++)
            list = rf_json_append(
                list, json_pack("[Io]", p->round, rf_json_of_real(p->value)));
        curves = rf_json_set(curves, names[i], list);
    }
    return curves;
}
