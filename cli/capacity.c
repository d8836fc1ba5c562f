#include "cli/capacity.h"

rf_status capacity_choose(rf_fit *out, const workbench *w, uint64_t budget,
                          rf_error *err)
{
    const options *o = &w->options;
    bool listed = options_origin(o, "keep") > BY_DEFAULT;
    rf_outline outline = rf_settings_outline(
        &o->settings, listed ? &o->fleet : &(rf_fleet){0}, w->model);
    return rf_capacity_choose(out, &outline,
                              w->network.graph.count ? &w->network.graph : NULL,
                              (rf_allowance){budget, o->reserve_bytes}, err);
}

/* Budgets that come to the same class add their shares. */
static void add_class(rf_fleet *fleet, rf_keep keep, double share)
{
    size_t at = 0;
    while (at < fleet->count && fleet->keeps[at] != keep)
        at++;
    fleet->count += at == fleet->count;
    fleet->keeps[at] = keep;
    fleet->shares[at] += share;
}

rf_status capacity_resolve_fleet(workbench *w, rf_error *err)
{
    const budgets *memory = &w->options.memory;
    rf_fleet fleet = {0};
    for (size_t i = 0; i < memory->count; i++) {
        rf_fit fit;
        RF_TRY(capacity_choose(&fit, w, memory->bytes[i], err));
        add_class(&fleet, fit.keep, memory->shares[i]);
    }
    rf_text text = {0};
    for (size_t i = 0; i < fleet.count; i++) {
        rf_text_append(&text, "%s%g", i ? "," : "",
                       rf_keep_ratio(fleet.keeps[i]));
        if (fleet.count > 1)
            rf_text_append(&text, ":%s", rf_decimal_of(fleet.shares[i]).text);
    }
    char *keeps = rf_text_finish(&text);
    rf_status st = keeps ? options_resolve(&w->options, "keep", keeps, err)
                         : rf_fail_nomem(err);
    free(keeps);
    return st;
}
