#include "cli/commands.h"
#include "cli/console.h"
#include "cli/operator.h"
#include "core/memory.h"
#include "server/review.h"
#include "server/store.h"

static rf_status remember(const json_t *record, void *context, rf_error *err)
{
    json_t **last = context;
    json_decref(*last);
    *last = json_incref((json_t *)record);
    return RF_OK;
}

static rf_status count_devices(json_int_t *out, const char *folder,
                               rf_error *err)
{
    rf_registry *registry;
    RF_TRY(rf_registry_open(&registry, folder, err));
    *out = (json_int_t)rf_registry_active(registry);
    rf_registry_close(registry);
    return RF_OK;
}

static rf_status read_folder(json_t **out, const char *folder, rf_error *err)
{
    json_int_t devices;
    RF_TRY(count_devices(&devices, folder, err));
    json_t *last = json_null();
    rf_status st =
        rf_journal_read(folder, RF_METRICS_FILE, remember, &last, err);
    json_int_t round = rf_json_integer_at(last, "round");
    *out =
        json_pack("{sI sI ss ss sI so}", "round", round, "rounds_done", round,
                  "state", "stopped", "activity", "the server is not running",
                  "clients", devices, "last_round", last);
    return st == RF_OK && !*out ? rf_fail_nomem(err) : st;
}

#define MOST_REFUSALS_SHOWN 10

static void show_safeguards(const json_t *status, const json_t *last)
{
    const json_t *refusals = json_object_get(last, RF_KEY_REFUSALS),
                 *privacy = json_object_get(status, "privacy");
    json_int_t faults =
        rf_json_integer_at(json_object_get(status, "faults"), "confirmed");
    if (privacy || json_object_get(last, "epsilon"))
        console_row("epsilon", "%.4g",
                    rf_json_number_at(privacy ? privacy : last, "epsilon"));
    if (faults)
        console_row("hardware faults", "%lld, computed again", faults);
    size_t count = json_array_size(refusals);
    for (size_t i = 0; i < rf_min(count, MOST_REFUSALS_SHOWN); i++) {
        const json_t *r = json_array_get(refusals, i);
        console_row(rf_json_string_at(r, "reason"), "%s: %s",
                    rf_json_string_at(r, "client"),
                    rf_json_string_at(r, "detail"));
    }
    if (count > MOST_REFUSALS_SHOWN)
        console_row("and", "%zu more in that round; --json has them",
                    count - MOST_REFUSALS_SHOWN);
}

static void tabulate(const json_t *status)
{
    const json_t *last = json_object_get(status, "last_round"),
                 *classes = json_object_get(status, "classes");
    console_row("state", "%s", rf_json_string_at(status, "activity"));
    if (json_is_number(json_object_get(status, "deadline_seconds")))
        console_row("deadline",
                    "in %.0f s; `refract devices` shows who is training",
                    rf_json_number_at(status, "deadline_seconds"));
    if (json_object_get(status, "rounds"))
        console_row("rounds done", "%lld of %lld",
                    rf_json_integer_at(status, "rounds_done"),
                    rf_json_integer_at(status, "rounds"));
    else
        console_row("rounds done", "%lld",
                    rf_json_integer_at(status, "rounds_done"));
    console_row("devices", "%lld", rf_json_integer_at(status, "clients"));
    if (json_is_number(json_object_get(last, "train_loss")))
        console_row("training loss", "%.4f",
                    rf_json_number_at(last, "train_loss"));
    if (json_is_number(json_object_get(last, "test_accuracy")))
        console_row("test accuracy", "%.2f%%",
                    100 * rf_json_number_at(last, "test_accuracy"));
    else if (json_is_number(json_object_get(last, "test_loss")))
        console_row("test loss", "%.4f", rf_json_number_at(last, "test_loss"));
    if (rf_json_integer_at(status, "best_round"))
        console_row("best model", "round %lld",
                    rf_json_integer_at(status, "best_round"));
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *c = json_array_get(classes, i);
        console_row("class", "keep %-5g  devices: %-5lld  score: %s",
                    rf_json_number_at(c, "keep"),
                    rf_json_integer_at(c, "devices"),
                    score_describe(json_object_get(c, "score")).text);
    }
    show_safeguards(status, last);
}

static rf_status run_status(workbench *w, rf_error *err)
{
    const char *folder = w->options.checkpoint;
    json_t *status;
    RF_TRY(operator_ask(&status, folder, "/v1/status", err));
    rf_status st = status ? RF_OK : read_folder(&status, folder, err);
    if (st == RF_OK && w->options.json)
        return console_json(status, err);
    if (st == RF_OK)
        tabulate(status);
    json_decref(status);
    return st;
}

const command status_command = {
    "status",
    STATUS,
    run_status,
    "RUN",
    "show what a served run is doing",
    "RUN is the run's folder. It asks the server, and if that is not running "
    "reports what the folder holds.",
    {"runs/c"},
};
