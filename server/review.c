#include "server/review.h"

#include <inttypes.h>
#include <math.h>

#include "core/memory.h"

enum { DECLINED, LATE, MALFORMED, EMPTY, NOT_FINITE, CLIPPED, REASONS };
const char *const rf_refusal_reasons[] = {
    "declined", "late", "malformed", "empty", "not finite", "clipped", NULL};
_Static_assert(REASONS == RF_REFUSAL_REASONS, "they are counted");

static const char *const part_names[RF_PARTS] = {"weights", "buffers"};

#define REFUSAL(why, ...) \
    (rf_error_set(&r.detail, __VA_ARGS__), r.reason = rf_refusal_reasons[why])

rf_refusal rf_refusal_of(const rf_round *round, size_t seat)
{
    const rf_case *c = &round->cases[seat];
    rf_outcome outcome = round->outcomes[seat];
    rf_refusal r = {0};
    if (outcome == RF_DECLINED)
        REFUSAL(DECLINED, "%s", c->why ? c->why : "it gave no reason");
    else if (outcome == RF_SILENT && c->why)
        REFUSAL(MALFORMED, "%s", c->why);
    else if (outcome == RF_SILENT)
        REFUSAL(LATE, "it missed the deadline");
    else if (outcome == RF_EMPTY)
        REFUSAL(EMPTY, "it trained on no examples");
    else if (outcome == RF_UNSOUND)
        REFUSAL(NOT_FINITE,
                "its update of '%s' is not finite, or would overflow",
                c->verdict.unsound->name);
    else if (outcome == RF_ACCEPTED && c->verdict.excess > 1)
        REFUSAL(CLIPPED, "its update is %.3g times its bound",
                c->verdict.excess);
    else if (outcome == RF_ACCEPTED && c->verdict.buffer_excess > 1)
        REFUSAL(CLIPPED, "the change of its buffers is %.3g times its bound",
                c->verdict.buffer_excess);
    return r;
}

static json_t *describe_refusal(const rf_round *round, size_t seat,
                                const rf_refusal *r)
{
    const rf_mark *mark = &round->cases[seat].mark;
    json_t *entry = json_pack("{ss ss ss}", "client", round->members[seat].name,
                              "reason", r->reason, "detail", r->detail.message);
    if (!round->cases[seat].verdict.struck)
        return entry;
    entry = rf_json_set(entry, "strikes", json_integer(mark->strikes));
    return mark->aside_until > round->number
               ? rf_json_set(entry, "aside_until",
                             json_integer((json_int_t)mark->aside_until))
               : entry;
}

static json_t *describe_guard(const rf_guard *guard)
{
    json_t *list = json_array();
    for (rf_keep keep = 1; keep <= RF_KEEP_ALL; keep++) {
        const float *typical = guard->typical[keep];
        if (typical[RF_OF_WEIGHTS] > 0 || typical[RF_OF_BUFFERS] > 0)
            list = rf_json_append(
                list, json_pack("{sf sf sf}", "keep", rf_keep_ratio(keep),
                                part_names[0], (double)typical[0],
                                part_names[1], (double)typical[1]));
    }
    return list;
}

static json_t *describe_census(rf_census census)
{
    return json_pack("{sf sf sf}", "examples", (double)census.examples, "loss",
                     (double)census.loss, "worst_loss",
                     (double)census.worst_loss);
}

/* Takes `list` over, and leaves it out if it is empty. */
static json_t *add_list(json_t *object, const char *key, json_t *list)
{
    if (!list || json_array_size(list))
        return rf_json_set(object, key, list);
    json_decref(list);
    return object;
}

json_t *rf_review_of(const rf_round *round, const rf_guard *guard,
                     const rf_settings *settings)
{
    json_t *refusals = json_array(), *cleared = json_array(),
           *capped = json_array();
    json_int_t clipped = 0;
    for (size_t seat = 0; seat < round->count; seat++) {
        rf_refusal r = rf_refusal_of(round, seat);
        bool clips = r.reason == rf_refusal_reasons[CLIPPED];
        clipped += clips;
        if (r.reason && !(clips && rf_settings_private(settings)))
            refusals =
                rf_json_append(refusals, describe_refusal(round, seat, &r));
        double cap = round->cases[seat].verdict.weight_cap;
        if (cap > 0 && !settings->robust)
            capped = rf_json_append(
                capped,
                json_pack("{ss sI sf}", "client", round->members[seat].name,
                          "examples", (json_int_t)round->examples[seat],
                          "weight", cap));
        if (round->cases[seat].cleared)
            cleared =
                rf_json_append(cleared, json_string(round->members[seat].name));
    }
    json_t *review = json_pack("{sI}", "clipped", clipped);
    if (round->rate_factor > 0)
        review =
            rf_json_set(review, "lr_factor", json_real(round->rate_factor));
    if (round->census.examples > 0)
        review = rf_json_set(review, "census", describe_census(round->census));
    review = add_list(review, RF_KEY_REFUSALS, refusals);
    review = add_list(review, "capped", capped);
    review = add_list(review, "cleared", cleared);
    return add_list(review, "typical_norms", describe_guard(guard));
}

void rf_review_recall(rf_coordinator *coordinator, rf_guard *guard,
                      const json_t *record)
{
    size_t i;
    const json_t *item;
    double factor = (float)rf_json_number_at(record, "lr_factor");
    if (factor >= 1)
        rf_coordinator_set_rate_factor(coordinator, factor);
    const json_t *counted = json_object_get(record, "census");
    rf_census census = {(float)rf_json_number_at(counted, "examples"),
                        (float)rf_json_number_at(counted, "loss"),
                        (float)rf_json_number_at(counted, "worst_loss")};
    if (census.examples > 0 && census.loss >= 0)
        rf_coordinator_set_census(coordinator, census);
    json_array_foreach (json_object_get(record, RF_KEY_REFUSALS), i, item) {
        const char *name = json_string_value(json_object_get(item, "client"));
        json_int_t strikes = rf_json_integer_at(item, "strikes"),
                   until = rf_json_integer_at(item, "aside_until");
        if (name && strikes > 0)
            rf_coordinator_mark(coordinator, name,
                                (rf_mark){(unsigned)strikes, (uint64_t)until});
    }
    json_array_foreach (json_object_get(record, "cleared"), i, item)
        if (json_is_string(item))
            rf_coordinator_mark(coordinator, json_string_value(item),
                                (rf_mark){0});
    json_array_foreach (json_object_get(record, "typical_norms"), i, item) {
        double keep = round(rf_json_number_at(item, "keep") * RF_KEEP_ALL);
        for (size_t part = 0;
             keep >= 1 && keep <= RF_KEEP_ALL && part < RF_PARTS; part++)
            rf_guard_record(guard, (rf_keep)keep, part,
                            (float)rf_json_number_at(item, part_names[part]));
    }
}
