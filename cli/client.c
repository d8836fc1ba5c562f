/* A device: the SDK, with data from files. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "client/arrays.h"
#include "client/budget.h"
#include "client/client.h"
#include "core/memory.h"
#include "formats/data.h"
#include "formats/image.h"
#include "formats/image_folder.h"
#include "formats/source.h"

typedef struct {
    workbench *w; /* its `train` is this device's examples */
    rf_client *client;
    char name[RF_MAX_NAME + 2];
    char *token;
    rf_path state;
    bool has_companions; /* --data is a file whose labels may lie beside it */
    uint64_t signature;  /* of the files that those came from; 0 for unknown */
} device;

#define MAX_DEPTH 40 /* past any reader's */

/* Folds in what a change to `path`, or to `depth` levels below it, alters. */
static uint64_t stamp(uint64_t hash, const char *path, int depth)
{
    struct stat info = {0}, link = {0};
    char facts[96];
    stat(path, &info);
    snprintf(facts, sizeof facts, "%ju %jd %jd.%ld", (uintmax_t)info.st_ino,
             (intmax_t)info.st_size, (intmax_t)info.st_ctim.tv_sec,
             info.st_ctim.tv_nsec);
    hash = rf_hash_text(rf_hash_text(hash, path), facts);
    if (!S_ISDIR(info.st_mode) || depth == 0)
        return hash;
    /* Each link costs half the depth, so a loop of them soon ends. */
    lstat(path, &link);
    int below = S_ISLNK(link.st_mode) ? depth / 2 : depth - 1;
    rf_strings names = {0};
    rf_path inner;
    rf_error ignored;
    (void)rf_folder_list(&names, path, &ignored); /* the reader will say */
    for (size_t i = 0; i < names.count; i++)
        if (rf_path_join(&inner, path, names.items[i], &ignored) == RF_OK)
            hash = stamp(hash, inner.text, below);
    rf_strings_clear(&names);
    return hash;
}

/* Changes when the files do, or what the model asks of them. */
static uint64_t signature_of(const device *d, const rf_schema *model)
{
    const char *path = d->w->options.data;
    rf_extent extent = {model->channels, model->height, model->width};
    uint64_t hash =
        rf_hash_text(RF_HASH_START, rf_extent_describe(extent).text);
    for (size_t i = 0; i < model->class_count; i++)
        hash = rf_hash_text(hash, model->classes[i]);
    rf_strings features = rf_arrays_features(model);
    for (size_t i = 0; i < features.count; i++)
        hash = rf_hash_text(hash, features.items[i]);
    if (d->has_companions)
        hash = stamp(hash, rf_path_parent(path).text, 1);
    return stamp(hash, path, MAX_DEPTH);
}

/* Past the budget, images may grow to so many times the pixels of the largest
 * in a sample. */
#define MAX_ENLARGEMENT 4
#define IMAGES_SAMPLED 16

static rf_status check_enlargement(const rf_strings *images, rf_extent extent,
                                   const options *o, rf_error *err)
{
    uint64_t bytes = (uint64_t)images->count * rf_extent_values(extent),
             budget = o->memory.count ? budgets_least(&o->memory)
                                      : RF_DEFAULT_BUDGET_BYTES / 2;
    if (bytes <= budget)
        return RF_OK;
    for (uint64_t i = 0; i < IMAGES_SAMPLED; i++) {
        rf_image image;
        RF_TRY(rf_image_read(
            &image, images->items[i * images->count / IMAGES_SAMPLED], err));
        free(image.rgb);
        if (rf_extent_pixels(extent) <=
            MAX_ENLARGEMENT * image.height * image.width)
            return RF_OK;
    }
    return rf_fail(err, RF_EINVAL,
                   "enlarged to the model's %s, the images of %s would take "
                   "%s; a larger --memory allows that",
                   rf_extent_describe(extent).text, o->data,
                   rf_size_describe(bytes).text);
}

/* The server chooses the shape, and so how much memory the images take. */
static rf_status check_images(const workbench *w, rf_extent extent,
                              rf_error *err)
{
    rf_set_paths sets;
    RF_TRY(rf_image_folder_locate(&sets, w->source.path.text, err));
    rf_strings images = {0};
    rf_status st = rf_image_folder_list(
        &images, sets.train.text[0] ? sets.train.text : sets.test.text, err);
    if (st == RF_OK)
        st = check_enlargement(&images, extent, &w->options, err);
    rf_strings_clear(&images);
    return st;
}

static rf_status keep_own_part(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    rf_partition *partition;
    RF_TRY(workbench_partition_parts(&partition, w, err));
    rf_examples own = rf_partition_client(partition, o->part.index);
    rf_dataset *gathered;
    rf_status st = rf_dataset_gather(&gathered, &own, err);
    rf_partition_destroy(partition);
    RF_TRY(st);
    rf_dataset_destroy(w->train);
    w->train = gathered;
    return RF_OK;
}

static rf_status read_examples(device *d, rf_arrays *out,
                               const rf_schema *model, rf_error *err)
{
    workbench *w = d->w;
    RF_TRY(rf_data_open(&w->source, w->options.data, err));
    RF_TRY(workbench_check_reading(w, err));
    const rf_reader *reader = w->source.reader;
    bool joining = !model->channels, images = reader == &rf_image_folder_reader;
    d->has_companions =
        !w->source.unpacked && !rf_path_is_folder(w->options.data) &&
        (reader == &rf_idx_reader || reader == &rf_numpy_reader);

    rf_reading how = workbench_reading(w);
    rf_strings classes = {(char **)model->classes, model->class_count};
    how.classes = &classes;
    how.features = rf_arrays_features(model);
    if (!joining)
        how.extent = (rf_extent){model->channels, model->height, model->width};
    if (images && !joining)
        RF_TRY(check_images(w, how.extent, err));
    if (images && !how.extent.channels) /* only the classes matter as yet */
        how.extent = (rf_extent){1, 1, 1};
    /* The model's window is not known yet, and the least one always fits. */
    bool uncut = (reader == &rf_table_reader || reader == &rf_text_reader) &&
                 !how.extent.channels && !how.window;
    if (uncut) {
        how.window = 1;
        how.stride = 16; /* a sample shows the classes */
        how.note = NULL;
    }
    out->resizable = images || uncut;
    RF_TRY(rf_data_read(&w->train, &w->source, RF_TRAIN_SET, &how, err));
    if (uncut) {
        w->train->extent =
            (rf_extent){rf_extent_values(w->train->extent), 1, 0};
        return RF_OK;
    }
    RF_TRY(workbench_hold_out(w, err));
    return w->options.part.count ? keep_own_part(w, err) : RF_OK;
}

static rf_status refresh(device *d, rf_arrays *out, const rf_schema *model,
                         rf_error *err)
{
    workbench *w = d->w;
    uint64_t signature = model->channels ? signature_of(d, model) : 0;
    if (signature && signature == d->signature)
        return RF_OK;
    rf_dataset_destroy(w->train);
    w->train = NULL;
    rf_status st = read_examples(d, out, model, err);
    d->signature = st == RF_OK ? signature : 0;
    rf_data_close(&w->source);
    rf_dataset_destroy(w->test); /* the owners that are held out */
    w->test = NULL;
    return st;
}

/* A device that has joined, even in an earlier process, waits out any flaw in
 * its data. It has no use for a first look at them without the model. */
static rf_status provide(rf_arrays *out, const rf_schema *model, void *context,
                         rf_error *err)
{
    device *d = context;
    bool has_joined = rf_identity_has_joined(&d->client->identity);
    if (has_joined && !model->channels)
        return RF_EDECLINED;
    rf_status st = refresh(d, out, model, err);
    if (st != RF_OK)
        return has_joined ? RF_EDECLINED : st;
    const rf_dataset *data = d->w->train;
    rf_extent e = data->extent;
    out->schema =
        (rf_schema){e.channels, e.height, e.width, data->classes.count,
                    (const char *const *)data->classes.items};
    if (data->is_text && !model->channels) /* it may have other characters */
        out->schema.class_count = 0;
    out->count = data->count;
    out->bytes = data->bytes;
    out->floats = data->reals;
    out->labels = data->labels;
    rf_arrays_name_features(out, data->features);
    return RF_OK;
}

static void show(rf_log_level level, const char *line, void *context)
{
    const device *d = context;
    if (level == RF_LOG_WARNING)
        console_warn("%s: %s", d->name, line);
    else if (!d->w->options.quiet)
        console_note("%s: %s", d->name, line);
}

static rf_status choose_name(device *d, rf_error *err)
{
    const options *o = &d->w->options;
    if (o->client.name && strlen(o->client.name) > RF_MAX_NAME)
        return rf_name_check(o->client.name, err);
    if (o->client.name)
        snprintf(d->name, sizeof d->name, "%s", o->client.name);
    else if (o->part.count)
        snprintf(d->name, sizeof d->name, "client-%zu", o->part.index);
    else if (gethostname(d->name, sizeof d->name - 1) != 0)
        return rf_fail(err, RF_EINVAL, "this machine has no name; give --name");
    return RF_OK;
}

/* With a fleet, a part has the capacity that `simulate` would give it. */
static rf_status choose_keep(double *out, const options *o, rf_error *err)
{
    rf_member *members = NULL;
    if (o->part.count && o->fleet.count > 1)
        RF_TRY(rf_fleet_enlist(&members, &o->fleet, o->part.count, err));
    *out = rf_keep_ratio(members ? members[o->part.index].keep
                                 : rf_fleet_most(&o->fleet));
    free(members);
    return RF_OK;
}

/* One folder for each token and name, so that runs never share an identity. */
static rf_status default_state(device *d, rf_error *err)
{
    const char *base = getenv("XDG_STATE_HOME"), *home = getenv("HOME"),
               *invite = d->w->options.client.invite_file;
    bool has_base = base && base[0] == '/';
    if ((!has_base && !home) || (!d->token && !invite))
        return rf_fail(err, RF_EINVAL, "%s",
                       d->token || invite
                           ? "there is no home folder; give --state"
                           : "give --invite, or --server and --token-file");
    char *text = NULL;
    size_t size;
    if (!d->token)
        RF_TRY(rf_source_slurp(&text, &size, invite, (size_t)1 << 16, err));
    rf_digest token = rf_digest_of(text ? text : d->token),
              name = rf_digest_of(d->name);
    free(text);
    return rf_path_format(
        &d->state, err, "%s%s/refract/%.16s-%.16s", has_base ? base : home,
        has_base ? "" : "/.local/state", token.text, name.text);
}

static rf_status configure(rf_client_options *c, device *d, rf_error *err)
{
    const options *o = &d->w->options;
    if (!c->server && !c->invite_file)
        return rf_fail(err, RF_EINVAL,
                       "give --invite, or --server and --token-file");
    RF_TRY(choose_name(d, err));
    RF_TRY(choose_keep(&c->keep, o, err));
    if (o->token_file)
        RF_TRY(rf_token_read(&d->token, o->token_file, err));
    if (!c->state_folder) {
        RF_TRY(default_state(d, err));
        c->state_folder = d->state.text;
    }
    c->size = sizeof *c;
    c->budget_bytes = budgets_least(&o->memory);
    c->budget_is_process = o->memory.count > 0;
    c->name = d->name;
    c->token = d->token;
    c->insecure = o->access.insecure;
    c->data = provide;
    c->log = show;
    c->context = d;
    return RF_OK;
}

static rf_status report(const device *d, rf_error *err)
{
    const options *o = &d->w->options;
    const char *model = o->client.model_file;
    if (o->json)
        return console_json(
            json_pack("{ss so}", "name", d->name, "model",
                      model ? rf_json_of_text(model) : json_null()),
            err);
    if (model)
        console_row("model", "%s", model);
    return RF_OK;
}

static rf_status run_client(workbench *w, rf_error *err)
{
    device d = {w};
    rf_client_options settings = w->options.client;
    signal(SIGPIPE, SIG_IGN);
    catch_interruptions(NULL);
    rf_status st = configure(&settings, &d, err);
    if (st == RF_OK)
        st = rf_client_create(&d.client, &settings, err);
    if (st == RF_OK) {
        catch_interruptions(d.client);
        st = rf_client_run(d.client, err);
        catch_interruptions(NULL);
    }
    if (st != RF_OK && d.client)
        rf_error_prefix(err, "%s", d.name);
    rf_client_destroy(d.client);
    free(d.token);
    return process_accept_stop(st == RF_OK ? report(&d, err) : st, err);
}

const command client_command = {
    "client",
    CLIENT,
    run_client,
    "[RUN.yaml]",
    "join a served run as a device",
    "It trains on its data whenever it is asked to, reading them afresh if "
    "they have changed, until the run is over. It waits out failures of the "
    "network and "
    "the server, and started again it goes on where it was.",
    {"--invite kitchen.invite --data readings.csv --name kitchen --keep 0.2",
     "--server http://localhost:8470 --token-file runs/c/join.token --data "
     "readings.csv"},
};
