/* What decides the course of a run, besides its model and its data. */
#ifndef RF_SERVER_SETTINGS_H
#define RF_SERVER_SETTINGS_H

#include "aggregation/aggregate.h"
#include "aggregation/optimizer.h"
#include "nn/recipe.h"
#include "sampling/budget.h"
#include "sampling/fleet.h"
#include "sampling/sampler.h"
#include "sampling/strategy.h"
#include "server/census.h"
#include "server/mischief.h"
#include "spectral/svd.h"
#include "transport/outline.h"
#include "transport/parcel.h"

typedef enum { RF_COSINE, RF_CONSTANT } rf_schedule;

extern const char *const rf_schedule_names[]; /* ends with NULL */

typedef enum { RF_RESIDUAL_NONE, RF_RESIDUAL_FROZEN } rf_residual;

extern const char *const rf_residual_names[]; /* ends with NULL */

/* Client-level differential privacy, if `epsilon` is not 0. */
typedef struct {
    double epsilon, delta;
    double clip;  /* the bound of an update's norm */
    double noise; /* the deviation on the sum of the updates, over `clip` */
} rf_privacy;

typedef struct {
    uint64_t seed;
    size_t rounds;
    size_t clients; /* to wait for before the first round */
    size_t per_round;
    double over_select;   /* each class sends this many times its members, if
                             above 1 */
    size_t quorum;        /* a round with fewer updates is tried again */
    uint64_t deadline_ms; /* from when the shards are ready; 0 for none */
    uint64_t interval_ms; /* from the start of one round to that of the next */
    size_t max_examples;  /* that an update is weighed by; 0 for no limit */
    size_t eval_every;    /* rounds; 0 for only the last */
    rf_wire wire;

    /* The quorum follows the devices that have joined, and so many rounds in a
     * row may close short of it. */
    bool waits_for_fleet;
    size_t most_short_rounds;

    rf_svd_method svd;
    rf_budget budget;
    rf_keep strongest; /* of the fleet's classes, present in a round or not */
    rf_strategy strategy;
    rf_designer designer; /* of RF_CUSTOM; only within one process */
    rf_sampler_kind sampler;
    rf_residual residual;
    rf_rule rule;
    double capacity_weight, fade;
    rf_server_optimizer optimizer;

    double guard; /* the multiple of the typical norm to clip to; 0 for none */
    size_t set_aside; /* the rounds that a device is left out for; or 0 */
    bool robust;      /* the geometric median takes the place of the mean */
    rf_privacy privacy;
    rf_mischief mischief; /* only in a simulation */

    rf_recipe recipe;
    rf_schedule schedule;

    /* The census scales this decay of every trained tensor, and steers
     * RF_SCALED_MUON. The coordinator takes it. */
    double weight_decay;
    rf_census census;

    /* Fine-tuning's small rate is raised, as far as `max_rate`, if the first
     * losses are near `chance_loss`: the model then has little to keep. The
     * coordinator sets `rate_factor`, which is 0 until then. */
    double max_rate, chance_loss, rate_factor;

    double holdout; /* the share of each client's examples that is not trained
                       on */
} rf_settings;

/* The schedule's factor in `round`, which counts from 1, and the recipe with
 * that round's rate and decay. */
double rf_settings_pace(const rf_settings *settings, uint64_t round);
rf_recipe rf_settings_recipe(const rf_settings *settings, uint64_t round);

/* The server optimiser as it is in `round`. */
rf_server_optimizer rf_settings_optimizer(const rf_settings *settings,
                                          uint64_t round);

/* How fast the terms that only some clients hold fade in `round`. */
rf_fade rf_settings_fade(const rf_settings *settings, uint64_t round);

/* How much of `rate_factor` applies in `round`; at least 1. */
double rf_settings_boost(const rf_settings *settings, uint64_t round);

/* The `rate_factor` for a model that starts with this loss. */
double rf_settings_rate_factor(const rf_settings *settings, double loss);

/* It borrows the model. */
rf_outline rf_settings_outline(const rf_settings *settings,
                               const rf_fleet *fleet, rf_model *model);

/* How much of the model a device of this capacity deploys: with a residual,
 * all. */
static inline rf_keep rf_settings_deployed(const rf_settings *settings,
                                           rf_keep keep)
{
    return settings->residual == RF_RESIDUAL_FROZEN ? RF_KEEP_ALL : keep;
}

/* The class to whose terms each round cuts the model; 0 if it is not cut. */
static inline rf_keep rf_settings_ceiling(const rf_settings *settings)
{
    return rf_rule_truncates(settings->rule) &&
                   settings->strongest < RF_KEEP_ALL
               ? settings->strongest
               : 0;
}

static inline bool rf_settings_take_census(const rf_settings *settings)
{
    return settings->weight_decay > 0 ||
           settings->optimizer.kind == RF_SCALED_MUON;
}

static inline bool rf_settings_private(const rf_settings *settings)
{
    return settings->privacy.epsilon > 0;
}

static inline bool rf_settings_clips(const rf_settings *settings)
{
    return settings->guard > 0 || rf_settings_private(settings);
}

/* The chance that a private round picks any one client. */
static inline double rf_settings_rate(const rf_settings *settings)
{
    return settings->per_round < settings->clients
               ? (double)settings->per_round / (double)settings->clients
               : 1;
}

/* Whether the model that ends `round` is evaluated. */
static inline bool rf_settings_scores(const rf_settings *settings,
                                      uint64_t round)
{
    return round == settings->rounds ||
           (settings->eval_every && round % settings->eval_every == 0);
}

#endif
