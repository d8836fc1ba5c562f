/* Joining and polling. */
#include "client/arrays.h"
#include "client/budget.h"
#include "client/client.h"
#include "core/clock.h"
#include "core/memory.h"
#include "transport/parcel.h"

#define MAX_TASK_BYTES ((size_t)65536) /* room for what later servers add */
#define GOODBYE_MS 3000

static rf_http_call post(const char *path, rf_packed body, size_t limit)
{
    return (rf_http_call){"POST",
                          path,
                          .headers = {"Content-Type: " RF_TYPE_PROTOBUF},
                          .body = body.bytes,
                          .size = body.size,
                          .limit = limit};
}

static rf_status fail_refused(const rf_client *c, const rf_http_answer *answer,
                              const char *what, rf_error *err)
{
    return rf_fail(err, answer->status >= 400 ? RF_EREFUSED : RF_ENETWORK,
                   "%s refused %s: %s", c->identity.url, what,
                   answer->reason.message);
}

rf_status rf_client_refused(rf_client *client, const rf_http_answer *answer,
                            const char *what, rf_error *err)
{
    if (answer->status != 401)
        return fail_refused(client, answer, what, err);
    client->joined = false;
    return RF_OK;
}

/* ---- Joining ------------------------------------------------------------- */

/* A device that has no examples yet may join all the same. */
static rf_status describe_data(Rf__Pb__Join *join, Rf__Pb__Data *data,
                               const rf_config *config, rf_error *err)
{
    rf_arrays a;
    rf_status st = rf_arrays_ask(&a, &config->options, NULL, err);
    if (st != RF_OK)
        return st == RF_EDECLINED ? RF_OK : st;
    data->channels = (uint32_t)a.schema.channels;
    data->height = (uint32_t)a.schema.height;
    data->width = (uint32_t)a.schema.width;
    data->classes = (char **)a.schema.classes;
    data->n_classes = a.schema.classes ? a.schema.class_count : 0;
    data->resizable = a.resizable;
    join->data = data;
    return RF_OK;
}

static rf_status pack_join(rf_packed *out, rf_client *c, rf_keep keep,
                           rf_error *err)
{
    const rf_client_options *o = &c->config.options;
    Rf__Pb__Join join = RF__PB__JOIN__INIT;
    join.version = RF_PROTOCOL_VERSION;
    join.name = (char *)o->name;
    join.credential = c->identity.credential.text;
    join.keep = keep;
    join.needs_architecture = o->data != NULL;
    join.evaluates = o->data || o->evaluate;
    join.holds_out = o->holdout > 0;

    Rf__Pb__Data data = RF__PB__DATA__INIT;
    if (o->data)
        RF_TRY(describe_data(&join, &data, &c->config, err));
    char *scaling = rf_scaling_format(&c->config.scaling);
    if (c->config.scaling.count)
        data.scaling = scaling;
    rf_status st =
        scaling ? rf_message_pack(out, &join.base, err) : rf_fail_nomem(err);
    free(scaling);
    return st;
}

static rf_status settle_in(rf_client *c, const rf_http_answer *answer,
                           rf_keep offered, bool by_token, rf_error *err)
{
    RF_TRY(
        rf_welcome_read(&c->welcome, answer->body, answer->size, offered, err));
    RF_TRY(rf_scaling_expect(&c->config.scaling, &c->welcome.scaling, err));
    /* A new token may mean a new run, whose tasks look like the last one's. */
    if (by_token && rf_identity_has_new_token(&c->identity))
        RF_TRY(rf_client_drop_work(c, err));
    RF_TRY(rf_identity_confirm(&c->identity, by_token, err));
    c->joined = true;
    rf_link_log(&c->link, RF_LOG_INFO, "joined %s as %s, at keep %g",
                c->identity.url, c->identity.name,
                rf_keep_ratio(c->welcome.keep));
    return RF_OK;
}

/* An invitation works once; after that the credential has to speak for us. The
 * call's token says in the end which it was. */
static rf_status knock(rf_http_answer *answer, rf_http_call *call, rf_client *c,
                       const char *what, rf_error *err)
{
    call->token = c->identity.token;
    RF_TRY(rf_link_call(answer, &c->link, *call, err));
    if (answer->status == 401 && call->token) {
        rf_error of_token = answer->reason;
        call->token = NULL;
        RF_TRY(rf_link_call(answer, &c->link, *call, err));
        if (answer->status == 401)
            answer->reason = of_token;
    }
    if (answer->status != 200)
        return fail_refused(c, answer, what, err);
    rf_link_advance(&c->link);
    return RF_OK;
}

static rf_status plan_memory(rf_keep *keep, rf_client *c, rf_error *err)
{
    rf_http_call call = {"GET", "/v1/outline", .limit = RF_MAX_MANIFEST_BYTES};
    rf_http_answer answer;
    RF_TRY(knock(&answer, &call, c, "us the run's outline", err));
    rf_outline outline;
    rf_status st = rf_outline_unpack(&outline, answer.body, answer.size, err);
    if (st == RF_EINVAL)
        return rf_fail_in(err, RF_ENETWORK,
                          "the server's outline makes no sense");
    RF_TRY(st);
    rf_fit fit;
    st = rf_budget_choose_class(&fit, &outline, &c->config, err);
    rf_model_destroy(outline.model);
    RF_TRY(st);
    *keep = fit.keep;
    rf_link_log(&c->link, RF_LOG_INFO,
                "%s holds keep %g at a micro-batch of %zu, with a peak of %s",
                rf_size_describe(c->config.options.budget_bytes).text,
                rf_keep_ratio(fit.keep), fit.micro_batch,
                rf_size_describe(fit.peak).text);
    return RF_OK;
}

rf_status rf_client_join(rf_client *client, rf_error *err)
{
    rf_keep keep = client->config.keep;
    if (client->config.options.budget_bytes)
        RF_TRY(plan_memory(&keep, client, err));
    rf_packed join;
    RF_TRY(pack_join(&join, client, keep, err));
    rf_http_call call = post("/v1/join", join, RF_MAX_JOIN_BYTES);
    rf_http_answer answer;
    rf_status st = knock(&answer, &call, client, "to let us join", err);
    free(join.bytes);
    RF_TRY(st);
    return settle_in(client, &answer, keep, call.token != NULL, err);
}

/* ---- Polling ------------------------------------------------------------- */

static rf_status pack_poll(rf_packed *out, rf_news *news, bool goodbye,
                           rf_error *err)
{
    Rf__Pb__Poll__Decline decline = RF__PB__POLL__DECLINE__INIT;
    decline.task = news->task;
    decline.reason = news->reason.message;

    Rf__Pb__Poll__Score score = RF__PB__POLL__SCORE__INIT;
    score.round = news->round;
    score.examples = news->score.examples;
    score.loss = news->score.loss;
    score.accuracy = news->score.accuracy;

    Rf__Pb__Poll poll = RF__PB__POLL__INIT;
    poll.decline = news->kind == RF_NEWS_DECLINE ? &decline : NULL;
    poll.score = news->kind == RF_NEWS_SCORE ? &score : NULL;
    poll.goodbye = goodbye;
    return rf_message_pack(out, &poll.base, err);
}

rf_status rf_client_poll(rf_order *out, rf_client *client, rf_error *err)
{
    rf_link_report(&client->link, RF_STAGE_WAITING, 0, 0);
    rf_packed poll;
    RF_TRY(pack_poll(&poll, &client->news, false, err));
    rf_http_answer answer;
    rf_status st = rf_link_call(&answer, &client->link,
                                post("/v1/task", poll, MAX_TASK_BYTES), err);
    free(poll.bytes);
    RF_TRY(st);
    if (answer.status != 200)
        return rf_client_refused(client, &answer, "a poll", err);

    rf_link_advance(&client->link);
    client->news.kind = RF_NEWS_NONE;
    RF_TRY(rf_order_read(out, answer.body, answer.size, err));
    client->link.round = out->round;
    client->link.rounds = out->rounds;
    return RF_OK;
}

/* It only lets the server stop sooner, and the server may have done so. */
void rf_client_say_goodbye(rf_client *client)
{
    rf_link *link = &client->link;
    rf_error ignored;
    rf_packed poll;
    if (pack_poll(&poll, &client->news, true, &ignored) != RF_OK)
        return;
    rf_http_call call = post("/v1/task", poll, MAX_TASK_BYTES);
    call.timeout_ms = GOODBYE_MS;
    double end_s = rf_clock_seconds() + GOODBYE_MS / 1000.0;
    for (unsigned tries = 1;; tries++) {
        rf_http_answer answer;
        double pause_s = rf_link_backoff_s(link, tries);
        if (rf_link_try(&answer, link, call, &ignored) != RF_OK ||
            !rf_link_is_transient(answer.status) ||
            rf_clock_seconds() + pause_s > end_s ||
            rf_link_sleep(link, pause_s, &ignored) != RF_OK)
            break;
    }
    free(poll.bytes);
}
