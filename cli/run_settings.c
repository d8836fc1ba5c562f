/* What "auto" comes to mean, and options that cannot go together. */
#include <math.h>

#include "cli/run.h"
#include "core/memory.h"
#include "nn/names.h"
#include "nn/program.h"

#define DEFAULT_PER_ROUND 10

static rf_status settle_number(options *o, const char *name, double value,
                               rf_error *err)
{
    return options_settle(o, name, rf_decimal_of(value).text, err);
}

/* To name a strategy is to ask for the method as it was published. */
static rf_rule default_rule(const options *o)
{
    bool own = o->command & (TRAINING | PLAN) && options_is_auto(o, "strategy");
    if (o->settings.residual == RF_RESIDUAL_FROZEN)
        return RF_DELTA;
    if (rf_settings_private(&o->settings))
        return own ? RF_TRUNCATED : RF_DELTA;
    return own ? RF_CLASS_MEANS : RF_FEDHM;
}

rf_status run_resolve_method(options *o, rf_error *err)
{
    const rf_settings *s = &o->settings;
    bool frozen = s->residual == RF_RESIDUAL_FROZEN;
    if (o->command != SHARD)
        RF_TRY(options_settle(o, "aggregate", rf_rule_names[default_rule(o)],
                              err));
    bool leading =
        frozen || rf_settings_private(s) || rf_rule_truncates(s->rule);
    if (o->command != MERGE)
        RF_TRY(options_settle(
            o, "strategy",
            rf_strategy_names[leading ? RF_TOP_N : RF_COLLECTIVE], err));
    if (s->rule == RF_CLASS_MEANS && s->strategy != RF_TOP_N)
        return rf_fail(err, RF_EINVAL,
                       "--aggregate class-means needs a class to hold the same "
                       "terms: give --strategy top-n, not %s",
                       rf_strategy_names[s->strategy]);
    if (frozen && o->command != SHARD && s->rule != RF_DELTA)
        return rf_fail(err, RF_EINVAL,
                       "a frozen residual needs --aggregate delta, not %s",
                       rf_rule_names[s->rule]);
    return RF_OK;
}

/* A step that is a share of the layer is noise, until the schedule has brought
 * it down. So it is shorter in a long run, and if it never comes down. */
static double default_scaled_rate(const rf_settings *s)
{
    double rate = 0.45 * fmin(sqrt(100 / (double)s->rounds), 1);
    rate = s->schedule == RF_CONSTANT ? fmin(rate, 0.1) : rate;
    return fmax(round(rate * 1000), 1) / 1000;
}

typedef struct {
    double server_rate, server_momentum, rate, momentum;
} rates;

static rates default_rates(const options *o)
{
    const rf_settings *s = &o->settings;
    bool gentle =
        s->rule == RF_FEDHM || rf_fleet_least(&o->fleet) == RF_KEEP_ALL;
    switch (s->optimizer.kind) {
    case RF_SCALED_MUON:
        return (rates){default_scaled_rate(s), 0.8, 0.1, 0.5};
    case RF_MUON:
        return (rates){3, 0.8, 0.015, 0.9};
    case RF_FEDADAM:
    case RF_FEDYOGI:
        return (rates){0.01, 0.9, gentle ? 0.03 : 0.1, 0.9};
    default:
        return (rates){1, 0.9, gentle ? 0.03 : 0.1, 0.9};
    }
}

static rf_status resolve_rates(options *o, rf_error *err)
{
    rates r = default_rates(o);
    RF_TRY(settle_number(o, "server-lr", r.server_rate, err));
    RF_TRY(settle_number(o, "server-momentum", r.server_momentum, err));
    RF_TRY(settle_number(o, "momentum", r.momentum, err));
    return settle_number(o, "lr", r.rate, err);
}

/* Whoever gives a --decay has chosen how to regularise. */
static double default_weight_decay(const options *o)
{
    return o->settings.optimizer.kind == RF_SCALED_MUON &&
                   options_origin(o, "decay") == BY_DEFAULT
               ? 0.025
               : 0;
}

static double default_fade(const rf_settings *s)
{
    return rf_settings_private(s) ? 0 : s->rule == RF_CLASS_MEANS ? 1 : 0.2;
}

size_t run_absentees(const options *o)
{
    size_t clients = o->settings.clients;
    return rf_min((size_t)(o->absent * (double)clients + 0.5), clients - 1);
}

/* A server picks from whoever is there, and more than --clients may come. A
 * private run's --clients is its whole population. */
static size_t default_per_round(const options *o, size_t present)
{
    return o->command == SERVE && !rf_settings_private(&o->settings)
               ? DEFAULT_PER_ROUND
               : rf_min(DEFAULT_PER_ROUND, present);
}

rf_status run_resolve_cohort(options *o, rf_error *err)
{
    rf_settings *s = &o->settings;
    size_t present = s->clients - run_absentees(o);
    if (s->per_round > present && o->command != SERVE)
        return rf_fail(err, RF_EINVAL,
                       "--per-round %zu is more than the %zu --clients%s",
                       s->per_round, present,
                       present < s->clients ? " that are not --absent" : "");
    RF_TRY(settle_number(o, "per-round", (double)default_per_round(o, present),
                         err));
    if (o->command & SERVING && options_is_auto(o, "quorum")) {
        s->quorum = 1;
        s->waits_for_fleet = true;
        /* A passing failure should lose no one's work. The data of `launch`
         * will not change, and it must end as `simulate` does. */
        s->most_short_rounds = o->command == SERVE ? 3 : SIZE_MAX;
    }
    if (s->quorum > s->per_round)
        return rf_fail(err, RF_EINVAL,
                       "--quorum %zu is more than the %zu of --per-round",
                       s->quorum, s->per_round);
    if (o->command & SERVING &&
        o->limits.devices < rf_max(s->clients, s->quorum))
        return rf_fail(err, RF_EINVAL,
                       "--max-devices %zu is fewer than the %zu that the first "
                       "round waits for",
                       o->limits.devices, rf_max(s->clients, s->quorum));
    return RF_OK;
}

rf_status run_resolve_fleet(options *o, rf_error *err)
{
    rf_settings *s = &o->settings;
    s->strongest = rf_fleet_most(&o->fleet);
    RF_TRY(
        rf_rule_check(s->rule, rf_fleet_least(&o->fleet), s->strongest, err));
    return resolve_rates(o, err);
}

/* A --server-lr by itself is a multiple of the clients' change, as muon's is.
 */
static rf_server_kind own_optimizer(const options *o)
{
    return o->settings.rule == RF_CLASS_MEANS && options_is_auto(o, "server-lr")
               ? RF_SCALED_MUON
               : RF_MUON;
}

rf_status run_resolve_budget(options *o, bool has_start, rf_error *err)
{
    RF_TRY(options_settle(o, "residual", rf_residual_names[RF_RESIDUAL_NONE],
                          err));
    /* With a residual, a model that is given is being fine-tuned, and the
     * clients' own small steps are what its owner has chosen. */
    bool from_scratch = o->settings.residual == RF_RESIDUAL_FROZEN &&
                        !has_start && options_is_auto(o, "strategy") &&
                        options_is_auto(o, "aggregate");
    RF_TRY(run_resolve_method(o, err));
    bool own = (rf_rule_truncates(o->settings.rule) || from_scratch) &&
               !rf_settings_private(&o->settings);
    if (o->command != PLAN)
        RF_TRY(options_settle(
            o, "server-optimizer",
            rf_server_optimizer_names[own ? own_optimizer(o) : RF_PLAIN], err));
    return options_settle(
        o, "budget",
        rf_budget_names[own ? RF_BUDGET_SPECTRAL : RF_BUDGET_UNIFORM], err);
}

static rf_status resolve_mischief(options *o, rf_error *err)
{
    const rf_mischief *m = &o->settings.mischief;
    if (m->attackers + m->stragglers > 1)
        return rf_fail(err, RF_EINVAL,
                       "--attackers and --stragglers are different clients, "
                       "and together more than all");
    return settle_number(o, "attack-size",
                         m->attack == RF_ATTACK_SIGN ? 1 : 100, err);
}

rf_status run_resolve_settings(options *o, bool has_start, rf_error *err)
{
    RF_TRY(run_resolve_budget(o, has_start, err));
    bool private = rf_settings_private(&o->settings);
    RF_TRY(settle_number(o, "fade", default_fade(&o->settings), err));
    RF_TRY(settle_number(o, "weight-decay", default_weight_decay(o), err));
    RF_TRY(settle_number(o, "guard", private ? 0 : RF_DEFAULT_GUARD, err));
    if (o->settings.guard > 0 && o->settings.guard < 1)
        return rf_fail(
            err, RF_EINVAL,
            "--guard %g would clip most honest updates; give 1 or more, or 0",
            o->settings.guard);
    if (o->command == SIMULATE)
        RF_TRY(resolve_mischief(o, err));
    RF_TRY(run_check_privacy(o, err));
    if (!o->memory.count) /* or the fleet waits for the model */
        RF_TRY(run_resolve_fleet(o, err));
    return RF_OK;
}

rf_status run_resolve_chance(options *o, const rf_model *model, rf_error *err)
{
    rf_strings classes = {0};
    rf_status st = o->settings.max_rate > 0
                       ? rf_names_recall(&classes, model, RF_CLASSES, err)
                       : RF_OK;
    o->settings.chance_loss = classes.count ? log((double)classes.count) : 0;
    rf_strings_clear(&classes);
    return st;
}

rf_status run_resolve_from_network(options *o, const rf_network *network,
                                   rf_error *err)
{
    if (network->graph.count == 0)
        return RF_OK;
    RF_TRY(settle_number(o, "micro-batch",
                         (double)rf_program_micro_batch(&network->graph), err));
    if (o->input.channels &&
        !rf_extent_equal(o->input, rf_network_input(network)))
        return rf_fail(err, RF_EINVAL,
                       "--input is %s, but the checkpoint's model takes %s",
                       rf_extent_describe(o->input).text,
                       rf_extent_describe(rf_network_input(network)).text);
    RF_TRY(options_resolve(
        o, "input", rf_extent_describe(rf_network_input(network)).text, err));
    char *scaling =
        rf_scaling_format(o->scaling.count ? &o->scaling : &network->scaling);
    rf_status st = scaling ? options_resolve(o, "scaling", scaling, err)
                           : rf_fail_nomem(err);
    free(scaling);
    return st;
}
