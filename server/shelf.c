#include "server/shelf.h"

#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"

struct rf_shelf {
    const rf_plan *plan;
    const rf_model *model;
    rf_model **shards; /* by seat, without a file */
    uint64_t *starts;  /* by seat, and their end, in one */
    int fd;
    const char *folder;
};

static size_t bytes_of(const rf_shelf *shelf, size_t seat, size_t layer)
{
    return rf_tensor_bytes(&shelf->model->tensors[layer],
                           shelf->plan->layers[layer].draws[seat].count);
}

static uint64_t place_of(const rf_shelf *shelf, size_t seat, size_t layer)
{
    uint64_t at = shelf->starts[seat];
    while (layer-- > 0)
        at += bytes_of(shelf, seat, layer);
    return at;
}

static rf_status furnish(rf_shelf *shelf, size_t memory_bytes, rf_error *err)
{
    size_t seats = shelf->plan->client_count;
    shelf->shards = rf_calloc(seats, sizeof(rf_model *));
    shelf->starts = rf_calloc(seats + 1, sizeof *shelf->starts);
    if (!shelf->shards || !shelf->starts)
        return rf_fail_nomem(err);
    for (size_t seat = 0; seat < seats; seat++)
        shelf->starts[seat + 1] = place_of(shelf, seat, shelf->model->count);
    if (!shelf->folder || shelf->starts[seats] <= memory_bytes)
        return RF_OK;
    return rf_file_nameless(&shelf->fd, shelf->folder, err);
}

rf_status rf_shelf_create(rf_shelf **out, const rf_plan *plan,
                          const rf_model *model, size_t memory_bytes,
                          const char *folder, rf_error *err)
{
    rf_shelf *shelf = rf_malloc(1, sizeof *shelf);
    if (!shelf)
        return rf_fail_nomem(err);
    *shelf =
        (rf_shelf){.plan = plan, .model = model, .fd = -1, .folder = folder};
    rf_status st = furnish(shelf, memory_bytes, err);
    if (st != RF_OK) {
        rf_shelf_destroy(shelf);
        return st;
    }
    *out = shelf;
    return RF_OK;
}

void rf_shelf_destroy(rf_shelf *shelf)
{
    if (!shelf)
        return;
    for (size_t seat = 0; shelf->shards && seat < shelf->plan->client_count;
         seat++)
        rf_model_destroy(shelf->shards[seat]);
    if (shelf->fd >= 0)
        close(shelf->fd);
    free(shelf->shards);
    free(shelf->starts);
    free(shelf);
}

rf_status rf_shelf_put(rf_shelf *shelf, size_t seat, rf_model *shard,
                       rf_error *err)
{
    if (shelf->fd < 0) {
        shelf->shards[seat] = shard;
        return RF_OK;
    }
    rf_status st = RF_OK;
    for (size_t layer = 0; st == RF_OK && layer < shard->count; layer++)
        st = rf_write_at(shelf->fd, shard->tensors[layer].data,
                         bytes_of(shelf, seat, layer),
                         place_of(shelf, seat, layer), shelf->folder, err);
    rf_model_destroy(shard);
    return st;
}

static rf_status read_spilled(const void **values, void *scratch, void *context,
                              size_t seat, size_t layer, rf_error *err)
{
    const rf_shelf *shelf = context;
    *values = scratch;
    return rf_read_at(scratch, shelf->fd, bytes_of(shelf, seat, layer),
                      place_of(shelf, seat, layer), shelf->folder, err);
}

rf_updates rf_shelf_updates(rf_shelf *shelf)
{
    return shelf->fd < 0 ? rf_updates_in_memory(shelf->shards)
                         : (rf_updates){read_spilled, shelf};
}
