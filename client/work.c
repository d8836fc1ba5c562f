/* Doing tasks: fetch a parcel, hand it to a trainer, and send the result. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "client/arrays.h"
#include "client/budget.h"
#include "client/client.h"
#include "core/clock.h"
#include "formats/checkpoint.h"
#include "nn/residual.h"
#include "transport/parcel.h"

#define ROUND "round %" PRIu64 " of %" PRIu64 ": "

rf_status rf_client_drop_work(rf_client *client, rf_error *err)
{
    RF_TRY(rf_stash_empty(&client->update, err));
    return rf_stash_empty(&client->download, err);
}

/* ---- Fetching ------------------------------------------------------------ */

typedef struct {
    rf_http_answer answer;
    rf_model *model; /* NULL if the answer is a refusal */
    rf_wire wire;
} delivery;

/* Without an order, this is the best model so far. */
static rf_wanted wanted_for(const rf_client *c, const rf_order *order)
{
    rf_wanted w = {"/v1/model", .changes = true, .most_bytes = UINT64_MAX};
    if (!order)
        return w;
    w.most_bytes = rf_budget_largest_parcel(&c->config);
    w.subject = rf_order_hash(order);
    if (order->kind == RF_ORDER_EVALUATE) {
        snprintf(w.path, sizeof w.path, "/v1/model?round=%" PRIu64,
                 order->round);
    } else {
        snprintf(w.path, sizeof w.path, "/v1/shards/%s",
                 rf_task_label_of(order->id).text);
        w.key = order->id;
        w.changes = false;
    }
    return w;
}

static rf_status blame(rf_status st, const rf_wanted *wanted, rf_error *err)
{
    return st == RF_EINVAL
               ? rf_fail_in(err, RF_ENETWORK, "the server's %s makes no sense",
                            wanted->path)
               : st;
}

/* Once the stash has them, only their last frame travels again. */
static rf_status fetch_frozen(delivery *d, rf_client *c, uint64_t key,
                              uint64_t most_bytes, rf_error *err)
{
    rf_wanted wanted = {"/v1/frozen", key, key, .most_bytes = most_bytes};
    RF_TRY(rf_parcel_download(&d->answer, &c->link, &c->frozen, &wanted, err));
    if (d->answer.status != 200) {
        rf_model_destroy(d->model);
        d->model = NULL;
        return RF_OK;
    }
    rf_framed file = rf_stash_frames(&c->frozen);
    return blame(rf_parcel_thaw(d->model, &file, err), &wanted, err);
}

/* Start `d` zeroed, and destroy its model whatever the outcome. The parcel
 * stays in a state folder, in case the device restarts while it trains. */
static rf_status fetch(delivery *d, rf_client *c, const rf_order *order,
                       rf_error *err)
{
    rf_wanted wanted = wanted_for(c, order);
    rf_budget_tidy(&c->config);
    RF_TRY(
        rf_parcel_download(&d->answer, &c->link, &c->download, &wanted, err));
    if (d->answer.status != 200)
        return RF_OK;
    rf_framed file = rf_stash_frames(&c->download);
    uint64_t frozen = 0, bytes_left = file.size < wanted.most_bytes
                                          ? wanted.most_bytes - file.size
                                          : 0;
    rf_status st =
        blame(rf_parcel_unpack(&d->model, &d->wire, &frozen, &file, err),
              &wanted, err);
    if (st == RF_OK)
        st = rf_terms_check(d->model, c->config.keep, !wanted.changes, err);
    if (st != RF_OK || !c->identity.folder)
        RF_TRY(rf_stash_empty(&c->download, err));
    RF_TRY(st);
    RF_TRY(rf_residuals_subtract(d->model, err));
    return frozen ? fetch_frozen(d, c, frozen, bytes_left, err) : RF_OK;
}

rf_status rf_client_save_model(rf_client *client, const char *path,
                               rf_error *err)
{
    delivery d = {0};
    rf_status st = fetch(&d, client, NULL, err);
    if (st == RF_OK && !d.model)
        return rf_client_refused(client, &d.answer, "us the model", err);
    if (st == RF_OK)
        st = rf_checkpoint_write(path, d.model, RF_STORE_OWN_TYPES, err);
    rf_model_destroy(d.model);
    return st == RF_OK ? rf_stash_empty(&client->download, err) : st;
}

/* ---- Working ------------------------------------------------------------- */

static void on_step(void *link, uint64_t done, uint64_t total)
{
    rf_link_report(link, RF_STAGE_TRAINING, done, total);
}

/* Until its next round a model lacks the names that its run has just learnt. */
static rf_status ask_for_arrays(rf_named_arrays *own, rf_network *network,
                                rf_client *c, const rf_model *model,
                                rf_error *err)
{
    RF_TRY(rf_network_read(network, model, err));
    RF_TRY(rf_scaling_expect(&c->config.scaling, &network->scaling, err));
    if (network->features.count == 0)
        RF_TRY(rf_strings_add_all(&network->features, &c->names.of[RF_FEATURES],
                                  err));
    RF_TRY(rf_arrays_ask(own, &c->config, network, err));
    if (network->features.count || own->features.count == 0)
        return RF_OK;
    c->joined = false;
    return rf_fail(err, RF_EDECLINED,
                   "it must join again, to compare its columns with the run's");
}

static rf_status work_on_arrays(rf_report *out, rf_decline *why, rf_client *c,
                                rf_task *task, rf_train_fn *work, rf_error *err)
{
    rf_network network = {0};
    rf_named_arrays own;
    *why = RF_DECLINE_DATA;
    rf_status st = ask_for_arrays(&own, &network, c, task->shard, err);
    if (st == RF_OK)
        st = rf_arrays_work(out, why, task, work, &own, &network, &c->config,
                            err);
    c->micro_batch = task->recipe.micro_batch;
    rf_network_clear(&network);
    return st;
}

static rf_status call_worker(rf_report *out, rf_score_details *details,
                             rf_decline *why, rf_client *c,
                             const rf_order *order, rf_model *model,
                             rf_error *err)
{
    const rf_client_options *o = &c->config.options;
    rf_task task =
        rf_task_make(o->name, order->seed, order->round, order->recipe,
                     o->holdout > 0 ? o->holdout : c->welcome.holdout);
    task.shard = model;
    task.details = details;
    task.cancel = &c->cancel;
    task.watcher = (rf_train_watcher){on_step, &c->link};

    bool trains = order->kind == RF_ORDER_TRAIN;
    rf_link_report(&c->link, trains ? RF_STAGE_TRAINING : RF_STAGE_EVALUATING,
                   0, 0);
    if (o->data)
        return work_on_arrays(out, why, c, &task,
                              trains ? rf_train_locally : rf_evaluate_locally,
                              err);
    *why = RF_DECLINE_CALLBACK;
    rf_train_fn *callback = trains ? o->train : o->evaluate;
    *err = RF_NO_REASON;
    return rf_callback_result(callback(out, &task, o->context, err), err);
}

/* Whatever only spoils this one task is RF_EDECLINED, and sets `why`. */
static rf_status work(rf_report *out, rf_score_details *details,
                      rf_decline *why, rf_client *c, const rf_order *order,
                      rf_model *model, rf_error *err)
{
    rf_status st = call_worker(out, details, why, c, order, model, err);
    rf_budget_tidy(&c->config);
    if (st != RF_OK && st != RF_ENUMERIC)
        return st;
    *why = RF_DECLINE_DIVERGED;
    if (st == RF_ENUMERIC)
        return RF_EDECLINED;
    if (!isfinite(out->loss))
        return rf_fail(err, RF_EDECLINED, "the loss is %g", out->loss);
    if (order->kind == RF_ORDER_TRAIN && rf_model_check_finite(model, err))
        return rf_fail_in(err, RF_EDECLINED, "training diverged");
    if (order->kind == RF_ORDER_EVALUATE &&
        !rf_accuracy_is_valid(out->accuracy))
        return rf_fail(err, RF_EDECLINED, "the accuracy is %g, not from 0 to 1",
                       out->accuracy);
    return RF_OK;
}

/* The server no longer wants the task, or does not know us. Only the first is
 * the end of what the stashes hold. */
static rf_status turned_away(rf_client *c, const rf_order *order,
                             const rf_http_answer *answer, rf_error *err)
{
    if (answer->status != 410)
        return rf_client_refused(c, answer, "a transfer", err);
    rf_link_log(&c->link, RF_LOG_WARNING, ROUND "too late: %s", order->round,
                order->rounds, answer->reason.message);
    return rf_client_drop_work(c, err);
}

/* ---- Training ------------------------------------------------------------ */

/* The reason may quote the device's data, so the server gets only the code. */
static rf_status decline(rf_client *c, const rf_order *order, rf_decline code,
                         rf_error reason, rf_error *err)
{
    c->news = (rf_news){RF_NEWS_DECLINE, order->id, .code = code};
    rf_link_log(&c->link, RF_LOG_WARNING, ROUND "declined: %s", order->round,
                order->rounds, reason.message);
    return rf_client_drop_work(c, err);
}

static rf_status stash_update(rf_client *c, const rf_order *order,
                              const delivery *d, const rf_report *report,
                              rf_error *err)
{
    rf_stash *stash = &c->update;
    RF_TRY(rf_stash_empty(stash, err));
    rf_parcel *parcel;
    RF_TRY(rf_parcel_create(&parcel, &(rf_cargo){d->model, .wire = d->wire},
                            report, order->id, err));
    rf_stash_label label = {rf_order_hash(order), rf_parcel_size(parcel),
                            order->id};
    rf_status st = rf_parcel_write(&label.digest, stash->fd, parcel,
                                   stash->path.text, err);
    rf_parcel_destroy(parcel);
    RF_TRY(st);
    RF_TRY(rf_stash_relabel(stash, &label, err));
    return rf_stash_empty(&c->download, err);
}

/* `deed` is what to log once the server has the update. */
static rf_status send_update(rf_client *c, const rf_order *order,
                             const char *deed, rf_error *err)
{
    rf_http_answer answer;
    RF_TRY(rf_parcel_upload(&answer, &c->link, &c->update, err));
    if (answer.status == 413 || answer.status == 422) {
        rf_error_prefix(&answer.reason, "the update was refused");
        return decline(c, order, RF_DECLINE_REFUSED, answer.reason, err);
    }
    if (answer.status != 200)
        return turned_away(c, order, &answer, err);
    rf_link_log(&c->link, RF_LOG_INFO, ROUND "%s", order->round, order->rounds,
                deed);
    return rf_stash_empty(&c->update, err);
}

rf_status rf_client_train(rf_client *client, const rf_order *order,
                          rf_error *err)
{
    if (rf_stash_has_update(&client->update, rf_order_hash(order)))
        return send_update(client, order, "sent the update trained earlier",
                           err);
    delivery d = {0};
    rf_report report = {0};
    rf_decline why = RF_DECLINE_MEMORY; /* the only cause while fetching */
    rf_status st = fetch(&d, client, order, err);
    if (st == RF_OK && !d.model)
        return turned_away(client, order, &d.answer, err);
    double started_s = rf_clock_seconds();
    if (st == RF_OK)
        st = work(&report, NULL, &why, client, order, d.model, err);
    if (st == RF_OK)
        st = stash_update(client, order, &d, &report, err);
    rf_model_destroy(d.model);
    if (st != RF_OK)
        return st == RF_EDECLINED ? decline(client, order, why, *err, err) : st;

    char deed[160], pace[48] = "";
    if (client->config.options.budget_bytes && client->micro_batch)
        snprintf(pace, sizeof pace, ", %zu at a time", client->micro_batch);
    snprintf(deed, sizeof deed,
             "trained on %" PRIu64 " examples in %.2f s%s, loss %.4g",
             report.examples, rf_clock_seconds() - started_s, pace,
             report.loss);
    return send_update(client, order, deed, err);
}

/* ---- Evaluating ---------------------------------------------------------- */

/* Leaves the sums in the client, if the server wants them. */
static rf_status evaluate(rf_report *out, rf_client *c, const rf_order *order,
                          rf_model *model, rf_error *err)
{
    rf_score_details details = {0};
    rf_status st = work(out, order->wants_sums ? &details : NULL,
                        &(rf_decline){0}, c, order, model, err);
    if (st == RF_OK)
        st = rf_score_sums_of(&c->sums, &details, out->examples, err);
    if (st != RF_OK)
        rf_score_sums_clear(&c->sums);
    rf_predictions_clear(&details.predictions);
    return st;
}

rf_status rf_client_evaluate(rf_client *client, const rf_order *order,
                             rf_error *err)
{
    const rf_client_options *o = &client->config.options;
    delivery d = {0};
    rf_report score = {0};
    rf_status st = o->data || o->evaluate
                       ? fetch(&d, client, order, err)
                       : rf_fail(err, RF_EDECLINED, "this device only trains");
    if (st == RF_OK && !d.model)
        return turned_away(client, order, &d.answer, err);
    if (st == RF_OK)
        st = evaluate(&score, client, order, d.model, err);
    rf_model_destroy(d.model);

    if (st == RF_EDECLINED) {
        score = (rf_report){0};
        rf_link_log(&client->link, RF_LOG_WARNING, ROUND "no score: %s",
                    order->round, order->rounds, err->message);
    } else {
        RF_TRY(st);
        rf_link_report(&client->link, RF_STAGE_EVALUATING, score.examples,
                       score.examples);
        char result[48];
        if (isnan(score.accuracy))
            snprintf(result, sizeof result, "a loss of %.4g", score.loss);
        else
            snprintf(result, sizeof result, "%.2f%% right",
                     100 * score.accuracy);
        rf_link_log(&client->link, RF_LOG_INFO,
                    ROUND "%s on %" PRIu64 " held-out examples", order->round,
                    order->rounds, result, score.examples);
    }
    client->news =
        (rf_news){RF_NEWS_SCORE, .round = order->round, .score = score};
    return rf_stash_empty(&client->download, err);
}
