#include "server/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "server/review.h"

void rf_observer_log(const rf_observer *observer, rf_log_level level,
                     const char *format, ...)
{
    va_list args;
    va_start(args, format);
    rf_line line = rf_line_of(format, args);
    va_end(args);
    observer->log(level, line.text, observer->context);
}

void rf_observer_review(const rf_observer *observer, const rf_round *round,
                        unsigned told)
{
    if (round->rate_factor > 1)
        rf_observer_log(observer, RF_LOG_INFO,
                        "the model does not fit the clients' data, so the rate "
                        "will rise to %.3g times --lr",
                        round->rate_factor);
    for (size_t seat = 0; seat < round->count; seat++) {
        const rf_case *c = &round->cases[seat];
        const char *name = round->members[seat].name;
        bool counts = round->outcomes[seat] == RF_ACCEPTED;
        rf_refusal r = rf_refusal_of(round, seat);
        if (r.reason && (!counts || c->verdict.struck) &&
            !(told >> round->outcomes[seat] & 1))
            rf_observer_log(observer, RF_LOG_WARNING,
                            "round %" PRIu64 " %s %s: %s", round->number,
                            counts ? "clips" : "leaves out", name,
                            r.detail.message);
        if (c->verdict.struck && c->mark.aside_until)
            rf_observer_log(
                observer, RF_LOG_WARNING,
                "%s has sent %u bad updates in a row, and is set aside "
                "until round %" PRIu64 " is over",
                name, c->mark.strikes, c->mark.aside_until);
    }
}

static void count_bytes(rf_metrics *m, const rf_cargo *cargo, bool answered)
{
    for (size_t layer = 0; layer < cargo->model->count; layer++) {
        const rf_tensor *t = &cargo->model->tensors[layer];
        size_t terms = rf_cargo_terms(cargo, layer);
        m->bytes_down +=
            rf_wire_bytes_down(t, terms, cargo->wire, cargo->plan->residual);
        m->bytes_up += answered ? rf_wire_bytes_up(t, terms, cargo->wire) : 0;
        m->bytes_dense += (1U + answered) * rf_wire_bytes_up(t, 0, cargo->wire);
    }
}

rf_metrics rf_metrics_of(const rf_round *round, const rf_plan *plan,
                         const rf_model *model, rf_wire wire)
{
    rf_metrics m = {.round = round->number};
    double loss = 0, examples = 0;
    for (size_t seat = 0; seat < round->count; seat++) {
        rf_outcome outcome = round->outcomes[seat];
        m.clients += outcome == RF_ACCEPTED;
        count_bytes(&m, &(rf_cargo){model, plan, seat, wire},
                    outcome == RF_ACCEPTED || outcome == RF_EMPTY ||
                        outcome == RF_UNSOUND);
        if (isfinite(round->losses[seat])) {
            loss += round->examples[seat] * round->losses[seat];
            examples += round->examples[seat];
        }
    }
    m.left_out = round->count - m.clients;
    m.train_loss = examples > 0 ? loss / examples : NAN;
    return m;
}

rf_status rf_metrics_put(rf_metrics *metrics, const char *prefix,
                         json_t *scores, rf_error *err)
{
    metrics->scores = rf_scores_put(
        metrics->scores ? metrics->scores : json_object(), prefix, scores);
    return metrics->scores ? RF_OK : rf_fail_nomem(err);
}

rf_status rf_metrics_put_predictions(rf_metrics *metrics, const char *prefix,
                                     const rf_predictions *p,
                                     const rf_examples *examples, rf_error *err)
{
    json_t *scores = rf_scores_add_predictions(
        json_pack("{sI}", "examples", (json_int_t)examples->count), p,
        RF_MAX_MATRIX_CLASSES);
    scores = rf_scores_add_owners(scores, p, examples, RF_LISTED_OWNERS,
                                  RF_OWNER_MATRIX_CLASSES);
    return rf_metrics_put(metrics, prefix, scores, err);
}

static json_t *add_score(json_t *object, const char *loss_key,
                         const char *accuracy_key, rf_evaluation score)
{
    if (score.examples == 0)
        return object;
    object = rf_json_set(object, loss_key, rf_json_of_real(score.loss));
    return isnan(score.accuracy) ? object
                                 : rf_json_set(object, accuracy_key,
                                               rf_json_of_real(score.accuracy));
}

json_t *rf_metrics_add_scores(json_t *object, const rf_metrics *metrics)
{
    object = add_score(object, "test_loss", "test_accuracy", metrics->test);
    object =
        add_score(object, "holdout_loss", "holdout_accuracy", metrics->holdout);
    object = add_score(object, "cut_test_loss", "cut_test_accuracy",
                       metrics->cut_test);
    object = add_score(object, "cut_validation_loss", "cut_validation_accuracy",
                       metrics->cut_validation);
    object = add_score(object, "validation_loss", "validation_accuracy",
                       metrics->validation);
    return metrics->scores
               ? rf_scores_put(object, "", json_incref(metrics->scores))
               : object;
}

json_t *rf_faults_json(const rf_fault_counts *counts)
{
    return json_pack("{sI sI sI}", "checks", (json_int_t)counts->checks,
                     "suspects", (json_int_t)counts->suspects, "confirmed",
                     (json_int_t)counts->confirmed);
}

json_t *rf_metrics_json(const rf_metrics *metrics)
{
    json_t *line = json_pack("{sI sI sI so sI sI sI sf}", "round",
                             (json_int_t)metrics->round, "clients",
                             (json_int_t)metrics->clients, "left_out",
                             (json_int_t)metrics->left_out, "train_loss",
                             rf_json_of_real(metrics->train_loss), "bytes_down",
                             (json_int_t)metrics->bytes_down, "bytes_up",
                             (json_int_t)metrics->bytes_up, "bytes_dense",
                             (json_int_t)metrics->bytes_dense, "seconds",
                             round(metrics->seconds * 1e6) / 1e6);
    if (metrics->probes & RF_PROBE_SPECTRUM) {
        line = rf_json_set(line, "effective_rank",
                           rf_json_of_real(metrics->spectrum.effective_rank));
        line =
            rf_json_set(line, "anme", rf_json_of_real(metrics->spectrum.anme));
    }
    if (metrics->probes & RF_PROBE_ALIGNMENT)
        line =
            rf_json_set(line, "alignment", rf_json_of_real(metrics->alignment));
    if (metrics->epsilon > 0)
        line = rf_json_set(line, "epsilon", json_real(metrics->epsilon));
    if (metrics->faults.checks)
        line = rf_json_set(line, "faults", rf_faults_json(&metrics->faults));
    line = rf_metrics_add_scores(line, metrics);
    if (!metrics->review || json_object_update(line, metrics->review) == 0)
        return line;
    json_decref(line);
    return NULL;
}
