#include "formats/series.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "formats/table_guess.h"
#include "formats/text_files.h"

rf_status rf_series_add(rf_recording **out, rf_series *series, size_t rows,
                        rf_error *err)
{
    rf_recording *all = rf_grow(series->recordings, series->count, sizeof *all);
    if (!all)
        return rf_fail_nomem(err);
    series->recordings = all;
    rf_recording *r = *out = &all[series->count++];
    r->count = rows;
    r->values = rf_malloc(rf_mul(rows, series->channels), sizeof *r->values);
    r->labels = rf_calloc(rows, sizeof *r->labels);
    r->owners = rf_calloc(rows, sizeof *r->owners);
    return r->values && r->labels && r->owners ? RF_OK : rf_fail_nomem(err);
}

void rf_series_clear(rf_series *series)
{
    for (size_t i = 0; i < series->count; i++) {
        free(series->recordings[i].values);
        free(series->recordings[i].labels);
        free(series->recordings[i].owners);
    }
    free(series->recordings);
    rf_roster_release(&series->labels);
    rf_roster_release(&series->owners);
    *series = (rf_series){0};
}

/* The shape of the images that the rows are, or zeros. Flags and small counts
 * are no pixels unless the model takes images. */
static rf_extent image_extent(const rf_series *series, rf_extent model)
{
    size_t side = rf_image_side(series->channels);
    bool wanted = model.channels == 1 && model.height > 1 &&
                  rf_extent_values(model) == series->channels;
    if (!wanted && (!side || (model.height == 1 &&
                              rf_extent_values(model) == series->channels)))
        return (rf_extent){0};
    for (size_t i = 0; i < series->count; i++) {
        const rf_recording *r = &series->recordings[i];
        for (size_t j = 0; j < r->count * series->channels; j++) {
            float value = r->values[j];
            if (value < 0 || value > 255 || value != floorf(value))
                return (rf_extent){0};
            wanted |= value > 15;
        }
    }
    if (!wanted)
        return (rf_extent){0};
    return side && model.height * model.width != series->channels
               ? (rf_extent){1, side, side}
               : model;
}

typedef struct {
    size_t window, stride;
    size_t examples, short_runs, longest;
    rf_dataset *data; /* NULL while counting */
} cutter;

static void copy_window(cutter *c, const rf_series *series,
                        const rf_recording *r, size_t row)
{
    rf_dataset *data = c->data;
    size_t values = c->window * series->channels, at = c->examples;
    const float *from = r->values + row * series->channels;
    if (data->reals)
        memcpy(data->reals + at * values, from, values * sizeof *from);
    for (size_t i = 0; data->bytes && i < values; i++)
        data->bytes[at * values + i] = (uint8_t)from[i];
    data->labels[at] = series->unlabelled ? 0 : r->labels[row];
    if (data->owners)
        data->owners[at] = r->owners[row];
}

static void cut(cutter *c, const rf_series *series)
{
    c->examples = c->short_runs = 0;
    for (size_t i = 0; i < series->count; i++) {
        const rf_recording *r = &series->recordings[i];
        for (size_t start = 0, end = 0; start < r->count; start = end) {
            while (end < r->count && r->owners[end] == r->owners[start] &&
                   (series->unlabelled || r->labels[end] == r->labels[start]))
                end++;
            size_t rows = end - start;
            size_t count =
                rows < c->window ? 0 : (rows - c->window) / c->stride + 1;
            c->longest = rf_max(c->longest, rows);
            c->short_runs += count == 0;
            for (size_t w = 0; w < count; w++, c->examples++)
                if (c->data)
                    copy_window(c, series, r, start + w * c->stride);
        }
    }
}

static rf_status respell(rf_series *series, bool labels, rf_error *err)
{
    rf_roster *names = labels ? &series->labels : &series->owners;
    rf_roster merged = {0};
    uint32_t *places = rf_malloc(names->names.count, sizeof *places);
    if (!places)
        return rf_fail_nomem(err);
    for (uint32_t i = 0; i < names->names.count; i++)
        places[i] = i;
    rf_status st =
        rf_names_settle(&merged.names, places, names->names.count, names,
                        labels ? RF_AS_CLASSES : RF_AS_CLIENTS, err);
    for (size_t i = 0; st == RF_OK && i < series->count; i++) {
        const rf_recording *r = &series->recordings[i];
        uint32_t *own = labels ? r->labels : r->owners;
        for (size_t row = 0; row < r->count; row++)
            own[row] = places[own[row]];
    }
    free(places);
    rf_roster_release(names);
    *names = merged;
    return st;
}

rf_status rf_series_respell(rf_series *series, rf_error *err)
{
    if (!series->unlabelled)
        RF_TRY(respell(series, true, err));
    return series->unowned ? RF_OK : respell(series, false, err);
}

static rf_status fill(cutter *c, const rf_series *series, rf_error *err)
{
    rf_dataset *data = c->data;
    if (!series->unowned &&
        !(data->owners = rf_malloc(data->count, sizeof *data->owners)))
        return rf_fail_nomem(err);
    cut(c, series);
    if (!series->unlabelled)
        RF_TRY(rf_names_settle(&data->classes, data->labels, data->count,
                               &series->labels, RF_AS_CLASSES, err));
    if (!series->unowned)
        RF_TRY(rf_names_settle(&data->clients, data->owners, data->count,
                               &series->owners, RF_AS_CLIENTS, err));
    return RF_OK;
}

rf_status rf_series_cut(rf_dataset **out, const rf_series *series,
                        size_t window, const rf_reading *how, rf_error *err)
{
    cutter c = {.window = rf_max(window, 1)};
    c.stride = window && how->stride ? how->stride : c.window;
    cut(&c, series);
    if (c.examples == 0)
        return rf_fail(
            err, RF_EINVAL,
            "no recording fills a window of %zu rows; the longest with one "
            "label and one client has %zu%s",
            window, c.longest,
            how->extent.channels ? "" : ", so give a smaller --window");
    if (c.short_runs)
        rf_reading_note(
            how, "left out %zu recording%s shorter than the window of %zu rows",
            c.short_runs, c.short_runs == 1 ? "" : "s", window);

    rf_extent image =
        window ? (rf_extent){0} : image_extent(series, how->extent);
    rf_extent extent =
        image.channels ? image : (rf_extent){series->channels, 1, c.window};
    if (image.channels)
        rf_reading_note(
            how,
            "took the %zu columns of whole numbers from 0 to 255 as "
            "the pixels of %s images",
            series->channels, rf_extent_describe(image).text);
    RF_TRY(rf_dataset_create(&c.data, c.examples, extent, image.channels != 0,
                             err));
    rf_status st = fill(&c, series, err);
    if (st == RF_OK)
        *out = c.data;
    else
        rf_dataset_destroy(c.data);
    return st;
}
