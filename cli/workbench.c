#include "cli/workbench.h"

#include <inttypes.h>
#include <string.h>

#include "cli/best.h"
#include "cli/console.h"
#include "formats/checkpoint.h"
#include "formats/run_folder.h"
#include "spectral/select.h"

rf_status workbench_join(workbench *w, const char *purpose, bool as_peer,
                         rf_error *err)
{
    if (as_peer)
        RF_TRY(rf_crew_create(&w->peers, process_alarm(), purpose, err));
    return rf_crew_create(&w->crew, process_alarm(), as_peer ? NULL : purpose,
                          err);
}

rf_status workbench_start(workbench *w, rf_error *err)
{
    return rf_pool_create(
        &w->pool,
        rf_crew_threads(w->peers ? w->peers : w->crew, w->options.crew.threads),
        err);
}

void workbench_clear(workbench *w)
{
    workbench_clear_data(w);
    rf_engine_destroy(w->engine);
    rf_model_destroy(w->model);
    rf_model_destroy(w->moments);
    rf_crew_destroy(w->crew);
    rf_crew_destroy(w->peers);
    rf_pool_destroy(w->pool);
    options_clear(&w->options);
}

static rf_status about_model(const workbench *w, rf_status st, rf_error *err)
{
    return st == RF_EINVAL && w->model_path.text[0]
               ? rf_fail_in(err, st, "%s", w->model_path.text)
               : st;
}

rf_status workbench_open(workbench *w, const char *path, rf_error *err)
{
    rf_path best;
    if (w->options.command & DEPLOYING) {
        RF_TRY(best_locate(&best, path, w->options.quiet, err));
        path = best.text;
    }
    RF_TRY(rf_checkpoint_locate(&w->model_path, path, err));
    return rf_checkpoint_open(&w->model, path, err);
}

rf_status workbench_load(workbench *w, const char *path, rf_error *err)
{
    RF_TRY(workbench_open(w, path, err));
    RF_TRY(rf_model_fetch(w->model, err));
    return about_model(w, rf_model_check_finite(w->model, err), err);
}

/* Advises --factorize only if there is a tensor for which it would work. */
static void warn_of_no_factors(const rf_model *model,
                               const rf_selection *selection)
{
    const rf_tensor *example = rf_select_suggest(model, selection);
    if (example)
        console_warn("no tensor is factorised, so every client holds the whole "
                     "model; choose some, as in --factorize '%s'",
                     example->name);
    else
        console_warn("no tensor is factorised, so every client holds the whole "
                     "model: it trains no matrix but those of adapters and "
                     "those named as dense");
}

static void comment_on_selection(const workbench *w,
                                 const rf_selection *selection, bool guessed)
{
    size_t factors = 0;
    for (size_t i = 0; i < w->model->count; i++)
        factors += w->model->tensors[i].role == RF_ROLE_FACTOR;
    if (factors == 0)
        warn_of_no_factors(w->model, selection);
    else if (guessed)
        console_warn("%s does not say which layers come first and last, so "
                     "they are factorised too; leave them whole with --dense",
                     w->model_path.text);
}

rf_status workbench_select(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    bool counted = options_origin(o, "dense-layers") != UNSET;
    rf_selection selection = {
        .dense_layers = counted ? o->dense_layers : 1,
        .keep_recorded = !counted,
    };
    bool guessed = !w->model->ordered && !o->factorize &&
                   (counted || !(w->model->roles_chosen || o->dense));
    rf_status st = o->factorize ? rf_strings_split(&selection.factorize,
                                                   o->factorize, ',', err)
                                : RF_OK;
    if (st == RF_OK && o->dense)
        st = rf_strings_split(&selection.dense, o->dense, ',', err);
    if (st == RF_OK && o->freeze)
        st = rf_strings_split(&selection.freeze, o->freeze, ',', err);
    if (st == RF_OK)
        st = rf_select_factors(w->model, &selection, err);
    if (st == RF_OK &&
        (o->command == SPECTRUM || rf_fleet_least(&o->fleet) < RF_KEEP_ALL))
        comment_on_selection(w, &selection, guessed);
    rf_strings_clear(&selection.factorize);
    rf_strings_clear(&selection.dense);
    rf_strings_clear(&selection.freeze);
    return st;
}

rf_status workbench_start_engine(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (o->settings.svd.kind == RF_SVD_POLAR && !o->crew.processors.cuda)
        return rf_fail(err, RF_EINVAL, "--svd polar needs --device cuda");
    rf_post post;
    RF_TRY(rf_crew_start(&post, w->crew, &o->crew, w->pool, err));
    return about_model(w, rf_engine_create(&w->engine, w->model, &post, err),
                       err);
}

void workbench_tell_faults(const rf_fault_counts *faults)
{
    if (faults->confirmed)
        console_warn("hardware faults were caught and computed again: %" PRIu64
                     ", the first in '%s'; have this machine tested",
                     faults->confirmed, faults->first);
}

rf_status workbench_collect_faults(rf_fault_counts *out, workbench *w,
                                   rf_error *err)
{
    *out = (rf_fault_counts){0};
    if (w->engine)
        RF_TRY(rf_engine_faults(out, w->engine, err));
    workbench_tell_faults(out);
    return RF_OK;
}

rf_status workbench_record_budget(workbench *w, rf_error *err)
{
    rf_budget budget = w->options.settings.budget;
    return budget == rf_budget_of(w->model)
               ? RF_OK
               : rf_model_set(w->model, RF_KEY_BUDGET, rf_budget_names[budget],
                              err);
}

rf_status workbench_truncate(workbench *w, rf_error *err)
{
    rf_keep keep = rf_fleet_least(&w->options.fleet);
    if (keep == RF_KEEP_ALL)
        return RF_OK;
    RF_TRY(workbench_select(w, err));
    if (!options_is_auto(&w->options, "budget"))
        RF_TRY(workbench_record_budget(w, err));
    RF_TRY(workbench_start_engine(w, err));
    if (w->options.command == EXPORT)
        RF_TRY(workbench_warn_of_discard(w, keep, err));
    rf_model *cut;
    RF_TRY(rf_engine_truncate(&cut, w->engine, keep, err));
    rf_status st = workbench_collect_faults(&(rf_fault_counts){0}, w, err);
    rf_engine_destroy(w->engine);
    rf_model_destroy(w->model);
    w->engine = NULL;
    w->model = cut;
    return st;
}

rf_status workbench_check_out(const workbench *w, rf_error *err)
{
    const char *out = w->options.out;
    RF_TRY(rf_run_folder_check_output(out, err));
    return rf_run_folder_check_links(rf_path_parent(w->model_path.text).text,
                                     out, err);
}

rf_status workbench_save(const workbench *w, rf_error *err)
{
    const char *out = w->options.out;
    if (rf_path_is_folder(out) || rf_text_ends_with(out, "/"))
        return rf_fail(err, RF_EINVAL,
                       "%s is a folder; --out names the file to write", out);
    if (rf_path_exists(out) && !rf_text_ends_with(out, ".safetensors"))
        return rf_fail(
            err, RF_EINVAL,
            "%s exists and is no .safetensors file; choose another --out", out);
    rf_path whole;
    RF_TRY(rf_checkpoint_locate(&whole, out, err));
    if (strcmp(whole.text, out) != 0)
        return rf_fail(
            err, RF_EINVAL,
            "%s is part of a sharded checkpoint; choose another --out", out);
    RF_TRY(rf_folder_create(rf_path_parent(out).text, err));
    return rf_checkpoint_write(out, w->model, RF_STORE_OWN_TYPES, err);
}

rf_status workbench_recall(workbench *w, bool redraw, rf_error *err)
{
    const options *o = &w->options;
    rf_network *network = &w->network;
    if (!rf_model_get(w->model, RF_KEY_ARCHITECTURE))
        return rf_fail(err, RF_EINVAL, "%s records no architecture; %s",
                       w->model_path.text,
                       option_find("model", o->command)
                           ? "name one with --model"
                           : "load it in PyTorch with refract.torch.load");
    RF_TRY(about_model(w, rf_network_recall(network, w->model, err), err));
    if (!redraw)
        return RF_OK;
    rf_sizing sizing = {rf_network_input(network), network->classes.count,
                        o->width};
    if (o->scaling.count)
        network->scaling = o->scaling;
    RF_TRY(rf_scaling_check(&network->scaling, sizing.input, err));
    if (!o->model)
        return o->width == 1
                   ? RF_OK
                   : rf_fail(err, RF_EINVAL,
                             "a checkpoint's own architecture cannot be "
                             "scaled; leave out --width");
    rf_graph_clear(&network->graph);
    return rf_architecture_read(&network->graph, o->model, sizing, err);
}
