/* The defaults of a run that is given a model. Fresh weights train as they
 * would from scratch. A trained model is fine-tuned, so that it keeps what it
 * has learnt: no term is dropped, and the steps are small. */
#include "cli/console.h"
#include "cli/discard.h"
#include "cli/run.h"

/* At twice this, one round of skewed clients can cost a trained network
 * a point of accuracy. */
#define FINE_TUNING_RATE "0.0005"

/* For a model that turns out not to fit the clients' data. */
#define FULL_RATE "0.05"

/* Of the squared norm: about what a run's last round adds past its own cut. */
#define NEGLIGIBLE 1e-3

static bool records_training(const rf_model *model)
{
    const char *text = rf_model_get(model, RF_KEY_ROUND);
    uint64_t rounds;
    return text && rf_parse_count(&rounds, text) && rounds > 0;
}

/* Whoever names a method, or asks for no residual, gets just that. */
bool run_start_decides(const options *o)
{
    if (options_is_auto(o, "residual"))
        return options_is_auto(o, "strategy") &&
               options_is_auto(o, "aggregate");
    return o->settings.residual == RF_RESIDUAL_FROZEN && o->command != PLAN &&
           options_is_auto(o, "lr");
}

/* Whether it comes from a run whose cut, which was measured, this one repeats.
 */
static bool cuts_as_recorded(const options *o, const rf_model *model)
{
    return records_training(model) && !o->memory.count &&
           !rf_settings_private(&o->settings) &&
           (options_is_auto(o, "budget") ||
            o->settings.budget == rf_budget_of(model));
}

static rf_status fine_tune(workbench *w, bool needs_residual, rf_error *err)
{
    options *o = &w->options;
    RF_TRY(options_settle(o, "residual",
                          rf_residual_names[needs_residual ? RF_RESIDUAL_FROZEN
                                                           : RF_RESIDUAL_NONE],
                          err));
    bool frozen = o->settings.residual == RF_RESIDUAL_FROZEN;
    if (!frozen && !rf_settings_private(&o->settings))
        RF_TRY(options_settle(o, "budget",
                              rf_budget_names[rf_budget_of(w->model)], err));
    if (o->command == PLAN)
        return RF_OK;
    RF_TRY(options_settle(o, "server-optimizer",
                          rf_server_optimizer_names[RF_PLAIN], err));
    if (options_is_auto(o, "lr") && options_origin(o, "max-lr") == BY_DEFAULT &&
        !rf_settings_private(&o->settings))
        RF_TRY(options_resolve(o, "max-lr", FULL_RATE, err));
    RF_TRY(options_settle(o, "lr", FINE_TUNING_RATE, err));
    if (!o->quiet)
        console_note("the model is trained, so it is fine-tuned at --lr %g%s",
                     o->settings.recipe.rate,
                     frozen ? ", with --residual frozen" : "");
    return RF_OK;
}

rf_status run_resolve_start(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (!run_start_decides(o))
        return RF_OK;
    if (!w->engine)
        RF_TRY(workbench_start_engine(w, err));
    rf_keep weakest = rf_fleet_least(&o->fleet);
    discard d;
    RF_TRY(discard_measure(&d, w, weakest, err));
    if (d.is_fresh && !records_training(w->model))
        return RF_OK;
    bool whole = weakest == RF_KEEP_ALL && !o->memory.count,
         fits = d.share <= NEGLIGIBLE && cuts_as_recorded(o, w->model);
    return fine_tune(w, !whole && !fits, err);
}
