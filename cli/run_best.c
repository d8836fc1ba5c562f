/* What chooses a run's best model, and the runs for which nothing can. */
#include <string.h>

#include "cli/run.h"

#define CHOOSING_HOLDOUT "0.1"

static bool needs_validation(const rf_criterion *c)
{
    return c->set == RF_VALIDATION_SET || c->set == RF_CUT_VALIDATION_SET;
}

/* The share that --holdout auto comes to, where clients can score. */
static const char *default_holdout(const options *o)
{
    bool validates = o->validation > 0 && o->criterion.set != RF_HOLDOUT_SET;
    return run_asks_for_best(o) && !validates ? CHOOSING_HOLDOUT : "0";
}

/* Only the user's code on clients gives further scores. A simulation checks the
 * name at its first evaluation. A server must not end for what devices send, so
 * it takes a direction as the sign that the name is meant. */
static rf_status check_own_score(const options *o, bool own_trainer,
                                 rf_error *err)
{
    const char *name = o->criterion.score;
    bool served = o->command == SERVE;
    if (rf_word_index(rf_builtin_scores, name) >= 0)
        return RF_OK;
    if (!own_trainer && !(served && strchr(o->best, ':')))
        return rf_fail(err, RF_EINVAL,
                       "unknown score '%s'; the nearest is '%s'%s", name,
                       rf_word_nearest(rf_builtin_scores, name),
                       served ? ", and one of the devices' own is max:NAME or "
                                "min:NAME"
                              : "");
    if (needs_validation(&o->criterion))
        return rf_fail(err, RF_EINVAL,
                       "the validation set has only the built-in scores, and "
                       "not '%s'",
                       name);
    return RF_OK;
}

static rf_status read_criterion(options *o, bool own_trainer, rf_error *err)
{
    rf_criterion *c = &o->criterion;
    RF_TRY(rf_criterion_parse(c, options_is_auto(o, "best") ? "loss" : o->best,
                              err));
    RF_TRY(check_own_score(o, own_trainer, err));
    if (rf_word_index(rf_builtin_scores, c->score) < 0)
        c->set = RF_HOLDOUT_SET;
    c->patience = o->patience;
    return RF_OK;
}

/* Why the run lacks the scores that its criterion needs, or NULL. */
static const char *obstacle(const options *o, bool clients_score)
{
    if (rf_settings_private(&o->settings))
        return "scores have no noise, so choosing by them would void "
               "--dp-epsilon";
    if (o->criterion.set == RF_CUT_VALIDATION_SET &&
        !(o->probes & RF_PROBE_CUT))
        return "only `simulate --record cut` scores the cut";
    if (needs_validation(&o->criterion))
        return o->validation > 0 ? NULL : "the run has no --validation";
    if (!clients_score)
        return "a train function needs evaluate_client, to score the clients' "
               "held-out examples";
    if (o->settings.holdout > 0)
        return NULL;
    return options_origin(o, "holdout") == FROM_RESUMED_RUN
               ? "the run began with neither --validation nor --holdout; start "
                 "a new one from it with --init"
               : "--holdout is 0, and the test set never chooses; give a "
                 "share such as " CHOOSING_HOLDOUT;
}

rf_status run_resolve_best(options *o, const host *h, rf_error *err)
{
    rf_criterion *c = &o->criterion;
    bool own_trainer = h && h->train,
         clients_score = !own_trainer || h->evaluate;
    rf_status st = read_criterion(o, own_trainer, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "--best");
    bool may_choose = clients_score && !rf_settings_private(&o->settings);
    RF_TRY(options_settle(o, "holdout", may_choose ? default_holdout(o) : "0",
                          err));
    if (c->set == RF_NO_SET)
        c->set = o->validation > 0 ? RF_VALIDATION_SET : RF_HOLDOUT_SET;
    const char *why = obstacle(o, clients_score);
    if (why)
        c->set = RF_NO_SET;
    return why && run_asks_for_best(o)
               ? rf_fail(err, RF_EINVAL, "%s has no scores to go by: %s",
                         o->patience ? "--patience" : "--best", why)
               : RF_OK;
}

/* For a server that turns out not to know its model's architecture. */
rf_status run_forgo_validation(options *o, rf_error *err)
{
    if (!needs_validation(&o->criterion))
        return RF_OK;
    if (run_asks_for_best(o))
        return rf_fail(err, RF_EINVAL,
                       "the server does not know the model's architecture, so "
                       "--validation cannot choose; leave it out, and the "
                       "devices' scores will");
    o->criterion.set = o->settings.holdout > 0 ? RF_HOLDOUT_SET : RF_NO_SET;
    return RF_OK;
}
