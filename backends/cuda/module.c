/* The one table that librefract-cuda.so exports. */
#include "backends/cuda/operations.h"

static void close_backend(rf_backend *self)
{
    rf_cuda_device_destroy(self->state);
    self->state = NULL;
}

static float *host_of(const rf_buffer *buffer)
{
    return buffer->host;
}

static rf_status open_backend(rf_backend *out, rf_pool *pool, size_t device,
                              bool tf32, rf_error *err)
{
    rf_cuda_device *d;
    RF_TRY(rf_cuda_device_create(&d, device, tf32, err));
    *out = (rf_backend){
        .name = "cuda",
        .pool = pool,
        .state = d,
        .close = close_backend,
        .buffer_create = rf_cuda_buffer_create,
        .buffer_destroy = rf_cuda_buffer_destroy,
        .host_of = host_of,
        .push = rf_cuda_push,
        .pull = rf_cuda_pull,
        .multiply = rf_cuda_multiply,
        .gram_svd = rf_cuda_gram_svd,
        .orthogonalize = rf_cuda_orthogonalize,
        .polar_svd = rf_cuda_polar_svd,
    };
    return RF_OK;
}

__attribute__((visibility("default"))) const rf_cuda_module RF_MODULE_SYMBOL = {
    .stamp = RF_MODULE_STAMP,
    .count = rf_cuda_count,
    .describe = rf_cuda_describe,
    .open = open_backend,
    .connect = rf_cuda_connect,
};
