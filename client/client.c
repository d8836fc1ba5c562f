#include "client/client.h"

#include <unistd.h>

#include "core/clock.h"
#include "core/memory.h"
#include "formats/run_folder.h"

#define SHORTEST_WAIT_S 0.1 /* for a server that does not hold polls */

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2, "a signal handler may cancel");

const char *rf_version(void)
{
    return RF_VERSION;
}

/* ---- Opening and closing ------------------------------------------------- */

/* Now is a better time to hear of this than when the run is over. */
static rf_status check_model_file(const char *path, rf_error *err)
{
    if (!*rf_path_name(path) || rf_path_is_folder(path))
        return rf_fail(err, RF_EINVAL, "'%s' cannot be the model's file", path);
    RF_TRY(rf_run_folder_check_output(path, err));
    return access(rf_path_parent(path).text, W_OK) == 0
               ? RF_OK
               : rf_fail_errno(err, "write", path);
}

static rf_status equip(rf_client *c, const rf_client_options *given,
                       rf_error *err)
{
    RF_TRY(rf_config_read(&c->config, given, err));
    const rf_client_options *o = &c->config.options;
    c->link = (rf_link){
        .options = o,
        .credential = c->identity.credential.text,
        .cancel = &c->cancel,
        .jitter = rf_random_stream((uint64_t)(rf_clock_seconds() * 1e9),
                                   "jitter", 0, o->name),
    };
    rf_http_target target = {o->server, o->pin,      o->ca_file,
                             o->proxy,  o->insecure, &c->cancel};
    RF_TRY(rf_http_client_create(&c->link.http, &target, err));

    c->identity =
        (rf_identity){o->state_folder, o->name,
                      rf_http_client_url(c->link.http), o->token, .lock = -1};
    RF_TRY(rf_identity_open(&c->identity, err));
    RF_TRY(rf_stash_open(&c->download, o->state_folder, "download", err));
    RF_TRY(rf_stash_open(&c->update, o->state_folder, "update", err));
    RF_TRY(rf_stash_open(&c->frozen, o->state_folder, "frozen", err));
    return o->model_file ? check_model_file(o->model_file, err) : RF_OK;
}

rf_status rf_client_create(rf_client **out, const rf_client_options *options,
                           rf_error *err)
{
    rf_client *c = rf_calloc(1, sizeof *c);
    if (!c)
        return rf_fail_nomem(err);
    c->identity.lock = -1;
    c->download = c->update = c->frozen = RF_STASH_CLOSED;
    rf_status st = equip(c, options, err);
    if (st != RF_OK) {
        rf_client_destroy(c);
        return st;
    }
    *out = c;
    return RF_OK;
}

void rf_client_destroy(rf_client *client)
{
    if (!client)
        return;
    rf_stash_close(&client->download);
    rf_stash_close(&client->update);
    rf_stash_close(&client->frozen);
    rf_identity_close(&client->identity);
    rf_http_client_destroy(client->link.http);
    rf_names_clear(&client->names);
    rf_score_sums_clear(&client->sums);
    rf_config_clear(&client->config);
    free(client);
}

/* ---- Calls --------------------------------------------------------------- */

void rf_client_cancel(rf_client *client)
{
    client->cancel = true;
}

/* Leaves the client as the next call should find it. */
static rf_status end_call(rf_client *c, rf_status st)
{
    if (st == RF_ECANCELLED)
        c->cancel = false;
    c->link.failures = 0;
    c->link.warned = false;
    return st;
}

/* A server that keeps asking for the same thing, or keeps forgetting us, must
 * not make us spin. */
typedef struct {
    uint64_t last_order;
    unsigned repeats, joins; /* in a row */
} pace;

static rf_status ease_off(rf_client *c, unsigned repeats, rf_error *err)
{
    return rf_link_sleep(
        &c->link, repeats ? rf_link_backoff_s(&c->link, repeats) : 0, err);
}

static rf_status be_joined(rf_client *c, pace *p, rf_error *err)
{
    while (!c->joined) {
        RF_TRY(ease_off(c, p->joins++, err));
        RF_TRY(rf_client_join(c, err));
    }
    return RF_OK;
}

/* Polls until there is something to do. */
static rf_status await_order(rf_order *order, rf_client *c, pace *p,
                             rf_error *err)
{
    for (;;) {
        RF_TRY(be_joined(c, p, err));
        double asked_s = rf_clock_seconds();
        RF_TRY(rf_client_poll(order, c, err));
        if (!c->joined)
            continue;
        p->joins = 0;
        if (order->kind != RF_ORDER_WAIT)
            break;
        RF_TRY(rf_link_sleep(
            &c->link, asked_s + SHORTEST_WAIT_S - rf_clock_seconds(), err));
    }
    uint64_t hash = rf_order_hash(order);
    bool futile = hash == p->last_order || order->kind == RF_ORDER_UNKNOWN;
    p->repeats = futile ? p->repeats + 1 : 0;
    p->last_order = hash;
    return ease_off(c, p->repeats, err);
}

static rf_status run(rf_client *c, rf_error *err)
{
    const char *model_file = c->config.options.model_file;
    rf_order order = {0};
    pace p = {0};
    do {
        RF_TRY(await_order(&order, c, &p, err));
        if (order.kind == RF_ORDER_TRAIN)
            RF_TRY(rf_client_train(c, &order, err));
        else if (order.kind == RF_ORDER_EVALUATE)
            RF_TRY(rf_client_evaluate(c, &order, err));
        else if (order.kind == RF_ORDER_FINISH && model_file)
            RF_TRY(rf_client_save_model(c, model_file, err));
    } while (order.kind != RF_ORDER_FINISH || !c->joined);
    rf_client_say_goodbye(c);
    RF_TRY(rf_stash_empty(&c->frozen, err));
    return rf_client_drop_work(c, err);
}

/* So that no round waits for a device that has stopped. A cancellation would
 * end the request at once, so it is put aside meanwhile. */
static void leave(rf_client *c)
{
    bool cancelled = atomic_exchange(&c->cancel, false);
    rf_client_say_leaving(c);
    if (cancelled)
        c->cancel = true;
}

rf_status rf_client_run(rf_client *client, rf_error *err)
{
    rf_status st = run(client, err);
    bool by_server = st == RF_ENETWORK || st == RF_EREFUSED;
    if (st == RF_ECANCELLED || (st != RF_OK && client->joined && !by_server))
        leave(client);
    return end_call(client, st);
}

static rf_status fetch_model(rf_client *c, const char *path, rf_error *err)
{
    RF_TRY(check_model_file(path, err));
    pace p = {0};
    do {
        RF_TRY(be_joined(c, &p, err));
        RF_TRY(rf_client_save_model(c, path, err));
    } while (!c->joined);
    return RF_OK;
}

rf_status rf_client_fetch_model(rf_client *client, const char *path,
                                rf_error *err)
{
    return end_call(client, fetch_model(client, path, err));
}
