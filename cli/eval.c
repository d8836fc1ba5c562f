#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run_file.h"
#include "nn/evaluate.h"

/* What the checkpoint records outranks a run file's model, but not the flag. */
static rf_status find_network(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    bool recorded = rf_model_get(w->model, RF_KEY_ARCHITECTURE) != NULL;
    if (recorded || !o->model)
        return workbench_recall(w, options_origin(o, "model") == FROM_FLAG,
                                err);
    RF_TRY(workbench_read_train(w, err));
    return workbench_design(w, &(rf_examples){w->train, NULL, w->train->count},
                            err);
}

/* With another seed, a share of the owners would be people it was trained on.
 */
static rf_status recall_seed(workbench *w, rf_error *err)
{
    options *o = &w->options;
    rf_path folder = rf_path_parent(w->model_path.text);
    if (!o->test_owners || options_origin(o, "seed") != BY_DEFAULT ||
        !run_file_is_ours(folder.text))
        return RF_OK;
    options run = {.command = EVAL};
    rf_status st = run_file_read(&run, folder.text, FROM_FILE, err);
    o->settings.seed = run.settings.seed;
    options_clear(&run);
    return st;
}

static rf_status run_eval(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    if (!o->data && !o->test)
        return rf_fail(err, RF_EINVAL,
                       "--data PATH is needed (the examples to score)");
    RF_TRY(workbench_load(w, o->checkpoint, err));
    RF_TRY(recall_seed(w, err));
    RF_TRY(find_network(w, err));
    rf_status st = rf_network_adopt(w->model, &w->network.graph, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);
    RF_TRY(workbench_truncate(w, err));
    RF_TRY(workbench_read_test(w, true, err));

    rf_evaluation score;
    rf_fault_counts faults = {0};
    RF_TRY(rf_score_all(&score,
                        (rf_scoring){&w->network,
                                     w->model,
                                     {w->test, NULL, w->test->count},
                                     w->pool,
                                     .policy = o->crew.faults,
                                     .faults = &faults},
                        err));
    workbench_tell_faults(&faults);
    if (o->json) {
        json_t *result = json_pack("{sf so sI}", "accuracy", score.accuracy,
                                   "loss", rf_json_of_real(score.loss),
                                   "examples", (json_int_t)score.examples);
        if (faults.checks)
            result = rf_json_set(result, "faults", rf_faults_json(&faults));
        return console_json(result, err);
    }
    console_row("accuracy", "%.2f%%", 100 * score.accuracy);
    console_row("loss", "%.4f", score.loss);
    console_row("examples", "%zu", score.examples);
    return RF_OK;
}

const command eval_command = {
    "eval",
    EVAL,
    run_eval,
    "MODEL [RUN.yaml]",
    "score a model on labelled examples",
    "MODEL is a checkpoint, an export, a shard or a run's folder. Its "
    "metadata give the architecture, the classes and the scaling; --input, "
    "--scaling and --width count only with --model.",
    {"runs/a --data " FASHION_MNIST, "runs/b --data photos --keep 0.1 --json"},
};
