/* Trains a shard on a client's examples, on the calling thread. */
#ifndef RF_NN_TRAIN_H
#define RF_NN_TRAIN_H

#include <stdatomic.h>

#include "core/random.h"
#include "nn/network.h"
#include "nn/pass.h"
#include "nn/recipe.h"

/* All the memory that training needs; a step allocates nothing. */
typedef struct {
    const rf_network *network; /* borrowed */
    rf_recipe recipe;
    rf_program *program;
    rf_pass pass;
    const rf_model *shard; /* borrowed */
    bool has_stepped;
    const atomic_bool *cancel; /* if set, it cuts a step short */
} rf_trainer;

/* How many examples pass through the network at once. */
size_t rf_recipe_micro_batch(const rf_recipe *recipe, const rf_graph *graph);

/* Takes a copy of the shard's values. Their own memory is then idle, so from
 * the first step on it holds the momentum. `kernels` NULL means the fastest. */
rf_status rf_trainer_create(rf_trainer **out, const rf_network *network,
                            const rf_model *shard, const rf_recipe *recipe,
                            const rf_kernels *kernels, rf_error *err);
void rf_trainer_destroy(rf_trainer *trainer);

/* Leaves the completed gradient of the batch's mean loss in the trainer's pass,
 * and returns that loss, without the decay. `random` drives augmentation. */
double rf_trainer_gradient(rf_trainer *trainer, const rf_examples *batch,
                           rf_random *random);

/* The gradient, and then the optimiser's step. RF_ENUMERIC if it diverged. */
rf_status rf_trainer_step(double *loss, rf_trainer *trainer,
                          const rf_examples *batch, rf_random *random,
                          rf_error *err);

/* Runs the recipe's epochs, each in a new order, and puts the result in
 * `shard`, whose trained values are undefined after a failure.
 * `*loss` is the mean over every example seen. `cancel`, if not NULL, is looked
 * at between micro-batches. */
rf_status rf_train(double *loss, rf_model *shard, const rf_network *network,
                   const rf_examples *examples, const rf_recipe *recipe,
                   rf_random random, const atomic_bool *cancel, rf_error *err);

/* Hears after each step how many examples have been seen, of all the epochs'.
 */
typedef struct {
    void (*step)(void *context, uint64_t done, uint64_t total); /* or NULL */
    void *context;
} rf_train_watcher;

rf_status rf_train_watched(double *loss, rf_model *shard,
                           const rf_network *network,
                           const rf_examples *examples, const rf_recipe *recipe,
                           rf_random random, const atomic_bool *cancel,
                           rf_train_watcher watcher, rf_error *err);

#endif
