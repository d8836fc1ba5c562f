#include "backends/backend.h"

#include "core/memory.h"

rf_status rf_array_init(rf_array *array, const rf_backend *backend, float *host,
                        size_t count, rf_error *err)
{
    float *own = host ? NULL : rf_malloc(count, sizeof *own);
    if (!host && !own)
        return rf_fail_nomem(err);
    rf_array made = {.host = host ? host : own, .owns_host = !host};
    rf_status st =
        backend->buffer_create(&made.buffer, backend, made.host, count, err);
    if (st != RF_OK) {
        free(own);
        return st;
    }
    *array = made;
    return RF_OK;
}

void rf_array_clear(rf_array *array, const rf_backend *backend)
{
    if (array->buffer)
        backend->buffer_destroy(backend, array->buffer);
    if (array->owns_host)
        free(array->host);
    *array = (rf_array){0};
}
