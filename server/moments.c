#include "server/moments.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/checkpoint.h"

#define PREFIX "optimizer-"

static rf_status path_of(rf_path *out, const char *folder, uint64_t round,
                         rf_error *err)
{
    return rf_path_format(out, err, "%s/" PREFIX "%" PRIu64 ".safetensors",
                          folder, round);
}

typedef struct {
    rf_depot depot;
    rf_server_optimizer optimizer;
} start;

static rf_status read_start(void *out, const rf_tensor *t, rf_span span,
                            rf_error *err)
{
    float value =
        rf_moment_start(&((const start *)t->depot)->optimizer, t->place);
    for (size_t i = 0; i < span.count; i++)
        ((float *)out)[i] = value;
    return RF_OK;
}

static void close_start(rf_depot *depot)
{
    free(depot);
}

static rf_status declare(rf_model *moments, const rf_model *model,
                         const rf_server_optimizer *optimizer, rf_error *err)
{
    start *s = rf_malloc(1, sizeof *s);
    if (!s)
        return rf_fail_nomem(err);
    *s = (start){{read_start, close_start}, *optimizer};
    moments->depot = &s->depot;
    rf_status st = RF_OK;
    for (const rf_tensor *t = model->tensors; t < model->tensors + model->count;
         t++)
        for (size_t which = 0;
             st == RF_OK && which < rf_moment_count(optimizer); which++) {
            rf_tensor like = {.name =
                                  rf_format("%s.moment%zu", t->name, which + 1),
                              .dtype = RF_F32,
                              .shape = rf_moment_shape(optimizer, t, which),
                              .depot = &s->depot,
                              .place = which};
            st = like.name
                     ? rf_model_declare(&(rf_tensor *){0}, moments, &like, err)
                     : rf_fail_nomem(err);
            free(like.name);
        }
    return st;
}

static rf_status load(rf_model **out, const rf_model *wanted, const char *path,
                      rf_error *err)
{
    rf_model *stored;
    RF_TRY(rf_checkpoint_open(&stored, path, err));
    bool fits = stored->count == wanted->count;
    for (size_t i = 0; fits && i < stored->count; i++) {
        const rf_tensor *t = &stored->tensors[i];
        fits = strcmp(t->name, wanted->tensors[i].name) == 0 &&
               t->dtype == RF_F32 && !t->terms &&
               rf_shape_equal(&t->shape, &wanted->tensors[i].shape);
    }
    return rf_model_deliver(
        out, stored,
        fits ? RF_OK
             : rf_fail(err, RF_EINVAL,
                       "%s is not of this run's model and optimiser", path));
}

rf_status rf_moments_open(rf_model **out, const rf_model *model,
                          const rf_server_optimizer *optimizer,
                          const char *folder, uint64_t rounds_done,
                          rf_error *err)
{
    rf_model *fresh;
    RF_TRY(rf_model_create(&fresh, err));
    rf_status st = declare(fresh, model, optimizer, err);
    if (st != RF_OK || rounds_done == 0)
        return rf_model_deliver(out, fresh, st);
    rf_path path;
    st = path_of(&path, folder, rounds_done, err);
    if (st == RF_OK && !rf_path_exists(path.text))
        st = rf_fail(err, RF_EINVAL,
                     "%s is missing; restore it, or start a new run from this "
                     "one with --init",
                     path.text);
    if (st == RF_OK)
        st = load(out, fresh, path.text, err);
    if (st == RF_OK)
        rf_moments_prune(*out, folder, rounds_done);
    rf_model_destroy(fresh);
    return st;
}

bool rf_moments_are_later(const char *folder, uint64_t round)
{
    rf_path own;
    rf_error ignored;
    if (round == 0 || path_of(&own, folder, round, &ignored) != RF_OK ||
        rf_path_exists(own.text))
        return false;
    rf_strings names = {0};
    (void)rf_folder_list(&names, folder, &ignored); /* opening them will say */
    bool later = false;
    for (size_t i = 0; i < names.count; i++)
        later |= strncmp(names.items[i], PREFIX, strlen(PREFIX)) == 0 &&
                 strtoull(names.items[i] + strlen(PREFIX), NULL, 10) > round;
    rf_strings_clear(&names);
    return later;
}

rf_status rf_moments_save(const rf_model *moments, const char *folder,
                          uint64_t round, rf_error *err)
{
    if (!moments)
        return RF_OK;
    rf_path path;
    RF_TRY(path_of(&path, folder, round, err));
    rf_draft_sweep(path.text);
    return rf_checkpoint_write(path.text, moments, RF_STORE_FLOAT32, err);
}

void rf_moments_prune(const rf_model *moments, const char *folder,
                      uint64_t round)
{
    rf_path path;
    rf_error ignored;
    if (moments && path_of(&path, folder, round - 1, &ignored) == RF_OK)
        unlink(path.text);
}
