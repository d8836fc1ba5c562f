/* `certify --vnnlib`. */
#include <inttypes.h>
#include <math.h>

#include "cli/certify.h"
#include "cli/console.h"
#include "core/memory.h"
#include "formats/vnnlib.h"

typedef struct {
    certifying *c;
    rf_property property;
    rf_verifier *verifier;
    rf_hazard box; /* in the circuit's order */
    float *input;
    double *outputs; /* (4, outputs) */
} question;

static void turn_to(question *q, const rf_hazard *h)
{
    rf_extent e = rf_network_input(&q->c->w->network);
    for (size_t i = 0; i < q->property.inputs; i++) {
        size_t place = rf_place_of(i, e);
        q->box.lower[place] = h->lower[i];
        q->box.upper[place] = h->upper[i];
        q->input[place] = (float)((h->lower[i] + h->upper[i]) / 2);
    }
    q->box.clauses = h->clauses;
    q->box.count = h->count;
}

static json_t *list_of(const double *values, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = rf_json_append(list, rf_json_of_real(values[i]));
    return list;
}

static rf_status show_bounds(question *q, rf_error *err)
{
    size_t count = q->property.outputs;
    double *lower = q->outputs, *upper = lower + count, *low = upper + count,
           *high = low + count;
    for (size_t i = 0; i < q->property.count; i++) {
        turn_to(q, &q->property.hazards[i]);
        RF_TRY(rf_verifier_bound(low, high, q->verifier, &q->box, err));
        for (size_t k = 0; k < count; k++) {
            lower[k] = i ? fmin(lower[k], low[k]) : low[k];
            upper[k] = i ? fmax(upper[k], high[k]) : high[k];
        }
    }
    for (size_t k = 0; certify_shows(q->c) && k < count; k++)
        console_row("", "Y_%-18zu %.7g to %.7g", k, lower[k], upper[k]);
    q->c->record =
        rf_json_set(rf_json_set(q->c->record, "lower", list_of(lower, count)),
                    "upper", list_of(upper, count));
    return RF_OK;
}

static rf_status show_counterexample(question *q, rf_error *err)
{
    certifying *c = q->c;
    RF_TRY(certify_keep(c, q->input, err));
    RF_TRY(rf_witness_run(q->outputs, c->witness, q->input, err));
    for (size_t i = 0; i < q->property.inputs; i++)
        q->box.lower[i] = c->found[0][i];
    c->record = rf_json_set(
        c->record, "counterexample",
        json_pack("{so so}", "input", list_of(q->box.lower, q->property.inputs),
                  "output", list_of(q->outputs, q->property.outputs)));
    for (size_t i = 0; certify_shows(c) && q->property.inputs <= 100 &&
                       i < q->property.inputs;
         i++)
        console_row("", "X_%-18zu %.9g", i, q->box.lower[i]);
    for (size_t i = 0; certify_shows(c) && q->property.outputs <= 100 &&
                       i < q->property.outputs;
         i++)
        console_row("", "Y_%-18zu %.9g", i, q->outputs[i]);
    return RF_OK;
}

/* The boxes share the time, and one that is left unknown does not end the
 * search. */
static rf_status decide(question *q, rf_error *err)
{
    certifying *c = q->c;
    rf_ruling all = {RF_UNSAT, .margin = INFINITY};
    double deadline_s = rf_verify_deadline(&c->w->options.verify, c->started_s);
    for (size_t i = 0; i < q->property.count && all.answer != RF_SAT; i++) {
        rf_ruling one;
        turn_to(q, &q->property.hazards[i]);
        RF_TRY(rf_verify(&one, q->input, q->verifier, &q->box, i, deadline_s,
                         err));
        all.answer = one.answer == RF_UNSAT ? all.answer : one.answer;
        all.margin = one.margin >= all.margin || isnan(all.margin) ? all.margin
                                                                   : one.margin;
        all.domains += one.domains;
    }
    c->record = rf_json_set(c->record, "verdict",
                            json_string(rf_answer_names[all.answer]));
    c->record = rf_json_set(c->record, "margin", rf_json_of_real(all.margin));
    c->record = rf_json_set(c->record, "domains",
                            json_integer((json_int_t)all.domains));
    static const char *const meanings[] = {[RF_UNKNOWN] =
                                               "neither proved nor broken",
                                           [RF_UNSAT] = "no input is unsafe",
                                           [RF_SAT] = "an input is unsafe"};
    if (certify_shows(c))
        console_row("verdict", "%s: %s", rf_answer_names[all.answer],
                    meanings[all.answer]);
    if (certify_shows(c) && all.domains)
        console_row("domains", "%" PRIu64, all.domains);
    return all.answer == RF_SAT && c->ranks->rank == RF_LEADER
               ? show_counterexample(q, err)
               : RF_OK;
}

static rf_status ask(question *q, rf_error *err)
{
    certifying *c = q->c;
    const options *o = &c->w->options;
    RF_TRY(rf_vnnlib_read(&q->property, o->vnnlib, err));
    RF_TRY(rf_verifier_create(&q->verifier, c->circuit, c->witness, &o->verify,
                              false, err));
    return o->show_bounds ? show_bounds(q, err) : decide(q, err);
}

rf_status certify_property(certifying *c, rf_error *err)
{
    size_t inputs = c->circuit->gates[0].count,
           outputs = c->circuit->gates[rf_circuit_last(c->circuit)].count;
    question q = {c,
                  {inputs, outputs},
                  .box = {rf_malloc(inputs, sizeof(double)),
                          rf_malloc(inputs, sizeof(double))},
                  rf_malloc(inputs, sizeof(float)),
                  rf_malloc(4 * outputs, sizeof(double))};
    rf_status st = q.box.lower && q.box.upper && q.input && q.outputs
                       ? ask(&q, err)
                       : rf_fail_nomem(err);
    rf_verifier_destroy(q.verifier);
    rf_property_clear(&q.property);
    free(q.box.lower);
    free(q.box.upper);
    free(q.input);
    free(q.outputs);
    return st;
}
