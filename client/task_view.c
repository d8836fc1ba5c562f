/* What a train or evaluate callback sees of its task. */
#include <string.h>

#include "client/task.h"
#include "core/memory.h"

const rf_task_info *rf_task_describe(const rf_task *task)
{
    return &task->info;
}

bool rf_task_tensor(rf_tensor_view *view, const rf_task *task, size_t index)
{
    size_t size = view->size;
    if (index >= task->shard->count || size < sizeof view->size)
        return false;
    const rf_tensor *t = &task->shard->tensors[index];
    rf_tensor_view known = {
        .size = size,
        .name = t->name,
        .rank = t->shape.rank,
        .shape = t->shape.dims,
        .rows = rf_tensor_rows(t),
        .cols = rf_tensor_cols(t),
        .trains = rf_tensor_trains(t),
        .dtype =
            rf_dtype_names[rf_dtype_is_float(t->dtype) ? RF_F32 : t->dtype],
        .values = t->data,
        .count = rf_tensor_values(t, t->terms),
        .terms = t->terms,
        .u = t->terms ? rf_tensor_u(t) : NULL,
        .v = t->terms ? rf_tensor_v(t) : NULL,
        .omega = t->terms ? t->omega : NULL,
        .residual = t->residual,
        .role = rf_role_names[t->role],
        .tie_count = t->ties.count,
        .ties = (const char *const *)t->ties.items,
    };
    /* The caller's struct may be shorter than ours, or longer. */
    memset(view, 0, size);
    memcpy(view, &known, rf_min(size, sizeof known));
    return true;
}

const char *rf_task_metadata(const rf_task *task, const char *key)
{
    return rf_model_get(task->shard, key);
}

rf_status rf_task_add_predictions(const rf_task *task, size_t count,
                                  size_t classes, const uint32_t *labels,
                                  const uint32_t *guesses,
                                  const float *probabilities, rf_error *err)
{
    return task->details ? rf_predictions_append(&task->details->predictions,
                                                 count, classes, labels,
                                                 guesses, probabilities, err)
                         : RF_OK;
}

rf_status rf_task_add_score(const rf_task *task, const char *name, double mean,
                            rf_error *err)
{
    return task->details
               ? rf_named_sums_add(&task->details->named, name, mean, 1, err)
               : RF_OK;
}

bool rf_task_cancelled(const rf_task *task)
{
    return task->cancel && *task->cancel;
}
