/* How the training set is split when --partition or --clients does not say. */
#include <math.h>
#include <stdio.h>

#include "cli/workbench.h"
#include "core/memory.h"

/* The least that the default number of clients leaves each of them. */
#define EXAMPLES_PER_CLIENT 200

/* `launch` starts a process for each of so many owners without being asked. */
#define MOST_LAUNCHED_OWNERS 16

/* From here on a skewed client sees a few classes, and below it only one. */
#define MANY_CLASSES 10
#define USUAL_CONCENTRATION 0.1

/* The share of the clients that may be left with only the commonest class. */
#define MOST_SURPLUS 0.25

/* Clients draw every class alike, so the others run out before the commonest,
 * and what it has more than the second is left to fill whole clients. */
static bool is_lopsided(const rf_dataset *data)
{
    size_t counts[MANY_CLASSES] = {0}, first = 0, second = 0;
    for (size_t i = 0; i < data->count; i++)
        counts[data->labels[i]]++;
    for (size_t k = 0; k < data->classes.count; k++) {
        second = rf_max(second, rf_min(first, counts[k]));
        first = rf_max(first, counts[k]);
    }
    return (double)(first - second) > MOST_SURPLUS * (double)data->count;
}

static bool has_owners_for(const rf_dataset *data, size_t clients)
{
    return data->owners && data->clients.count >= rf_max(clients, 2);
}

/* What --partition auto comes to. It depends on nothing else, so that devices
 * with a --part agree with each other and with `simulate`. */
static rf_decimal default_scheme(const rf_dataset *data, size_t clients)
{
    size_t classes = rf_max(data->classes.count, 2);
    if (has_owners_for(data, clients))
        return (rf_decimal){"natural"};
    if (classes < MANY_CLASSES && is_lopsided(data))
        return (rf_decimal){"iid"};
    double fewer = fmax(MANY_CLASSES / (double)classes, 1);
    rf_decimal scheme;
    snprintf(scheme.text, sizeof scheme.text, "dirichlet:%.1f",
             USUAL_CONCENTRATION * fewer * fewer);
    return scheme;
}

/* The clients that the other options count on. */
static size_t least_clients(const options *o)
{
    size_t present = rf_max(rf_max(o->settings.per_round, o->settings.quorum),
                            o->fleet.count);
    return (size_t)ceil((double)present / (1 - o->absent));
}

static size_t clients_for_owners(workbench *w, bool by_default)
{
    const options *o = &w->options;
    size_t owners = w->train->clients.count;
    if (!by_default || o->command != LAUNCH || owners <= MOST_LAUNCHED_OWNERS)
        return owners;
    workbench_note("there are too many owners for a process each, so each "
                   "client has several; --clients sets their number",
                   w);
    return rf_max(o->settings.clients, least_clients(o));
}

static size_t clients_for_examples(workbench *w)
{
    const options *o = &w->options;
    size_t examples =
               rf_partition_most_clients(w->train, o->partition, o->validation),
           clients = rf_max(examples / EXAMPLES_PER_CLIENT, least_clients(o));
    clients = rf_min(rf_max(clients, 2), examples);
    if (clients >= o->settings.clients)
        return o->settings.clients;
    char line[160];
    snprintf(line, sizeof line,
             "the data are small, so they are split among %zu clients and not "
             "%zu; --clients sets their number",
             clients, o->settings.clients);
    workbench_note(line, w);
    return clients;
}

static rf_status count_clients(workbench *w, bool by_default, rf_error *err)
{
    options *o = &w->options;
    size_t clients = o->partition.kind == RF_NATURAL
                         ? clients_for_owners(w, by_default)
                         : clients_for_examples(w);
    if (clients == 0) /* the partition will say why */
        return RF_OK;
    rf_status st =
        options_resolve(o, "clients", rf_decimal_of((double)clients).text, err);
    return st == RF_OK
               ? st
               : rf_fail_in(
                     err, st,
                     "give --clients, as one for each owner is too many");
}

static rf_status settle_scheme(workbench *w, size_t clients, rf_error *err)
{
    const rf_dataset *data = w->train;
    rf_decimal scheme = default_scheme(data, clients);
    if (has_owners_for(data, 0) && !has_owners_for(data, clients)) {
        char line[160];
        snprintf(line, sizeof line,
                 "the %zu owners are too few for %zu clients, so the examples "
                 "are split by %s and not by owner",
                 data->clients.count, clients, scheme.text);
        workbench_note(line, w);
    }
    return options_resolve(&w->options, "partition", scheme.text, err);
}

rf_status workbench_partition(rf_partition **out, workbench *w, rf_error *err)
{
    const options *o = &w->options;
    bool counted = options_origin(o, "clients") != BY_DEFAULT,
         by_default = options_is_auto(o, "partition");
    if (by_default)
        RF_TRY(settle_scheme(
            w, counted ? o->settings.clients : least_clients(o), err));
    if (!counted)
        RF_TRY(count_clients(w, by_default, err));
    return rf_partition_create(out, w->train, o->partition, o->settings.clients,
                               o->validation, o->settings.seed, err);
}

/* The options stay as they are, as a device reads its data again. */
rf_status workbench_partition_parts(rf_partition **out, const workbench *w,
                                    rf_error *err)
{
    const options *o = &w->options;
    rf_partition_scheme scheme = o->partition;
    if (options_is_auto(o, "partition"))
        RF_TRY(rf_partition_scheme_parse(
            &scheme, default_scheme(w->train, o->part.count).text, err));
    return rf_partition_create(out, w->train, scheme, o->part.count,
                               o->validation, o->settings.seed, err);
}
