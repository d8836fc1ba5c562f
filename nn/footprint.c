#include "nn/footprint.h"

#include "core/memory.h"

size_t rf_shard_bytes(const rf_model *shard)
{
    size_t bytes = rf_model_bytes(shard);
    for (const rf_tensor *t = shard->tensors; t < shard->tensors + shard->count;
         t++) {
        bytes += t->terms * (sizeof *t->omega + sizeof *t->index);
        if (t->residual)
            bytes += rf_tensor_values(t, 0) * sizeof *t->residual;
    }
    return bytes;
}

/* The floats that are alive at one time. */
typedef struct {
    size_t all;
    size_t gradients; /* made on the way back, and no scratch */
    size_t saved;     /* for the way back */
} tally;

static tally alive_at(const rf_program *program, size_t now)
{
    tally sums = {0};
    for (const rf_lifetime *b = program->buffers;
         b < program->buffers + program->buffer_count; b++) {
        if (b->floats == 0 || now < b->first || b->last < now)
            continue;
        sums.all += b->floats;
        if (!b->is_scratch)
            *(b->first < program->step_count ? &sums.saved : &sums.gradients) +=
                b->floats - RF_SLACK;
    }
    return sums;
}

/* Weights, gradients and momentum; what is frozen only once. */
static size_t state_bytes(const rf_model *shard)
{
    size_t bytes = rf_shard_bytes(shard);
    for (const rf_tensor *t = shard->tensors; t < shard->tensors + shard->count;
         t++) {
        bytes -= t->terms * sizeof *t->index;
        if (rf_tensor_trains(t))
            bytes += 2 * rf_tensor_bytes(t, t->terms);
    }
    return bytes;
}

rf_status rf_footprint_of_training(rf_footprint *out, const rf_graph *graph,
                                   const rf_model *shard, size_t micro_batch,
                                   rf_error *err)
{
    rf_program *p;
    RF_TRY(rf_program_create(&p, graph, shard, micro_batch, true, err));
    size_t live = 0, gradients = 0, saved = alive_at(p, p->step_count).saved;
    for (size_t now = 0; now <= 2 * p->step_count + 1; now++) {
        tally sums = alive_at(p, now);
        live = rf_max(live, sums.all);
        gradients = rf_max(gradients, sums.gradients);
    }
    *out = (rf_footprint){
        .shard = rf_shard_bytes(shard),
        .weights = p->weight_floats * sizeof(float),
        .gradient = p->trained_floats * sizeof(float),
        .arena = p->arena_floats * sizeof(float),
        .live = live * sizeof(float),
        .target = state_bytes(shard) + (saved + gradients) * sizeof(float),
    };
    rf_program_destroy(p);
    return RF_OK;
}
