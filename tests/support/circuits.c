#include "tests/support/circuits.h"

rf_status prover_init(prover *p, const toy *t, const rf_model *model,
                      rf_team team, rf_verify_options options, rf_error *error)
{
    *p = (prover){0};
    RF_TRY(rf_circuit_create(&p->circuit, &t->network, model, team, error));
    RF_TRY(rf_witness_create(&p->witness, &t->network, model,
                             team.split != RF_SPLIT_ROWS, error));
    return rf_verifier_create(&p->verifier, p->circuit, p->witness, &options,
                              false, error);
}

void prover_clear(prover *p)
{
    rf_verifier_destroy(p->verifier);
    rf_witness_destroy(p->witness);
    rf_circuit_destroy(p->circuit);
}

/* Its ends are floats, so that a corner is within it. */
rf_hazard box_around(const toy *t, size_t example, double radius)
{
    size_t inputs = rf_extent_values(t->data->extent);
    double *ends = rf_malloc(2 * inputs, sizeof *ends);
    CHECK(ends);
    for (size_t i = 0; i < inputs; i++) {
        ends[i] = (float)(t->data->reals[example * inputs + i] - radius);
        ends[inputs + i] =
            (float)(t->data->reals[example * inputs + i] + radius);
    }
    return (rf_hazard){ends, ends + inputs};
}

void box_clear(rf_hazard *box)
{
    free(box->lower);
}

void box_sample(float *out, const rf_hazard *box, size_t inputs, size_t number,
                rf_random *random)
{
    for (size_t i = 0; i < inputs; i++) {
        double share = number % 2 ? (double)rf_random_below(random, 2)
                                  : rf_random_uniform(random);
        out[i] =
            (float)(box->lower[i] + share * (box->upper[i] - box->lower[i]));
    }
}
