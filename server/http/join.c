/* POST /v1/join */
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "server/http/hub.h"

#define UNFIT "its data do not fit the model"

/* The largest class that fits, or 0. */
static rf_keep class_for(const rf_fleet *fleet, rf_keep capacity)
{
    rf_keep best = 0;
    for (size_t i = 0; i < fleet->count; i++)
        if (fleet->keeps[i] <= capacity && fleet->keeps[i] > best)
            best = fleet->keeps[i];
    return best;
}

static rf_status check_classes(const Rf__Pb__Data *data,
                               const rf_strings *classes, rf_error *err)
{
    if (!data || classes->count == 0)
        return RF_OK;
    uint32_t *places = rf_malloc(data->n_classes, sizeof *places);
    rf_status st =
        places ? rf_classes_match(places,
                                  &(rf_strings){data->classes, data->n_classes},
                                  classes, err)
               : rf_fail_nomem(err);
    free(places);
    return st;
}

static rf_status check_scaling(const char *text, const rf_scaling *expected,
                               rf_error *err)
{
    rf_scaling scaling;
    if (rf_scaling_parse(&scaling, text, err) != RF_OK)
        return rf_fail(err, RF_EINVAL, "its scaling cannot be read");
    bool same = scaling.count == expected->count;
    for (size_t c = 0; same && c < scaling.count; c++)
        same = scaling.mean[c] == expected->mean[c] &&
               scaling.deviation[c] == expected->deviation[c];
    if (same || scaling.count == 0)
        return RF_OK;
    char *wanted = rf_scaling_format(expected);
    rf_error_set(err, "it scales its input by %.200s, but the model by %.200s",
                 text, wanted ? wanted : "another");
    free(wanted);
    return RF_EINVAL;
}

static rf_status check_data(const Rf__Pb__Data *data,
                            const rf_expectation *expected, rf_error *err)
{
    rf_extent own = {data->channels, data->height, data->width};
    if (own.channels && expected->input.channels && !data->resizable &&
        !rf_extent_equal(own, expected->input))
        return rf_fail(err, RF_EINVAL,
                       "its examples are %s, but the model takes %s",
                       rf_extent_describe(own).text,
                       rf_extent_describe(expected->input).text);
    /* Rows that are yet to be cut into windows have no width. */
    if (own.channels && !own.width && expected->input.channels &&
        own.channels != expected->input.channels &&
        own.channels != rf_extent_values(expected->input))
        return rf_fail(err, RF_EINVAL,
                       "its rows have %zu values, but the model takes %s",
                       own.channels, rf_extent_describe(expected->input).text);
    size_t classes = rf_max(data->n_classes, data->class_count);
    if (expected->classes->count && classes > expected->classes->count)
        return rf_fail(err, RF_EINVAL,
                       "its examples have %zu classes, but the model has %zu",
                       classes, expected->classes->count);
    return data->scaling[0] && expected->scaling.count
               ? check_scaling(data->scaling, &expected->scaling, err)
               : RF_OK;
}

/* The message is logged, so it quotes no name that the device has read. */
static rf_status check_fit(const Rf__Pb__Join *join, const rf_hub *hub,
                           rf_error *err)
{
    const rf_service *s = hub->service;
    if (join->version != RF_PROTOCOL_VERSION)
        return rf_fail(
            err, RF_EINVAL,
            "it speaks version %u of the protocol, and this server version %d",
            (unsigned)join->version, RF_PROTOCOL_VERSION);
    if (!join->unfit && !class_for(s->fleet, join->keep))
        return rf_fail(
            err, RF_EINVAL, "it can hold keep %g, but the smallest class is %g",
            rf_keep_ratio(join->keep), rf_keep_ratio(rf_fleet_least(s->fleet)));
    if (join->needs_architecture && !s->describes_itself)
        return rf_fail(err, RF_EINVAL,
                       "the server does not know its model's architecture, so "
                       "a device must bring its own training code");
    if (join->data)
        RF_TRY(check_data(join->data, &s->expected, err));
    rf_extent input = s->expected.input;
    if (join->n_feature_hashes && s->describes_itself &&
        join->n_feature_hashes != input.channels &&
        join->n_feature_hashes != rf_extent_values(input))
        return rf_fail(err, RF_EINVAL,
                       "it names %zu features, but the model takes %s",
                       join->n_feature_hashes, rf_extent_describe(input).text);
    return join->unfit ? rf_fail(err, RF_EINVAL, UNFIT) : RF_OK;
}

static rf_status check_form(const Rf__Pb__Join *join,
                            const rf_registry *registry, rf_error *err)
{
    if (!rf_registry_named(registry, join->name))
        RF_TRY(rf_name_check(join->name, err));
    if (!rf_secret_is_valid(join->credential))
        return rf_fail(err, RF_EINVAL,
                       "a credential is %d lower-case hexadecimal digits",
                       RF_SECRET_DIGITS);
    if ((join->keep < 1 && !join->unfit) || join->keep > RF_KEEP_ALL)
        return rf_fail(err, RF_EINVAL,
                       "a keep ratio is from 1 to %u thousandths, not %u",
                       RF_KEEP_ALL, (unsigned)join->keep);
    return RF_OK;
}

static void welcome(rf_request *request, rf_hub *hub, const rf_claim *claim)
{
    size_t id = rf_registry_named(hub->registry, claim->name)->id;
    if (id < hub->presence_count) /* or memory ran out as it was enrolled */
        hub->presences[id].seen_ms = hub->now_ms;
    const rf_expectation *expected = &hub->service->expected;
    char *scaling = rf_scaling_format(&expected->scaling);
    Rf__Pb__Data data = RF__PB__DATA__INIT;
    data.channels = (uint32_t)expected->input.channels;
    data.height = (uint32_t)expected->input.height;
    data.width = (uint32_t)expected->input.width;
    data.n_classes = expected->classes->count;
    data.classes = expected->classes->items;
    data.scaling = scaling;

    Rf__Pb__Welcome message = RF__PB__WELCOME__INIT;
    message.version = RF_PROTOCOL_VERSION;
    message.keep = claim->keep;
    message.data = data.channels || data.n_classes ? &data : NULL;
    message.holdout = hub->service->settings->holdout;
    if (scaling)
        rf_answer_message(request, &message.base);
    else
        rf_request_refuse(request, 503, "the server is out of memory");
    free(scaling);
}

typedef struct {
    rf_chore chore;
    rf_hub *hub;
    rf_request *request;
    rf_claim claim;
    rf_digest token;
    bool invited;
} admission;

static const rf_digest *invitation_of(const admission *a)
{
    return a->invited ? &a->token : NULL;
}

static void pronounce(const admission *a, rf_admission verdict)
{
    const char *name = a->claim.name;
    if (verdict == RF_ADMITTED)
        welcome(a->request, a->hub, &a->claim);
    else if (verdict == RF_NAME_TAKEN)
        rf_request_refuse(a->request, 409,
                          "the name '%s' is another device's; take another, or "
                          "have that one revoked and use an invitation",
                          name);
    else if (verdict == RF_CREDENTIAL_TAKEN)
        rf_request_refuse(a->request, 409,
                          "that credential belongs to a name other than '%s'",
                          name);
    else if (verdict == RF_REVOKED)
        rf_request_refuse(a->request, 403,
                          "the device '%s' has been revoked, and needs an "
                          "invitation issued since",
                          name);
    else if (verdict == RF_INVITATION_USED)
        rf_request_refuse(a->request, 401,
                          "the invitation has been used, or has expired");
    else /* another join of the same device overtook this one */
        rf_request_refuse(a->request, 503, "try again");
}

static void fail_to_record(rf_hub *hub, rf_request *request, const char *name,
                           const rf_error *why)
{
    RF_LOG(hub, WARNING, "%s cannot join: %s", name, why->message);
    rf_request_refuse(request, 503, "the server cannot record the join");
}

static rf_status record(void *context, rf_error *err)
{
    const admission *a = context;
    return rf_registry_join(a->hub->registry, &a->claim, invitation_of(a), err);
}

static void recorded(void *context, rf_status st, const rf_error *why)
{
    admission *a = context;
    rf_hub *hub = a->hub;
    rf_error err;
    hub->joining--;
    rf_hub_check(hub, rf_registry_refresh(hub->registry, &err), &err);
    rf_admission verdict =
        rf_registry_judge(hub->registry, &a->claim, invitation_of(a));
    if (st == RF_OK && verdict == RF_ADMITTED)
        RF_LOG(hub, INFO, "%s joined at keep %g", a->claim.name,
               rf_keep_ratio(a->claim.keep));
    if (st == RF_OK)
        pronounce(a, verdict);
    else
        fail_to_record(hub, a->request, a->claim.name, why);
    free(a);
}

static void start_recording(const admission *pending)
{
    admission *a = rf_malloc(1, sizeof *a);
    if (!a) {
        rf_request_refuse(pending->request, 503, "the server is out of memory");
        return;
    }
    *a = *pending;
    a->chore = (rf_chore){record, recorded, a};
    a->hub->joining++;
    rf_worker_post(a->hub->disk, &a->chore);
}

static void admit(const rf_call *call, const rf_claim *claim,
                  const Rf__Pb__Join *join)
{
    rf_hub *hub = call->hub;
    admission pending = {.hub = hub,
                         .request = call->request,
                         .claim = *claim,
                         .token = call->token,
                         .invited = call->bearer == RF_BY_INVITATION};
    rf_admission verdict =
        rf_registry_judge(hub->registry, claim, invitation_of(&pending));
    bool accepted = verdict == RF_ADMISSIBLE || verdict == RF_ADMITTED;
    rf_error err;
    const rf_device *known = rf_registry_named(hub->registry, claim->name);
    if (verdict == RF_ADMISSIBLE && known && known->id < hub->presence_count &&
        !rf_hub_may_record(hub, known))
        rf_request_refuse(call->request, 429,
                          "it has joined too often in this round");
    else if (accepted && !known &&
             hub->registry->count + hub->joining >=
                 hub->service->limits.devices)
        rf_request_refuse(call->request, 429,
                          "the run has its limit of %zu devices",
                          hub->service->limits.devices);
    else if (accepted && rf_hub_learn_names(hub, join, &err) != RF_OK)
        fail_to_record(hub, call->request, claim->name, &err);
    else if (verdict == RF_ADMISSIBLE)
        start_recording(&pending);
    else
        pronounce(&pending, verdict);
}

static void consider(const rf_call *call, const void *message)
{
    const Rf__Pb__Join *join = message;
    rf_error err;
    if (check_form(join, call->hub->registry, &err) != RF_OK) {
        rf_request_refuse(call->request, 400, "%s", err.message);
        return;
    }
    rf_claim claim = {.credential = rf_digest_of(join->credential),
                      .keep = class_for(call->hub->service->fleet, join->keep),
                      .evaluates = join->evaluates,
                      .holds_out = join->holds_out};
    snprintf(claim.name, sizeof claim.name, "%s", join->name);

    if (call->device && strcmp(claim.credential.text, call->token.text) != 0) {
        rf_request_refuse(call->request, 403,
                          "a device's credential admits no other");
    } else if (strcmp(claim.credential.text,
                      call->hub->service->access->join_token.text) == 0) {
        rf_request_refuse(
            call->request, 400,
            "a credential is the device's own secret, not the join token");
    } else if (check_fit(join, call->hub, &err) != RF_OK) {
        RF_LOG(call->hub, WARNING, "%s is refused: %s", claim.name,
               err.message);
        rf_request_refuse(call->request, 422, "%s", err.message);
    } else if (check_classes(join->data, call->hub->service->expected.classes,
                             &err) != RF_OK) {
        RF_LOG(call->hub, WARNING, "%s is refused: " UNFIT, claim.name);
        rf_request_refuse(call->request, 422, "%s", err.message);
    } else if (!rf_hub_names_agree(call->hub, join)) {
        rf_request_refuse(call->request, 412,
                          "the run has other names, which its outline lists");
    } else {
        admit(call, &claim, join);
    }
}

void rf_route_join(const rf_call *call)
{
    rf_call_expect(call, &rf__pb__join__descriptor, RF_MAX_JOIN_BYTES,
                   consider);
}
