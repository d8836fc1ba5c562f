#include "aggregation/guard.h"

#include <float.h>
#include <math.h>

#include "core/memory.h"

/* The median of fewer is no defence. A class that has fewer takes that of the
 * whole round, with room for the difference between classes. */
#define LEAST_PEERS 3
#define BORROWED_ROOM 2

/* The most that the typical norm moves in a round, as a factor. So a round in
 * which attackers happen to be the majority does little harm. */
#define MOST_DRIFT 2

/* An update that loses more than half is a strike. */
#define STRIKING_EXCESS 2

#define EVERY_CLASS 0

typedef struct {
    const rf_lineup *lineup;
    rf_verdict *verdicts;
    double *sample; /* scratch, by client */
} hearing;

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static bool is_peer(const hearing *h, size_t client, rf_keep keep)
{
    return h->lineup->examples[client] > 0 &&
           (keep == EVERY_CLASS || h->lineup->keeps[client] == keep);
}

/* The lower one, of a part's norms or with RF_PARTS of the examples; NaN of too
 * few. */
static double median(const hearing *h, rf_keep keep, size_t part)
{
    size_t count = 0;
    for (size_t c = 0; c < h->lineup->count; c++)
        if (is_peer(h, c, keep))
            h->sample[count++] = part == RF_PARTS ? h->lineup->examples[c]
                                                  : h->verdicts[c].norms[part];
    qsort(h->sample, count, sizeof *h->sample, ascending);
    return count >= LEAST_PEERS ? h->sample[(count - 1) / 2] : NAN;
}

static float next_typical(const hearing *h, rf_keep keep, size_t part,
                          double before)
{
    double now = median(h, keep, part);
    if (isnan(now))
        now = BORROWED_ROOM * median(h, EVERY_CLASS, part);
    now = isnan(now) ? before : now / h->lineup->pace;
    if (before > 0)
        now = fmin(fmax(now, before / MOST_DRIFT), before * MOST_DRIFT);
    return (float)fmin(now, FLT_MAX);
}

static void judge_class(const hearing *h, rf_keep keep, float *typical)
{
    const rf_lineup *l = h->lineup;
    for (size_t part = 0; part < RF_PARTS; part++) {
        typical[part] = next_typical(h, keep, part, typical[part]);
        double bound = l->multiple * l->pace * typical[part];
        for (size_t c = 0; bound > 0 && c < l->count; c++)
            if (is_peer(h, c, keep))
                h->verdicts[c].excess = fmax(
                    h->verdicts[c].excess, h->verdicts[c].norms[part] / bound);
    }
}

rf_status rf_guard_judge(rf_verdict *verdicts, rf_guard *guard,
                         const rf_lineup *lineup, rf_error *err)
{
    hearing h = {lineup, verdicts, rf_malloc(lineup->count, sizeof(double))};
    if (!h.sample)
        return rf_fail_nomem(err);
    bool judged[RF_KEEP_ALL + 1] = {0};
    for (size_t c = 0; c < lineup->count; c++) {
        rf_keep keep = lineup->keeps[c];
        if (!judged[keep] && lineup->examples[c] > 0) {
            judge_class(&h, keep, guard->typical[keep]);
            judged[keep] = true;
        }
    }

    /* More examples take more steps, and so go further, in good faith. */
    double usual = median(&h, EVERY_CLASS, RF_PARTS);
    for (size_t c = 0; c < lineup->count; c++)
        verdicts[c].struck =
            verdicts[c].unsound ||
            verdicts[c].excess >
                STRIKING_EXCESS * fmax(1, lineup->examples[c] / usual);
    free(h.sample);
    return RF_OK;
}
