/* `certify --data`. */
#include "certify/robustness.h"
#include "cli/certify.h"
#include "cli/console.h"
#include "core/memory.h"

typedef struct {
    certifying *c;
    size_t done, correct, certified,
        broken; /* the last two are of the correct */
    json_t *results;
    progress progress;
} tally;

static double share(const tally *t, size_t count)
{
    return (double)count / (double)rf_max(t->done, 1);
}

static rf_status take_ruling(size_t example, const rf_ruling *r,
                             const float *input, void *context, rf_error *err)
{
    tally *t = context;
    certifying *c = t->c;
    if (c->ranks->rank != RF_LEADER)
        return RF_OK;
    bool broken = r->answer == RF_SAT && !r->unsafe_at_start;
    t->done++;
    t->correct += !r->unsafe_at_start;
    t->certified += r->answer == RF_UNSAT;
    t->broken += broken;
    json_t *result =
        json_pack("{sI sI sb ss so}", "index", (json_int_t)example, "label",
                  (json_int_t)c->w->test->labels[example], "correct",
                  !r->unsafe_at_start, "verdict", rf_answer_names[r->answer],
                  "margin", rf_json_of_real(r->margin));
    if (r->domains)
        result = rf_json_set(result, "domains",
                             json_integer((json_int_t)r->domains));
    if (broken && c->w->options.out)
        result = rf_json_set(result, "counterexample",
                             json_integer((json_int_t)c->found_count));
    t->results = rf_json_append(t->results, result);
    if (broken && c->w->options.out)
        RF_TRY(certify_keep(c, input, err));
    if (!c->w->options.quiet)
        progress_count(&t->progress, t->done,
                       "  certified %.1f%%  unbroken %.1f%%",
                       100 * share(t, t->certified),
                       100 * share(t, t->correct - t->broken));
    return t->results ? RF_OK : rf_fail_nomem(err);
}

static void report(certifying *c, tally *t)
{
    const struct {
        const char *key, *label;
        size_t count;
    } rows[] = {
        {"clean_accuracy", "clean accuracy", t->correct},
        {"attack_accuracy", "under attack", t->correct - t->broken},
        {"certified_accuracy", "certified", t->certified},
    };
    double radius = c->w->options.radius;
    c->record = rf_json_set(c->record, "eps", json_real(radius));
    c->record =
        rf_json_set(c->record, "examples", json_integer((json_int_t)t->done));
    if (certify_shows(c))
        console_row("examples", "%zu, at a radius of %g", t->done, radius);
    for (size_t i = 0; i < RF_COUNT(rows); i++) {
        c->record = rf_json_set(c->record, rows[i].key,
                                json_real(share(t, rows[i].count)));
        if (certify_shows(c))
            console_row(rows[i].label, "%.2f%%", 100 * share(t, rows[i].count));
    }
    c->record = rf_json_set(c->record, "results", json_incref(t->results));
}

rf_status certify_examples(certifying *c, rf_error *err)
{
    workbench *w = c->w;
    const options *o = &w->options;
    RF_TRY(workbench_read_test(w, true, err));
    RF_TRY(rf_network_accepts(&w->network, w->test, err));
    if (w->test->bytes && o->radius >= 1)
        return rf_fail(
            err, RF_EINVAL,
            "--eps %g covers every input, as bytes count from 0 to 1; "
            "for %g levels, give %g/255",
            o->radius, o->radius, o->radius);
    size_t count =
        o->examples ? rf_min(o->examples, w->test->count) : w->test->count;
    tally t = {c, .results = json_array(),
               .progress = progress_start(0, count, false)};
    rf_status st = rf_robustness_run(&(rf_robustness){c->circuit,
                                                      c->witness,
                                                      &o->verify,
                                                      {w->test, NULL, count},
                                                      o->radius,
                                                      take_ruling,
                                                      &t},
                                     err);
    if (st == RF_OK || st == RF_ECANCELLED)
        report(c, &t);
    json_decref(t.results);
    return st == RF_ECANCELLED ? rf_fail(err, st,
                                         "interrupted; the result is that of "
                                         "the first %zu examples",
                                         t.done)
                               : st;
}
