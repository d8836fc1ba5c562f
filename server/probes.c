#include "server/probes.h"

#include <math.h>

#include "core/memory.h"

/* ---- The spectrum -------------------------------------------------------- */

static rf_status exploration(double *out, rf_strategy strategy,
                             const rf_cluster *cluster, size_t side,
                             rf_error *err)
{
    *out = strategy == RF_CUSTOM ? NAN : 0;
    if (strategy == RF_CUSTOM || cluster->n >= cluster->count)
        return RF_OK;
    double *pi = rf_malloc(2 * side, sizeof *pi);
    if (!pi)
        return rf_fail_nomem(err);
    rf_strategy_design(pi, pi + side, strategy, cluster);
    *out = rf_normalised_entropy(pi, cluster, side);
    free(pi);
    return RF_OK;
}

static rf_status summarise(rf_spectral_summary *out, const rf_spectra *spectra,
                           const size_t *terms, rf_strategy strategy,
                           rf_cluster cluster, rf_error *err)
{
    double ranks = 0, entropies = 0, layers = 0;
    cluster.values = spectra->values;
    for (size_t i = 0; i < spectra->model->count; i++) {
        if (terms[i] == 0)
            continue;
        size_t side = rf_tensor_side(&spectra->model->tensors[i]);
        cluster.n = terms[i];
        cluster.count = rf_spectrum_live(cluster.values,
                                         rf_keep_terms(spectra->known, side));
        double entropy;
        RF_TRY(exploration(&entropy, strategy, &cluster, side, err));
        entropies += entropy;
        ranks += rf_effective_rank(cluster.values, side);
        layers++;
        cluster.values += side;
    }
    *out = layers > 0
               ? (rf_spectral_summary){ranks / layers, entropies / layers}
               : (rf_spectral_summary){NAN, NAN};
    return RF_OK;
}

rf_status rf_probe_spectrum(rf_spectral_summary *out, rf_engine *engine,
                            const rf_settings *settings, rf_keep keep,
                            size_t clients, rf_error *err)
{
    double *values;
    RF_TRY(
        rf_engine_spectra(&values, engine, (rf_svd_method){RF_SVD_EXACT}, err));
    rf_spectra spectra = {engine->model, values,
                          rf_svd_share(settings->svd, keep)};
    size_t *terms = rf_malloc(engine->model->count, sizeof *terms);
    rf_status st =
        terms ? rf_budget_spend(terms, settings->budget, &spectra, keep, err)
              : rf_fail_nomem(err);
    if (st == RF_OK)
        st = summarise(out, &spectra, terms, settings->strategy,
                       (rf_cluster){.clients = clients, .keep = keep}, err);
    free(terms);
    free(values);
    return st;
}

/* ---- Alignment ----------------------------------------------------------- */

/* By seat. */
typedef struct {
    rf_member *members;
    rf_reply *answers;
    rf_verdict *verdicts;
    double *examples;
} understudies;

static rf_status play_dense(const understudies *u, rf_engine *engine,
                            const rf_settings *settings,
                            const rf_cohort *cohort, rf_error *err)
{
    rf_settings plain = {.seed = settings->seed,
                         .rounds = settings->rounds,
                         .recipe = settings->recipe,
                         .schedule = settings->schedule,
                         .holdout = settings->holdout};
    for (size_t seat = 0; seat < cohort->count; seat++)
        u->members[seat] = (rf_member){cohort->members[seat].name, RF_KEEP_ALL};
    rf_plan *plan;
    RF_TRY(rf_engine_draw(&plan, engine, &plain, cohort->number, u->members,
                          cohort->count, err));
    rf_status st = rf_engine_train(u->answers, engine, cohort->train,
                                   cohort->contexts, NULL, err);
    for (size_t seat = 0; seat < cohort->count; seat++) {
        if (u->answers[seat].status == RF_OK)
            u->examples[seat] = (double)u->answers[seat].report.examples;
        free(u->answers[seat].why);
    }
    if (st == RF_OK)
        st = rf_engine_aggregate(u->verdicts, engine, u->examples, err);
    rf_plan_destroy(plan);
    return st;
}

rf_status rf_rehearse(rf_rehearsal *rehearsal, rf_engine *engine,
                      const rf_settings *settings, const rf_cohort *cohort,
                      rf_error *err)
{
    RF_TRY(rf_engine_truncate(&rehearsal->start, engine, RF_KEEP_ALL, err));
    rf_model *copy;
    RF_TRY(rf_engine_truncate(&copy, engine, RF_KEEP_ALL, err));
    size_t count = cohort->count;
    understudies u = {rf_calloc(count, sizeof *u.members),
                      rf_calloc(count, sizeof *u.answers),
                      rf_calloc(count, sizeof *u.verdicts),
                      rf_calloc(count, sizeof *u.examples)};
    rf_engine *second = NULL;
    rf_status st = u.members && u.answers && u.verdicts && u.examples
                       ? rf_engine_create(&second, copy, &engine->post, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        st = play_dense(&u, second, settings, cohort, err);
    if (st == RF_OK)
        st = rf_engine_truncate(&rehearsal->dense, second, RF_KEEP_ALL, err);
    rf_engine_destroy(second);
    rf_model_destroy(copy);
    free(u.members);
    free(u.answers);
    free(u.verdicts);
    free(u.examples);
    return st;
}

rf_status rf_rehearsal_compare(double *cosine, const rf_rehearsal *rehearsal,
                               rf_engine *engine, rf_error *err)
{
    rf_model *now;
    RF_TRY(rf_engine_truncate(&now, engine, RF_KEEP_ALL, err));
    double product = 0, ours = 0, theirs = 0;
    for (size_t layer = 0; layer < now->count; layer++) {
        const rf_tensor *t = &now->tensors[layer];
        size_t count = t->role == RF_ROLE_FACTOR ? rf_tensor_values(t, 0) : 0;
        const float *start = rehearsal->start->tensors[layer].data,
                    *dense = rehearsal->dense->tensors[layer].data,
                    *sharded = t->data;
        for (size_t i = 0; i < count; i++) {
            double a = (double)sharded[i] - start[i],
                   b = (double)dense[i] - start[i];
            product += a * b;
            ours += a * a;
            theirs += b * b;
        }
    }
    rf_model_destroy(now);
    *cosine = ours > 0 && theirs > 0 ? product / sqrt(ours * theirs) : NAN;
    return RF_OK;
}

void rf_rehearsal_clear(rf_rehearsal *rehearsal)
{
    rf_model_destroy(rehearsal->start);
    rf_model_destroy(rehearsal->dense);
    *rehearsal = (rf_rehearsal){0};
}
