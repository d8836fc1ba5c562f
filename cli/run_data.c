/* The data of a run, and their split among its clients. */
#include "cli/console.h"
#include "cli/run.h"

static rf_status read_training_data(run *r, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    RF_TRY(workbench_read_train(w, err));
    if (w->train->classes.count < 2)
        return rf_fail(err, RF_EINVAL,
                       "%s has only one class, so there is nothing to learn",
                       o->data ? o->data : o->test);
    if (w->train->is_text && o->settings.recipe.augment)
        return rf_fail(err, RF_EINVAL,
                       "--augment is for images, and %s is text",
                       w->source.name);
    const rf_mischief *mischief = &o->settings.mischief;
    if (w->train->is_text && mischief->attackers > 0 &&
        mischief->attack == RF_ATTACK_LABELS)
        return rf_fail(err, RF_EINVAL,
                       "--attack labels needs labels, and %s is text",
                       w->source.name);
    if (o->command == SERVE) {
        RF_TRY(rf_partition_create(&r->partition, w->train,
                                   (rf_partition_scheme){RF_IID}, 1,
                                   o->validation, o->settings.seed, err));
    } else {
        RF_TRY(workbench_partition(&r->partition, w, err));
        RF_TRY(run_resolve_cohort(&w->options, err));
    }
    rf_examples training = rf_partition_training(r->partition);
    return w->network.graph.count ? RF_OK : workbench_design(w, &training, err);
}

/* A server reads training data only to learn their form, or to validate on. */
rf_status run_read_data(run *r, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    bool designed = w->network.graph.count > 0, has_data = o->data || o->test;
    if (o->validation > 0 && !o->data)
        return rf_fail(err, RF_EINVAL,
                       "--validation needs --data; --holdout has the devices "
                       "score on their own");
    if (o->test_owners && !o->data)
        return rf_fail(err, RF_EINVAL, "--test-owners needs --data");
    if (!designed && !o->model && w->model) {
        RF_TRY(run_forgo_validation(&w->options, err));
        if (has_data)
            console_warn("the server does not know the model's architecture, "
                         "so it has no use for data");
        return RF_OK;
    }
    if (!has_data)
        return designed ? RF_OK : workbench_design(w, NULL, err);
    if (o->command != SERVE || !designed || o->validation > 0)
        RF_TRY(read_training_data(r, w, err));
    return workbench_read_test(w, false, err);
}
