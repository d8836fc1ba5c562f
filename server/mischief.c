#include "server/mischief.h"

#include <math.h>

#include "core/memory.h"

/* How many of the first `count` an even spread takes. */
static size_t taken_of(size_t count, double share)
{
    return (size_t)((double)count * share + 0.5);
}

static bool takes(size_t place, double share)
{
    return taken_of(place + 1, share) > taken_of(place, share);
}

rf_conduct rf_conduct_of(const rf_mischief *mischief, size_t client,
                         uint64_t seed, uint64_t round, const char *name)
{
    rf_random random = rf_random_stream(seed, "dropout", round, name);
    if (rf_random_uniform(&random) < mischief->dropouts)
        return RF_UNHEARD;
    if (takes(client, mischief->attackers))
        return RF_HOSTILE;
    return takes(client - taken_of(client, mischief->attackers),
                 mischief->stragglers / (1 - mischief->attackers))
               ? RF_UNHEARD
               : RF_HONEST;
}

static rf_status train_on_lies(rf_report *out, const rf_task *task,
                               const rf_local *local, rf_error *err)
{
    rf_dataset lies = *local->examples.data;
    rf_local liar = *local;
    liar.examples.data = &lies;
    lies.labels = rf_malloc(lies.count, sizeof *lies.labels);
    if (!lies.labels)
        return rf_fail_nomem(err);
    size_t last = rf_graph_output(&local->network->graph)->extent.channels - 1;
    for (size_t i = 0; i < liar.examples.count; i++) {
        size_t index = rf_examples_at(&liar.examples, i);
        lies.labels[index] =
            (uint32_t)last - local->examples.data->labels[index];
    }
    rf_status st = rf_train_locally(out, task, &liar, err);
    free(lies.labels);
    return st;
}

static size_t trained_values(const rf_tensor *t)
{
    return rf_tensor_trains(t) ? rf_tensor_values(t, t->terms) : 0;
}

static void distort(float *values, const float *sent, size_t count,
                    const rf_mischief *mischief, rf_random *random)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += pow((double)values[i] - sent[i], 2);
    for (size_t i = 0; i < count; i++) {
        double change = (double)values[i] - sent[i];
        if (mischief->attack == RF_ATTACK_NOISE)
            change = sqrt(squares / (double)count) * rf_random_normal(random);
        else if (mischief->attack == RF_ATTACK_SIGN)
            change = -change;
        values[i] = (float)(sent[i] + mischief->size * change);
    }
}

rf_status rf_mischief_train(rf_report *out, const rf_mischief *mischief,
                            rf_train_fn *train, const rf_task *task,
                            void *context, rf_error *err)
{
    if (mischief->attack == RF_ATTACK_LABELS)
        return train_on_lies(out, task, context, err);
    const rf_tensor *first = task->shard->tensors,
                    *end = first + task->shard->count;
    size_t total = 0;
    for (const rf_tensor *t = first; t < end; t++)
        total += trained_values(t);
    float *sent = rf_malloc(total, sizeof *sent), *at = sent;
    if (!sent)
        return rf_fail_nomem(err);
    for (const rf_tensor *t = first; t < end; t++)
        for (size_t i = 0, count = trained_values(t); i < count; i++)
            *at++ = ((float *)t->data)[i];

    rf_status st = train(out, task, context, err);
    rf_random random = rf_random_stream(task->info.seed, "attack",
                                        task->info.round, task->info.client);
    at = sent;
    for (const rf_tensor *t = first; st == RF_OK && t < end; t++) {
        distort(t->data, at, trained_values(t), mischief, &random);
        at += trained_values(t);
    }
    free(sent);
    return st;
}
