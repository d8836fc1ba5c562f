#include "transport/outline.h"

#include <string.h>

#include "core/memory.h"
#include "transport/manifest.h"

#define MAX_MICRO_BATCH 4096
#define MAX_VALUES ((size_t)1 << (sizeof(size_t) > 4 ? 40 : 27))

rf_status rf_outline_pack(rf_packed *out, const rf_outline *outline,
                          rf_error *err)
{
    rf_manifest manifest;
    rf_status st =
        rf_manifest_draw(&manifest, &(rf_cargo){outline->model}, NULL, err);
    Rf__Pb__Outline m = RF__PB__OUTLINE__INIT;
    m.model = &manifest.message;
    m.n_keeps = outline->class_count;
    m.keeps = (rf_keep *)outline->classes;
    m.micro_batch = outline->micro_batch;
    m.residual = outline->residual;
    m.spectral = outline->spectral;
    if (st == RF_OK)
        st = rf_message_pack(out, &m.base, err);
    rf_manifest_clear(&manifest);
    return st;
}

/* No body bounds these shapes, so sums of their sizes are kept from overflowing
 * here. */
static rf_status declare(rf_model *model, const Rf__Pb__Manifest *m,
                         rf_error *err)
{
    RF_TRY(rf_manifest_check(m, err));
    size_t values = 0;
    for (size_t i = 0; i < m->n_tensors; i++) {
        rf_tensor like;
        RF_TRY(rf_manifest_tensor(&like, m->tensors[i], err));
        values += rf_tensor_values(&like, 0);
        if (values > MAX_VALUES)
            return rf_fail(err, RF_EINVAL, "the model has more than %zu values",
                           MAX_VALUES);
        RF_TRY(rf_model_declare(&(rf_tensor *){0}, model, &like, err));
    }
    return rf_manifest_metadata(model, m, err);
}

static rf_status read_outline(rf_outline *out, const Rf__Pb__Outline *m,
                              rf_error *err)
{
    bool sound = m->model && m->n_keeps >= 1 &&
                 m->n_keeps <= RF_MAX_OUTLINE_CLASSES &&
                 m->micro_batch <= MAX_MICRO_BATCH;
    for (size_t i = 0; i < m->n_keeps; i++)
        sound &= m->keeps[i] >= 1 && m->keeps[i] <= RF_KEEP_ALL;
    if (!sound)
        return rf_fail(err, RF_EINVAL,
                       "it lacks a model, or has impossible classes or an "
                       "impossible micro-batch");
    rf_outline outline = {.class_count = m->n_keeps,
                          .micro_batch = (size_t)m->micro_batch,
                          .residual = m->residual,
                          .spectral = m->spectral};
    memcpy(outline.classes, m->keeps, m->n_keeps * sizeof *m->keeps);
    rf_model *model;
    RF_TRY(rf_model_create(&model, err));
    RF_TRY(
        rf_model_deliver(&outline.model, model, declare(model, m->model, err)));
    *out = outline;
    return RF_OK;
}

rf_status rf_outline_unpack(rf_outline *out, const uint8_t *bytes, size_t size,
                            rf_error *err)
{
    Rf__Pb__Outline *m = NULL;
    rf_status st =
        rf_message_unpack(&m, &rf__pb__outline__descriptor, bytes, size, err);
    if (st == RF_OK)
        st = read_outline(out, m, err);
    rf_message_free(m);
    return st;
}
