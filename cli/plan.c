#include "cli/capacity.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"

static rf_status design(workbench *w, rf_error *err)
{
    options *o = &w->options;
    if (!o->data && !(o->input.channels && w->network.classes.count))
        return rf_fail(err, RF_EINVAL,
                       "give --data, or describe the examples, as in --input "
                       "3x32x32 --classes 10");
    RF_TRY(rf_scaling_parse(&o->scaling, "none", err));
    if (!o->data)
        return workbench_design(w, NULL, err);
    RF_TRY(workbench_read_train(w, err));
    return workbench_design(w, &(rf_examples){w->train, NULL, w->train->count},
                            err);
}

/* No value of the model is read or drawn. */
static rf_status outline_model(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (o->init)
        RF_TRY(workbench_open(w, o->init, err));
    if (w->model && rf_model_get(w->model, RF_KEY_ARCHITECTURE))
        RF_TRY(workbench_recall(w, true, err));
    RF_TRY(workbench_name_classes(w, err));
    if (!w->network.graph.count && (o->model || !w->model))
        RF_TRY(design(w, err));
    if (!w->model)
        RF_TRY(rf_network_declare(&w->model, &w->network.graph, 0, err));
    if (w->network.graph.count)
        RF_TRY(rf_network_adopt(w->model, &w->network.graph, err));
    return workbench_select(w, err);
}

/* Of one device in one round, as metrics.jsonl counts them. */
typedef struct {
    uint64_t down, up;
} traffic;

static traffic traffic_at(rf_keep keep, const workbench *w)
{
    const rf_settings *s = &w->options.settings;
    traffic sums = {0};
    for (const rf_tensor *t = w->model->tensors;
         t < w->model->tensors + w->model->count; t++) {
        size_t terms = t->role == RF_ROLE_FACTOR && keep < RF_KEEP_ALL
                           ? rf_keep_terms(keep, rf_tensor_side(t))
                           : 0;
        sums.down += rf_wire_bytes_down(t, terms, s->wire,
                                        s->residual == RF_RESIDUAL_FROZEN);
        sums.up += rf_wire_bytes_up(t, terms, s->wire);
    }
    return sums;
}

static rf_status print_json(const rf_fit *fit, const workbench *w,
                            rf_error *err)
{
    const rf_footprint *parts = &fit->parts;
    traffic own = traffic_at(fit->keep, w);
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"micro_batch", fit->micro_batch},
        {"peak_bytes", fit->peak},
        {"target_bytes", parts->target},
        {"reserve_bytes", w->options.reserve_bytes},
        {"shard_bytes", parts->shard},
        {"weight_bytes", parts->weights},
        {"gradient_bytes", parts->gradient},
        {"arena_bytes", parts->arena},
        {"live_bytes", parts->live},
        {"bytes_down", own.down},
        {"bytes_up", own.up},
        {"round_bytes", (own.down + own.up) * w->options.settings.per_round},
    };
    json_t *result = json_pack("{sf}", "keep", rf_keep_ratio(fit->keep));
    for (size_t i = 0; i < RF_COUNT(counts); i++)
        result = rf_json_set(result, counts[i].key,
                             json_integer((json_int_t)counts[i].value));
    return console_json(result, err);
}

static void show_size(const char *label, uint64_t bytes, const char *note)
{
    console_row(label, "%-7s %s", rf_size_describe(bytes).text, note);
}

static void print_table(const rf_fit *fit, const workbench *w)
{
    const rf_footprint *parts = &fit->parts;
    size_t devices = w->options.settings.per_round;
    traffic own = traffic_at(fit->keep, w), dense = traffic_at(RF_KEEP_ALL, w);
    console_row("keep", "%g", rf_keep_ratio(fit->keep));
    console_row("micro-batch", "%zu", fit->micro_batch);
    show_size("peak", fit->peak, "of the whole process, at most");
    show_size("  reserve", w->options.reserve_bytes,
              "the program and its examples; see --reserve");
    show_size("  shard", parts->shard, "and then the momentum");
    show_size("  weights", parts->weights, "in the kernels' layout");
    show_size("  gradient", parts->gradient, "of the weights");
    console_row("  arena",
                "%-7s activations and scratch, %s of it live at once",
                rf_size_describe(parts->arena).text,
                rf_size_describe(parts->live).text);
    show_size("target", parts->target, "what the method itself needs");
    console_row("a device moves", "%s down and %s up in a round",
                rf_size_describe(own.down).text, rf_size_describe(own.up).text);
    console_row("a round moves",
                "%s among %zu devices; whole layers would move %s",
                rf_size_describe((own.down + own.up) * devices).text, devices,
                rf_size_describe((dense.down + dense.up) * devices).text);
}

static rf_status run_plan(workbench *w, rf_error *err)
{
    options *o = &w->options;
    if (!o->memory.count && !o->fleet.count)
        return rf_fail(err, RF_EINVAL,
                       "give --memory, such as 64M, or --keep, or both");
    RF_TRY(outline_model(w, err));
    if (o->init)
        RF_TRY(run_resolve_start(w, err));
    RF_TRY(run_resolve_budget(o, o->init != NULL, err));
    if (!w->network.graph.count)
        console_warn("%s records no architecture, so only the shard is counted",
                     w->model_path.text);
    rf_fit fit;
    RF_TRY(capacity_choose(
        &fit, w, o->memory.count ? budgets_least(&o->memory) : INT64_MAX, err));
    if (o->json)
        return print_json(&fit, w, err);
    print_table(&fit, w);
    return RF_OK;
}

const command plan_command = {
    "plan",
    PLAN,
    run_plan,
    "[RUN.yaml]",
    "work out what a device with so much memory can train",
    "It chooses the largest keep ratio that fits, and then the largest "
    "micro-batch, as `client --memory` does. It shows where the memory goes, "
    "and "
    "the bytes that a round moves. If nothing fits, it names the smallest "
    "budget that would.",
    {"--model resnet18 --input 3x32x32 --classes 10 --memory 64M",
     "my-run.yaml --keep 0.1,0.2,0.4 --memory 48M --json"},
};
