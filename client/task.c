#include "client/task.h"

#include <xxhash.h>

#include "core/memory.h"
#include "nn/evaluate.h"

rf_task rf_task_make(const char *client, uint64_t seed, uint64_t round,
                     rf_recipe recipe, double holdout)
{
    rf_task_info info = {
        .client = client,
        .round = round,
        .seed = seed,
        .epochs = recipe.epochs,
        .batch = recipe.batch,
        .rate = recipe.rate,
        .momentum = recipe.momentum,
        .decay = recipe.decay,
        .clip_lr = recipe.clip_lr,
        .clip_norm = recipe.clip_norm,
        .flip_crop = recipe.augment == RF_AUGMENT_FLIP_CROP,
        .holdout = holdout,
        .dense_decay = recipe.dense_decay,
    };
    return (rf_task){info, recipe};
}

static bool is_held_out(const rf_dataset *data, size_t index, double share)
{
    size_t count = rf_extent_values(data->extent);
    uint64_t hash =
        data->bytes
            ? XXH3_64bits(data->bytes + index * count, count)
            : XXH3_64bits(data->reals + index * count, count * sizeof(float));
    return (double)(hash >> 11) * 0x1p-53 < share;
}

size_t rf_held_out_count(const rf_examples *examples, double share)
{
    size_t count = 0;
    for (size_t i = 0; i < examples->count; i++)
        count +=
            is_held_out(examples->data, rf_examples_at(examples, i), share);
    return count;
}

/* `part->indices` is to be freed. */
static rf_status take_part(rf_examples *part, const rf_examples *all,
                           double share, bool held_out, rf_error *err)
{
    uint32_t *indices = rf_malloc(all->count, sizeof *indices);
    if (!indices)
        return rf_fail_nomem(err);
    *part = (rf_examples){all->data, indices};
    for (size_t i = 0; i < all->count; i++) {
        size_t index = rf_examples_at(all, i);
        if ((share > 0 && is_held_out(all->data, index, share)) == held_out)
            indices[part->count++] = (uint32_t)index;
    }
    return RF_OK;
}

rf_status rf_train_locally(rf_report *out, const rf_task *task, void *context,
                           rf_error *err)
{
    const rf_local *local = context;
    rf_examples part;
    RF_TRY(take_part(&part, &local->examples, task->info.holdout, false, err));
    rf_random random = rf_random_stream(task->info.seed, "train",
                                        task->info.round, task->info.client);
    rf_status st = rf_train_watched(&out->loss, task->shard, local->network,
                                    &part, &task->recipe, random, task->cancel,
                                    task->watcher, err);
    out->examples = part.count;
    free((void *)part.indices);
    return st;
}

rf_status rf_evaluate_locally(rf_report *out, const rf_task *task,
                              void *context, rf_error *err)
{
    const rf_local *local = context;
    rf_examples part;
    RF_TRY(take_part(&part, &local->examples, task->info.holdout, true, err));
    rf_evaluation score;
    rf_status st = rf_score_all(
        &score,
        (rf_scoring){local->network, task->shard, part, NULL, task->cancel,
                     task->scoring_batch,
                     .predictions =
                         task->details ? &task->details->predictions : NULL},
        err);
    if (st == RF_OK)
        *out = (rf_report){score.examples, score.loss, score.accuracy};
    free((void *)part.indices);
    return st;
}
