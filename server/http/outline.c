/* The run's outline, and the names of its features and classes.
 *
 * Devices compare their own names with those in the outline. A run that has
 * none takes the hashes of the first device that offers any: they go to the
 * registry before that device is admitted, and into the model with the next
 * commit. */
#include "server/http/hub.h"
#include "transport/parcel.h"

static const rf_strings *names_of(const rf_hub *hub, rf_name_kind kind)
{
    const rf_expectation *expected = &hub->service->expected;
    if (hub->recorded_names.of[kind].count)
        return &hub->recorded_names.of[kind];
    if (hub->registry->names.of[kind].count)
        return &hub->registry->names.of[kind];
    return kind == RF_FEATURES ? expected->features : expected->classes;
}

/* Packs the outline anew, with the names as they stand. */
static rf_status pack_outline(rf_hub *hub, rf_error *err)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        RF_TRY(rf_names_record(hub->outlined, kind, names_of(hub, kind), err));
    rf_outline outline = rf_settings_outline(
        hub->service->settings, hub->service->fleet, hub->outlined);
    rf_packed packed;
    RF_TRY(rf_outline_pack(&packed, &outline, err));
    free(hub->outline.bytes);
    hub->outline = packed;
    return RF_OK;
}

rf_status rf_hub_open_outline(rf_hub *hub, rf_error *err)
{
    const rf_model *model = hub->committed;
    RF_TRY(rf_model_create(&hub->outlined, err));
    RF_TRY(rf_model_inherit(hub->outlined, model, err));
    for (size_t i = 0; i < model->count; i++) {
        rf_tensor like = model->tensors[i];
        like.depot = NULL; /* the next commit closes it */
        RF_TRY(rf_model_declare(&(rf_tensor *){0}, hub->outlined, &like, err));
    }
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        RF_TRY(
            rf_names_recall(&hub->recorded_names.of[kind], model, kind, err));
    RF_TRY(pack_outline(hub, err));
    if (hub->outline.size > RF_MAX_MANIFEST_BYTES)
        return rf_fail(err, RF_EINVAL,
                       "the names of the model's tensors, features and classes "
                       "take %s, and a device takes at most %s",
                       rf_size_describe(hub->outline.size).text,
                       rf_size_describe(RF_MAX_MANIFEST_BYTES).text);
    return RF_OK;
}

typedef struct {
    const uint64_t *items;
    size_t count;
} hashes;

static hashes hashes_of(const Rf__Pb__Join *join, rf_name_kind kind)
{
    return kind == RF_FEATURES
               ? (hashes){join->feature_hashes, join->n_feature_hashes}
               : (hashes){join->class_hashes, join->n_class_hashes};
}

static bool agree(hashes offered, const rf_strings *names)
{
    if (offered.count == 0 || names->count == 0)
        return true;
    bool same = offered.count == names->count;
    for (size_t i = 0; same && i < offered.count; i++)
        same = offered.items[i] == rf_name_hash(names->items[i]);
    return same;
}

bool rf_hub_names_agree(const rf_hub *hub, const Rf__Pb__Join *join)
{
    return agree(hashes_of(join, RF_FEATURES), names_of(hub, RF_FEATURES)) &&
           agree(hashes_of(join, RF_CLASSES), names_of(hub, RF_CLASSES));
}

/* This syncs on the loop, at most once for each kind in a run's life, so that
 * the very next Join is compared with these names. */
rf_status rf_hub_learn_names(rf_hub *hub, const Rf__Pb__Join *join,
                             rf_error *err)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++) {
        hashes offered = hashes_of(join, kind);
        if (offered.count == 0 || names_of(hub, kind)->count)
            continue;
        rf_status st = rf_registry_name(hub->registry, kind, offered.items,
                                        offered.count, err);
        /* The record may be there even if it could not be synced. */
        rf_error fatal;
        rf_hub_check(hub, rf_registry_refresh(hub->registry, &fatal), &fatal);
        rf_hub_check(hub, pack_outline(hub, &fatal), &fatal);
        RF_TRY(st);
        RF_LOG(hub, INFO, "the run takes its %zu %s, and their order, from %s",
               offered.count, rf_name_kinds[kind], join->name);
    }
    return RF_OK;
}

rf_status rf_hub_record_names(rf_hub *hub, rf_error *err)
{
    for (rf_name_kind kind = 0; kind < RF_NAME_KINDS; kind++)
        if (hub->recorded_names.of[kind].count == 0)
            RF_TRY(rf_names_record(hub->service->engine->model, kind,
                                   &hub->learnt_names.of[kind], err));
    return RF_OK;
}
