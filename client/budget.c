#include "client/budget.h"

#include "core/memory.h"
#include "nn/evaluate.h"

/* For small allocations, the stack, and code that has not run yet. A class is
 * chosen with twice this, so that its tasks still fit once that has run. */
#define MARGIN ((uint64_t)1 << 20)

/* The part of the default budget that is left for the program itself. */
#define PROGRAM_BYTES ((uint64_t)64 << 20)

/* A task's labels, its part of the examples, and their order. */
#define BYTES_PER_EXAMPLE (3 * sizeof(uint32_t))

void rf_budget_tidy(const rf_config *config)
{
#ifdef __GLIBC__
    if (config->options.budget_bytes)
        rf_memory_give_back();
#endif
}

/* `held` bytes of what is to be planned are in memory already. */
static rf_status allowance_of(rf_allowance *out, const rf_config *config,
                              uint64_t held, rf_error *err)
{
    const rf_client_options *o = &config->options;
    rf_budget_tidy(config);
    uint64_t resident =
        o->budget_is_process ? rf_process_bytes("VmRSS:") : held;
    if (o->budget_is_process && resident == 0)
        return rf_fail(err, RF_EINVAL,
                       "a budget for the process needs /proc/self/status");
    *out = (rf_allowance){o->budget_bytes,
                          MARGIN + (resident > held ? resident - held : 0),
                          !o->state_folder};
    return RF_OK;
}

/* Examples may be read again while a shard is in memory. If reading has set
 * the process's peak, that much has to fit beside one. */
static rf_status weigh_examples(rf_allowance *out, const rf_network *network,
                                rf_data_size data, const rf_config *config,
                                rf_error *err)
{
    uint64_t reading = rf_process_bytes("VmHWM:");
    RF_TRY(allowance_of(out, config, 0, err));
    size_t text = rf_graph_is_text(&network->graph)
                      ? rf_network_input(network).width * sizeof(float)
                      : 0;
    out->reserve += (uint64_t)data.examples * (BYTES_PER_EXAMPLE + text);
    if (config->options.budget_is_process && reading > data.peak_before)
        out->reading = reading + 2 * MARGIN;
    return RF_OK;
}

static void drop_classes_past(rf_outline *outline, rf_keep most)
{
    size_t kept = 0;
    for (size_t i = 0; i < outline->class_count; i++)
        if (outline->classes[i] <= most)
            outline->classes[kept++] = outline->classes[i];
    if (kept == 0) /* the server will say that it has no such class */
        outline->classes[kept++] = most;
    outline->class_count = kept;
}

rf_status rf_budget_choose_class(rf_fit *out, rf_outline *outline,
                                 const rf_network *network, rf_data_size data,
                                 const rf_config *config, rf_error *err)
{
    drop_classes_past(outline, config->keep);
    rf_allowance allowance;
    RF_TRY(network ? weigh_examples(&allowance, network, data, config, err)
                   : allowance_of(&allowance, config, 0, err));
    allowance.reserve += MARGIN;
    return rf_capacity_choose(out, outline, network ? &network->graph : NULL,
                              allowance, err);
}

/* The trainer holds each value of a parcel at least twice. */
uint64_t rf_budget_largest_parcel(const rf_config *config)
{
    const rf_client_options *o = &config->options;
    return o->data && !o->budget_bytes
               ? (RF_DEFAULT_BUDGET_BYTES - PROGRAM_BYTES) / 2
               : UINT64_MAX;
}

static rf_status fit_evaluation(size_t *micro_batch, const rf_model *model,
                                const rf_local *local, rf_allowance allowance,
                                rf_error *err)
{
    for (size_t tried = rf_program_micro_batch(&local->network->graph);
         tried > 0; tried /= 2) {
        size_t bytes;
        RF_TRY(rf_scoring_bytes(&bytes,
                                &(rf_scoring){local->network, model,
                                              .micro_batch = tried,
                                              .most_chunks = 1},
                                err));
        *micro_batch = tried;
        if (allowance.reserve + rf_shard_bytes(model) + bytes <=
            allowance.bytes)
            return RF_OK;
    }
    return rf_fail(err, RF_EINVAL, "scoring this model does not fit in %s",
                   rf_size_describe(allowance.bytes).text);
}

/* Counts and histograms are left out if only the loss and the accuracy fit. */
static rf_status fit_details(rf_task *task, const rf_local *local,
                             rf_allowance allowance, rf_error *err)
{
    size_t examples = rf_held_out_count(&local->examples, task->info.holdout),
           classes = local->network->classes.count;
    rf_allowance less = allowance;
    less.reserve +=
        rf_predictions_bytes(examples, rf_predictions_length(local->network),
                             classes) +
        rf_score_sums_bytes(examples, classes);
    if (task->details && fit_evaluation(&task->scoring_batch, task->shard,
                                        local, less, err) == RF_OK)
        return RF_OK;
    task->details = NULL;
    return fit_evaluation(&task->scoring_batch, task->shard, local, allowance,
                          err);
}

rf_status rf_budget_fit_task(rf_task *task, bool trains, const rf_local *local,
                             const rf_config *config, rf_error *err)
{
    rf_allowance allowance = {RF_DEFAULT_BUDGET_BYTES, PROGRAM_BYTES};
    if (config->options.budget_bytes) {
        RF_TRY(
            allowance_of(&allowance, config, rf_shard_bytes(task->shard), err));
        allowance.reserve += local->examples.count * BYTES_PER_EXAMPLE;
    }
    rf_recipe *recipe = &task->recipe;
    const rf_graph *graph = &local->network->graph;
    rf_status st =
        trains ? rf_capacity_of_shard(&recipe->micro_batch, task->shard, graph,
                                      rf_recipe_micro_batch(recipe, graph),
                                      allowance, err)
               : fit_details(task, local, allowance, err);
    return st == RF_EINVAL ? RF_EDECLINED : st;
}
