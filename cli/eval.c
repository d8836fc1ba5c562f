#include <math.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run_file.h"
#include "cli/score_table.h"
#include "core/memory.h"
#include "nn/evaluate.h"

/* Of the confusion matrix, and of all the owners' matrices together. */
#define MOST_CELLS ((size_t)1 << 20)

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

static size_t matrix_classes(size_t matrices)
{
    return (size_t)sqrt((double)MOST_CELLS / (double)rf_max(matrices, 1));
}

static rf_status score_test_set(json_t **out, const workbench *w, rf_error *err)
{
    rf_examples examples = {w->test, NULL, w->test->count};
    rf_evaluation score;
    rf_predictions p = {0};
    rf_fault_counts faults = {0};
    rf_status st =
        rf_score_all(&score,
                     (rf_scoring){&w->network, w->model, examples, w->pool,
                                  .policy = w->options.crew.faults,
                                  .faults = &faults, .predictions = &p},
                     err);
    if (st == RF_OK) {
        workbench_tell_faults(&faults);
        json_t *result = rf_scores_add_report(
            json_object(),
            (rf_report){score.examples, score.loss, score.accuracy});
        result = rf_scores_add_predictions(result, &p, matrix_classes(1));
        if (json_object_get(result, "confusion"))
            result = rf_json_set(result, "classes",
                                 rf_json_of_strings(&w->network.classes));
        result = rf_scores_add_owners(result, &p, &examples, SIZE_MAX,
                                      matrix_classes(w->test->clients.count));
        if (faults.checks)
            result = rf_json_set(result, "faults", rf_faults_json(&faults));
        *out = result;
        st = result ? RF_OK : rf_fail_nomem(err);
    }
    rf_predictions_clear(&p);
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

    json_t *result = NULL;
    RF_TRY(score_test_set(&result, w, err));
    if (o->json)
        return console_json(result, err);
    score_rows_show("", result);
    console_row("loss", "%.4f", rf_score_at(result, "loss"));
    console_row("examples", "%zu", w->test->count);
    score_tables_show("", result, json_object_get(result, "classes"));
    json_decref(result);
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
