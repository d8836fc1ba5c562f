#include "client/capacity.h"

#include "core/memory.h"

typedef struct {
    const rf_outline *outline;
    const rf_graph *graph;
    rf_allowance allowance;
    rf_model
        shard; /* without values: its tensors are copies of the outline's */
} planner;

/* The shard at `keep`, but with up to `spread` values in every layer's terms.
 */
static void shape_shard(planner *p, rf_keep keep, size_t spread)
{
    static uint16_t present; /* never read */
    for (rf_tensor *t = p->shard.tensors; t < p->shard.tensors + p->shard.count;
         t++) {
        size_t side = t->role == RF_ROLE_FACTOR ? rf_tensor_side(t) : 0;
        t->terms = side && keep < RF_KEEP_ALL
                       ? rf_max(rf_keep_terms(keep, side),
                                rf_min(side, spread / rf_tensor_values(t, 1)))
                       : 0;
        t->residual = t->terms && p->outline->residual ? &present : NULL;
    }
}

/* A spectral budget may move the values to any layer, and so widens the arena
 * alone. A layer's method changes with its terms, so that the most terms need
 * not take the most room. */
static rf_status allow_for_spread(rf_fit *fit, planner *p, rf_error *err)
{
    size_t values = rf_model_values(&p->shard);
    for (size_t spread = values; spread > values / 64; spread /= 2) {
        rf_footprint wide;
        shape_shard(p, fit->keep, spread);
        RF_TRY(rf_footprint_of_training(&wide, p->graph, &p->shard,
                                        fit->micro_batch, err));
        fit->parts.arena = rf_max(fit->parts.arena, wide.arena);
        fit->parts.live = rf_max(fit->parts.live, wide.live);
    }
    return RF_OK;
}

static rf_status measure(rf_fit *out, planner *p, rf_keep keep,
                         size_t micro_batch, rf_error *err)
{
    shape_shard(p, keep, 0);
    size_t shard = rf_shard_bytes(&p->shard);
    rf_fit fit = {keep, micro_batch, {.shard = shard, .target = shard}};
    if (p->graph)
        RF_TRY(rf_footprint_of_training(&fit.parts, p->graph, &p->shard,
                                        micro_batch, err));
    if (p->graph && p->outline->spectral && keep < RF_KEEP_ALL)
        RF_TRY(allow_for_spread(&fit, p, err));

    /* With a residual a device scores and saves the whole model. A stash is
     * full only while no trainer is there. */
    size_t parcel = p->outline->residual
                        ? rf_max(shard, rf_model_bytes(p->outline->model))
                        : shard;
    fit.peak =
        p->allowance.reserve + rf_max(rf_footprint_bytes(&fit.parts),
                                      (p->allowance.stashes ? 2 : 1) * parcel);
    if (fit.peak < p->allowance.reading + shard)
        fit.peak = p->allowance.reading + shard;
    *out = fit;
    return RF_OK;
}

/* `*best` is the largest class that fits, or else the one that needs least. */
static rf_status consider(rf_fit *best, planner *p, rf_keep keep, rf_error *err)
{
    rf_fit fit;
    RF_TRY(measure(&fit, p, keep, 1, err));
    uint64_t budget = p->allowance.bytes;
    if (best->peak <= budget ? fit.peak <= budget && keep > best->keep
                             : fit.peak < best->peak)
        *best = fit;
    return RF_OK;
}

/* Whole layers take less than most of their terms do, so they go first. */
static rf_status search(rf_fit *best, planner *p, rf_error *err)
{
    RF_TRY(consider(best, p, RF_KEEP_ALL, err));
    for (rf_keep fitting = 0, failing = RF_KEEP_ALL;
         failing - fitting > 1 &&
         (best->keep < RF_KEEP_ALL || best->peak > p->allowance.bytes);) {
        rf_keep middle = (fitting + failing) / 2;
        RF_TRY(consider(best, p, middle, err));
        if (best->keep == middle && best->peak <= p->allowance.bytes)
            fitting = middle;
        else
            failing = middle;
    }
    return RF_OK;
}

static rf_status refuse(uint64_t budget, uint64_t needed, const char *what,
                        rf_error *err)
{
    return rf_fail(
        err, RF_EINVAL,
        "%s does not fit in %s; the smallest budget that would do is "
        "%s",
        what, rf_size_describe(budget).text, rf_size_describe(needed).text);
}

static rf_status choose(rf_fit *out, planner *p, rf_error *err)
{
    const rf_outline *o = p->outline;
    rf_fit best = {.peak = UINT64_MAX};
    for (size_t i = 0; i < o->class_count; i++)
        RF_TRY(consider(&best, p, o->classes[i], err));
    if (o->class_count == 0)
        RF_TRY(search(&best, p, err));
    if (best.peak > p->allowance.bytes) {
        rf_error what;
        rf_error_set(&what, "even keep %g", rf_keep_ratio(best.keep));
        return refuse(p->allowance.bytes, best.peak, what.message, err);
    }
    size_t most = o->micro_batch || !p->graph
                      ? o->micro_batch
                      : rf_program_micro_batch(p->graph);
    for (; most > 1 && best.micro_batch == 1; most /= 2) {
        rf_fit fit;
        RF_TRY(measure(&fit, p, best.keep, most, err));
        if (fit.peak <= p->allowance.bytes)
            best = fit;
    }
    *out = best;
    return RF_OK;
}

rf_status rf_capacity_choose(rf_fit *out, const rf_outline *outline,
                             const rf_graph *graph, rf_allowance allowance,
                             rf_error *err)
{
    const rf_model *model = outline->model;
    planner p = {outline, graph, allowance, *model};
    p.shard.tensors = rf_malloc(model->count, sizeof *model->tensors);
    if (!p.shard.tensors)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < model->count; i++)
        p.shard.tensors[i] = model->tensors[i];
    rf_status st = choose(out, &p, err);
    free(p.shard.tensors);
    return st;
}

rf_status rf_capacity_of_shard(size_t *micro_batch, const rf_model *shard,
                               const rf_graph *graph, size_t most,
                               rf_allowance allowance, rf_error *err)
{
    for (;; most /= 2) {
        rf_footprint parts;
        RF_TRY(rf_footprint_of_training(&parts, graph, shard, most, err));
        uint64_t peak = allowance.reserve + rf_footprint_bytes(&parts);
        if (peak <= allowance.bytes)
            break;
        if (most == 1)
            return refuse(allowance.bytes, peak, "this shard", err);
    }
    *micro_batch = most;
    return RF_OK;
}
