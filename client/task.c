#include "client/task.h"

#include "nn/train.h"

rf_status rf_train_locally(rf_report *out, const rf_task *task, void *context,
                           rf_error *err)
{
    const rf_local *local = context;
    rf_random random =
        rf_random_stream(task->seed, "train", task->round, task->client);
    RF_TRY(rf_train(&out->loss, task->shard, local->network, &local->examples,
                    &task->recipe, random, task->cancel, err));
    out->examples = local->examples.count;
    return RF_OK;
}
