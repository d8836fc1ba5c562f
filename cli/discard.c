/* Warnings that a keep ratio throws away much of what a model has learnt. */
#include "cli/discard.h"

#include "cli/console.h"
#include "core/memory.h"
#include "spectral/fresh.h"

#define MUCH 0.1 /* of the squared norm */

static double share_past(const rf_model *model, const double *s,
                         const size_t *kept)
{
    double total = 0, lost = 0;
    for (size_t layer = 0; layer < model->count; layer++) {
        const rf_tensor *t = &model->tensors[layer];
        if (t->role != RF_ROLE_FACTOR)
            continue;
        size_t side = rf_tensor_side(t);
        for (size_t i = 0; i < side; i++) {
            total += s[i] * s[i];
            lost += i < kept[layer] ? 0 : s[i] * s[i];
        }
        s += side;
    }
    return total > 0 ? lost / total : 0;
}

rf_status discard_measure(discard *out, workbench *w, rf_keep keep,
                          rf_error *err)
{
    double *values;
    RF_TRY(rf_engine_spectra(&values, w->engine, (rf_svd_method){RF_SVD_EXACT},
                             err));
    size_t *kept = rf_malloc(w->model->count, sizeof *kept);
    rf_status st =
        kept ? rf_budget_spend(kept, rf_budget_of(w->model),
                               &(rf_spectra){w->model, values, RF_KEEP_ALL},
                               keep, err)
             : rf_fail_nomem(err);
    if (st == RF_OK) {
        out->share = share_past(w->model, values, kept);
        st = rf_model_looks_fresh(&out->is_fresh, w->model, values, err);
    }
    free(kept);
    free(values);
    return st;
}

rf_status workbench_warn_of_discard(workbench *w, rf_keep keep, rf_error *err)
{
    discard d;
    RF_TRY(discard_measure(&d, w, keep, err));
    if (d.share <= MUCH)
        return RF_OK;
    bool can_eval = rf_model_get(w->model, RF_KEY_ARCHITECTURE) &&
                    rf_text_ends_with(w->options.out, ".safetensors");
    console_warn("keep %g discards %.0f%% of the factorised layers' squared "
                 "norm, so this may score far below the whole model; %s%s%s",
                 rf_keep_ratio(keep), 100 * d.share,
                 can_eval ? "`refract eval " : "--keep 1 writes that",
                 can_eval ? w->options.out : "",
                 can_eval ? " --data PATH` shows how far" : "");
    return RF_OK;
}

rf_status workbench_warn_of_wreck(workbench *w, bool may_be_fresh,
                                  rf_error *err)
{
    const options *o = &w->options;
    rf_keep keep =
        rf_settings_deployed(&o->settings, rf_fleet_least(&o->fleet));
    if (keep == RF_KEEP_ALL)
        return RF_OK;
    discard d;
    RF_TRY(discard_measure(&d, w, keep, err));
    if (d.share > MUCH && !(may_be_fresh && d.is_fresh))
        console_warn(
            "a shard at keep %g discards %.0f%% or more of the trained layers' "
            "squared norm; --residual frozen keeps their function",
            rf_keep_ratio(keep), 100 * d.share);
    return RF_OK;
}
