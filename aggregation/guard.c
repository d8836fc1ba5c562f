#include "aggregation/guard.h"

#include <float.h>
#include <math.h>

#include "core/memory.h"

/* The median of fewer says little. A class that has fewer takes that of the
 * whole round, with room for the difference between classes. */
#define LEAST_PEERS 3
#define BORROWED_ROOM 2

/* The most that the typical norm moves in a round, as a factor. So a round in
 * which attackers happen to be the majority does little harm. */
#define MOST_DRIFT 2

/* An update that loses more than half is a strike. */
#define STRIKING_EXCESS 2

/* One clipped step meets the reach exactly, but for float32's rounding. */
#define ROUNDING_ROOM 1.05

/* An update that so many steps explain is of ordinary length, even among
 * clients that take only one. */
#define ORDINARY_STEPS 10

#define EVERY_CLASS 0

/* After t gradients of norm at most 1 the velocity is at most
 * (1 - m^t) / (1 - m), and this is the sum of those over the steps. */
double rf_sgd_reach(const rf_sgd_limits *sgd, double examples)
{
    if (sgd->longest_step == 0)
        return 0;
    double m = sgd->momentum,
           steps = (double)sgd->epochs * ceil(examples / (double)sgd->batch);
    return sgd->longest_step * (steps - m * (1 - pow(m, steps)) / (1 - m)) /
           (1 - m);
}

/* ---- Typical norms ------------------------------------------------------- */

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

/* The lower one, of a part's norms or with RF_PARTS of the examples; NaN of
 * fewer than `least`. */
static double median(const hearing *h, rf_keep keep, size_t part, size_t least)
{
    size_t count = 0;
    for (size_t c = 0; c < h->lineup->count; c++)
        if (is_peer(h, c, keep))
            h->sample[count++] = part == RF_PARTS ? h->lineup->examples[c]
                                                  : h->verdicts[c].norms[part];
    qsort(h->sample, count, sizeof *h->sample, ascending);
    return count >= least ? h->sample[(count - 1) / 2] : NAN;
}

static double pace_of(const rf_lineup *lineup, size_t part)
{
    return part == RF_OF_WEIGHTS ? lineup->pace : 1;
}

/* An update that is alone in its round can only start the record. */
static float next_typical(const hearing *h, rf_keep keep, size_t part,
                          double before)
{
    double now = median(h, keep, part, LEAST_PEERS);
    if (isnan(now))
        now = BORROWED_ROOM * median(h, EVERY_CLASS, part, before > 0 ? 2 : 1);
    now = isnan(now) ? before : now / pace_of(h->lineup, part);
    if (before > 0)
        now = fmin(fmax(now, before / MOST_DRIFT), before * MOST_DRIFT);
    return (float)fmin(now, FLT_MAX);
}

void rf_guard_record(rf_guard *guard, rf_keep keep, size_t part, float typical)
{
    guard->typical[keep][part] = typical;
    guard->peak[keep][part] = fmaxf(guard->peak[keep][part], typical);
}

static void record_round(rf_guard *guard, const hearing *h)
{
    const rf_lineup *l = h->lineup;
    bool recorded[RF_KEEP_ALL + 1] = {0};
    for (size_t c = 0; c < l->count; c++) {
        rf_keep keep = l->keeps[c];
        if (recorded[keep] || l->examples[c] == 0)
            continue;
        recorded[keep] = true;
        for (size_t part = 0; part < RF_PARTS; part++)
            rf_guard_record(
                guard, keep, part,
                next_typical(h, keep, part, guard->typical[keep][part]));
    }
}

/* ---- One update ---------------------------------------------------------- */

/* How many times a part is the guard's multiple of `norm`; 0 if that is 0. */
static double over_norm(const rf_verdict *v, const rf_lineup *l, size_t part,
                        const float *norm)
{
    return norm[part] > 0
               ? v->norms[part] / (l->multiple * pace_of(l, part) * norm[part])
               : 0;
}

/* How many times as far the update goes as the recipe can on so many examples.
 * A guard that is looser than the default loosens this too. */
static double over_reach(const rf_verdict *v, const rf_lineup *l,
                         double examples)
{
    double reach = rf_sgd_reach(&l->sgd, examples) *
                   fmax(ROUNDING_ROOM, l->multiple / RF_DEFAULT_GUARD);
    return reach > 0 ? v->distance / reach : INFINITY;
}

/* What the round as a whole says. */
typedef struct {
    double examples;     /* the median */
    bool follows_recipe; /* most of its updates are within their reach */
} majority;

static majority majority_of(const hearing *h)
{
    const rf_lineup *l = h->lineup;
    size_t count = 0, within = 0;
    for (size_t c = 0; c < l->count; c++)
        if (l->examples[c] > 0) {
            count++;
            within += over_reach(&h->verdicts[c], l, l->examples[c]) <= 1;
        }
    return (majority){median(h, EVERY_CLASS, RF_PARTS, 1), 2 * within > count};
}

/* More examples explain a longer update, so a false claim would count twice.
 * Hence one limit on the weight, and another on the weight times the length,
 * which shrinks for the longest updates: those are most likely to be noise. */
static double most_weight(const rf_verdict *v, const rf_lineup *l,
                          double over_peak, double usual)
{
    double ordinary = fmax(usual, ORDINARY_STEPS * (double)l->sgd.batch /
                                      (double)rf_max(l->sgd.epochs, 1)),
           length = fmin(over_peak, over_reach(v, l, ordinary));
    double room = l->multiple / length;
    return usual * fmin(fmin(room, room * room), l->multiple * l->multiple);
}

static void judge_update(rf_verdict *v, const rf_guard *guard,
                         const rf_lineup *l, size_t client, majority most)
{
    rf_keep keep = l->keeps[client];
    double claimed = l->examples[client], cap = most.examples,
           over_recipe = over_reach(v, l, claimed),
           over_peak = over_norm(v, l, RF_OF_WEIGHTS, guard->peak[keep]);
    if (over_recipe > 1 && over_peak > 1) { /* nothing explains it */
        v->excess = over_norm(v, l, RF_OF_WEIGHTS, guard->typical[keep]);
        v->struck =
            v->excess > STRIKING_EXCESS * fmax(1, claimed / most.examples);
    } else {
        cap = most_weight(v, l, over_peak, most.examples);
    }
    if (most.follows_recipe)
        v->excess = fmax(v->excess, over_recipe);
    v->weight_cap = cap < claimed ? cap : 0;
    v->buffer_excess = over_norm(v, l, RF_OF_BUFFERS, guard->peak[keep]);
}

rf_status rf_guard_judge(rf_verdict *verdicts, rf_guard *guard,
                         const rf_lineup *lineup, rf_error *err)
{
    hearing h = {lineup, verdicts, rf_malloc(lineup->count, sizeof(double))};
    if (!h.sample)
        return rf_fail_nomem(err);
    record_round(guard, &h);
    majority most = majority_of(&h);
    for (size_t c = 0; c < lineup->count; c++)
        if (lineup->examples[c] > 0)
            judge_update(&verdicts[c], guard, lineup, c, most);
        else
            verdicts[c].struck = verdicts[c].unsound != NULL;
    free(h.sample);
    return RF_OK;
}
