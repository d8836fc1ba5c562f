/* Joining. The device fetches the run's outline and compares its data with that
 * itself, so nothing that it has read needs to travel. */
#include <string.h>
#include <time.h>

#include "client/arrays.h"
#include "client/budget.h"
#include "client/client.h"
#include "core/memory.h"
#include "transport/parcel.h"

#define TO_JOIN "to let us join"

/* One try at joining. */
typedef struct {
    rf_outline outline;
    rf_network network; /* with a graph only for the built-in trainer */
    rf_names own;       /* borrowed from the options or the data callback */
    rf_data_size data;
    Rf__Pb__Data shape; /* of the examples, before the model is known */
} attempt;

/* Times in this form compare as text. */
static bool is_past(const char *utc)
{
    char now[32];
    strftime(now, sizeof now, RF_UTC_FORMAT,
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return strcmp(now, utc) >= 0;
}

/* An invitation works once; after that the credential has to speak for us. The
 * call's token says in the end which it was. */
static rf_status knock(rf_http_answer *answer, rf_http_call *call, rf_client *c,
                       rf_error *err)
{
    call->token = c->identity.token;
    RF_TRY(rf_link_call(answer, &c->link, *call, err));
    if (answer->status == 401 && call->token) {
        rf_error of_token = answer->reason;
        if (c->config.expiry && is_past(c->config.expiry))
            rf_error_prefix(&of_token, "the invitation expired at %s",
                            c->config.expiry);
        call->token = NULL;
        RF_TRY(rf_link_call(answer, &c->link, *call, err));
        if (answer->status == 401)
            answer->reason = of_token;
    }
    if (answer->status == 200)
        rf_link_advance(&c->link);
    return RF_OK;
}

/* ---- Comparing the device with the run ----------------------------------- */

/* This needs no server, so a device without data hears of it at once. One that
 * has no examples yet may join all the same. */
static rf_status look_at_data(attempt *a, const rf_client *c, rf_error *err)
{
    rf_named_arrays own;
    rf_status st = rf_arrays_ask(&own, &c->config, NULL, err);
    if (st != RF_OK)
        return st == RF_EDECLINED ? RF_OK : st;
    const rf_schema *schema = &own.arrays.schema;
    a->shape.channels = (uint32_t)schema->channels;
    a->shape.height = (uint32_t)schema->height;
    a->shape.width = (uint32_t)schema->width;
    a->shape.class_count = (uint32_t)schema->class_count;
    a->shape.resizable = own.arrays.resizable;
    return RF_OK;
}

static rf_status read_outline(attempt *a, rf_client *c,
                              const rf_http_answer *answer, rf_error *err)
{
    RF_TRY(rf_outline_unpack(&a->outline, answer->body, answer->size, err));
    const rf_model *model = a->outline.model;
    rf_names_clear(&c->names);
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        RF_TRY(rf_names_recall(&c->names.of[kind], model, kind, err));
    return c->config.options.data && rf_model_get(model, RF_KEY_ARCHITECTURE)
               ? rf_network_read(&a->network, model, err)
               : RF_OK;
}

static rf_status fetch_outline(attempt *a, rf_client *c, rf_error *err)
{
    rf_http_call call = {"GET", "/v1/outline", .limit = RF_MAX_MANIFEST_BYTES};
    rf_http_answer answer;
    RF_TRY(knock(&answer, &call, c, err));
    if (answer.status != 200)
        return rf_client_fail_refused(c, &answer, TO_JOIN, err);
    rf_status st = read_outline(a, c, &answer, err);
    return st == RF_EINVAL ? rf_fail_in(err, RF_ENETWORK,
                                        "the server's outline makes no sense")
                           : st;
}

/* A device that has joined before waits for its data to become usable. */
static rf_status check_data(attempt *a, const rf_client *c, rf_error *err)
{
    rf_named_arrays own;
    rf_status st = rf_arrays_ask(&own, &c->config, &a->network, err);
    if (st == RF_OK) {
        st = rf_arrays_check(&own, &a->network, err);
        if (st == RF_EINVAL && rf_identity_has_joined(&c->identity))
            st = RF_EDECLINED;
    }
    if (st == RF_EDECLINED) {
        rf_link_log(&c->link, RF_LOG_WARNING, "waiting for usable data: %s",
                    err->message);
        return RF_OK;
    }
    RF_TRY(st);
    a->own.of[RF_FEATURES] = own.features;
    a->data.examples = own.arrays.count;
    if (a->network.features.count && own.features.count == 0)
        rf_link_log(&c->link, RF_LOG_WARNING,
                    "the run names its features and these examples do not, so "
                    "their order cannot be checked");
    return RF_OK;
}

/* RF_EINVAL if the device does not fit the run. */
static rf_status check_fit(attempt *a, const rf_client *c, rf_error *err)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        RF_TRY(
            rf_names_compare(&a->own.of[kind], &c->names.of[kind], kind, err));
    return a->network.graph.count ? check_data(a, c, err) : RF_OK;
}

static rf_status plan_memory(rf_keep *keep, attempt *a, const rf_client *c,
                             rf_error *err)
{
    rf_fit fit;
    RF_TRY(rf_budget_choose_class(&fit, &a->outline,
                                  a->network.graph.count ? &a->network : NULL,
                                  a->data, &c->config, err));
    *keep = fit.keep;
    rf_link_log(&c->link, RF_LOG_INFO,
                "%s holds keep %g at a micro-batch of %zu, with a peak of %s",
                rf_size_describe(c->config.options.budget_bytes).text,
                rf_keep_ratio(fit.keep), fit.micro_batch,
                rf_size_describe(fit.peak).text);
    return RF_OK;
}

/* ---- The Join ------------------------------------------------------------ */

static Rf__Pb__Join introduce(rf_client *c, rf_keep keep, Rf__Pb__Data *data)
{
    const rf_client_options *o = &c->config.options;
    Rf__Pb__Join join = RF__PB__JOIN__INIT;
    join.version = RF_PROTOCOL_VERSION;
    join.name = (char *)o->name;
    join.credential = c->identity.credential.text;
    join.keep = keep;
    join.data = data;
    join.needs_architecture = o->data != NULL;
    join.evaluates = o->data || o->evaluate;
    join.holds_out = o->holdout > 0;
    return join;
}

static rf_status send_join(rf_http_answer *answer, bool *by_token, rf_client *c,
                           const Rf__Pb__Join *join, rf_error *err)
{
    rf_packed packed;
    RF_TRY(rf_message_pack(&packed, &join->base, err));
    rf_http_call call = rf_client_post("/v1/join", packed, RF_MAX_JOIN_BYTES);
    rf_status st = knock(answer, &call, c, err);
    free(packed.bytes);
    *by_token = call.token != NULL;
    return st;
}

/* Lets the operator see that the device was here. `err` holds the cause, which
 * stays on the device. */
static rf_status report_unfit(attempt *a, rf_client *c, rf_error *err)
{
    Rf__Pb__Join join = introduce(c, 0, &a->shape);
    join.unfit = true;
    rf_http_answer answer;
    if (send_join(&answer, &(bool){0}, c, &join, &(rf_error){0}) == RF_OK &&
        answer.status == 422)
        rf_error_prefix(err, "%s refused " TO_JOIN ": %s", c->identity.url,
                        answer.reason.message);
    return RF_EREFUSED;
}

/* Hashes the names that the device has and the run lacks, and takes them for
 * the run's: that holds if the join succeeds. The caller frees `*hashes`. */
static rf_status offer_names(uint64_t **hashes, size_t *count, rf_strings *run,
                             const rf_strings *own, rf_error *err)
{
    if (run->count || own->count == 0)
        return RF_OK;
    if (!(*hashes = rf_malloc(own->count, sizeof **hashes)))
        return rf_fail_nomem(err);
    for (; *count < own->count; ++*count)
        (*hashes)[*count] = rf_name_hash(own->items[*count]);
    return rf_strings_add_all(run, own, err);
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

static rf_status apply(const attempt *a, rf_client *c, rf_keep keep,
                       rf_error *err)
{
    bool scales = c->config.options.data && c->config.scaling.count;
    Rf__Pb__Data data = RF__PB__DATA__INIT;
    data.scaling = rf_scaling_format(&c->config.scaling);
    Rf__Pb__Join join = introduce(c, keep, scales ? &data : NULL);
    rf_http_answer answer;
    bool by_token;
    rf_status st = data.scaling ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK)
        st = offer_names(&join.feature_hashes, &join.n_feature_hashes,
                         &c->names.of[RF_FEATURES], &a->own.of[RF_FEATURES],
                         err);
    if (st == RF_OK)
        st = offer_names(&join.class_hashes, &join.n_class_hashes,
                         &c->names.of[RF_CLASSES], &a->own.of[RF_CLASSES], err);
    if (st == RF_OK)
        st = send_join(&answer, &by_token, c, &join, err);
    free(data.scaling);
    free(join.feature_hashes);
    free(join.class_hashes);
    RF_TRY(st);
    if (answer.status == 412) /* another device's names have come first */
        return RF_OK;
    return answer.status == 200
               ? settle_in(c, &answer, keep, by_token, err)
               : rf_client_fail_refused(c, &answer, TO_JOIN, err);
}

static rf_status join(attempt *a, rf_client *c, rf_error *err)
{
    const rf_client_options *o = &c->config.options;
    if (o->data)
        RF_TRY(look_at_data(a, c, err));
    if (o->data || o->budget_bytes || a->own.of[RF_FEATURES].count ||
        a->own.of[RF_CLASSES].count)
        RF_TRY(fetch_outline(a, c, err));
    rf_status st = check_fit(a, c, err);
    if (st != RF_OK)
        return st == RF_EINVAL ? report_unfit(a, c, err) : st;
    rf_keep keep = c->config.keep;
    if (o->budget_bytes)
        RF_TRY(plan_memory(&keep, a, c, err));
    return apply(a, c, keep, err);
}

rf_status rf_client_join(rf_client *client, rf_error *err)
{
    attempt a = {.own = client->config.names,
                 .data.peak_before = rf_process_bytes("VmHWM:"),
                 .shape = RF__PB__DATA__INIT};
    rf_status st = join(&a, client, err);
    rf_network_clear(&a.network);
    rf_model_destroy(a.outline.model);
    return st;
}
