/* A round's plan: who takes part, and which terms each of them holds.
 *
 * A shard is only a list of places in a layer's table of sampled terms, so the
 * server keeps no copy for each client. Aggregation takes indices and
 * multipliers from here, never from a client. */
#ifndef RF_CORE_PLAN_H
#define RF_CORE_PLAN_H

#include "core/keep.h"
#include "core/model.h"

typedef struct {
    const char *name;
    rf_keep keep;
} rf_member;

/* Some terms of one layer, with sqrt(s) in both factors. */
typedef struct {
    size_t count;
    int32_t *index; /* (count) places in the spectrum */
    float *u;       /* (count, rows) */
    float *v;       /* (count, cols), or NULL if it is in the plan's file */
    uint64_t v_at;  /* where it is there */
} rf_terms;

/* What one client holds of one layer; with count == 0, the whole tensor. */
typedef struct {
    size_t count;
    uint32_t *slot; /* (count) places in the layer's rf_terms */
    float *omega;   /* (count) */
} rf_draw;

typedef struct {
    rf_terms terms; /* every term that some client holds */
    rf_draw *draws; /* (clients) */
} rf_layer_plan;

typedef struct {
    size_t client_count, layer_count;
    rf_keep *keeps;        /* (clients) */
    rf_layer_plan *layers; /* one for each tensor of the model */
    bool residual;         /* each layer that is held as terms comes with one */
    char *path;            /* of its file, which is open as `fd`; or NULL */
    int fd;

    /* The spectra that it was drawn from, as rf_spectra has them; NULL if
     * nothing was decomposed, or if the plan was read back from a file. */
    double *values;
    rf_keep known;
} rf_plan;

/* A plan in which every member holds every tensor whole. Without `members`,
 * the keep ratios are the caller's to set. */
rf_status rf_plan_create(rf_plan **out, const rf_model *model,
                         const rf_member *members, size_t count, rf_error *err);
void rf_plan_destroy(rf_plan *plan);

/* These size a part of a plan once, and leave its contents to the caller. */
rf_status rf_draw_reserve(rf_draw *draw, size_t count, rf_error *err);
rf_status rf_terms_reserve(rf_terms *terms, const rf_tensor *t, size_t count,
                           rf_error *err);
void rf_terms_clear(rf_terms *terms);

/* Opens the file that holds each v that has left memory. */
rf_status rf_plan_attach(rf_plan *plan, const char *path, rf_error *err);

/* Or else moves one v, of `count` floats, to a nameless file in `folder`. */
rf_status rf_plan_put_away(rf_plan *plan, rf_terms *terms, size_t count,
                           const char *folder, rf_error *err);

/* Copies `count` floats of a layer's v from `first` on, wherever it is. */
rf_status rf_plan_read_v(void *out, const rf_plan *plan, size_t layer,
                         size_t first, size_t count, rf_error *err);

/* Builds what `client` is sent of the model that the plan was made from. A
 * residual is as yet the whole layer, from which rf_residuals_subtract takes
 * the terms: so it is the same for every client, and costs the server no
 * product. */
rf_status rf_shard_create(rf_model **out, const rf_plan *plan,
                          const rf_model *model, size_t client, rf_error *err);

/* The same in two steps: the shard with its values unset, and then those of
 * each of its tensors. The last gives a tensor's `data` alone. */
rf_status rf_shard_outline(rf_model **out, const rf_plan *plan,
                           const rf_model *model, size_t client, rf_error *err);
rf_status rf_shard_fill(const rf_tensor *piece, const rf_plan *plan,
                        const rf_model *model, size_t client, size_t layer,
                        rf_error *err);
rf_status rf_shard_cut(void *out, const rf_plan *plan, const rf_model *model,
                       size_t client, size_t layer, rf_error *err);

/* The size of the values that travel to `client`, as float32. */
size_t rf_plan_bytes_down(const rf_plan *plan, const rf_model *model,
                          size_t client);

#endif
