/* Prose as examples: a run of characters, labelled with the one that follows.
 */
#include <string.h>

#include "core/memory.h"
#include "formats/source.h"
#include "formats/text_corpus.h"
#include "formats/utf8.h"

#define DEFAULT_WINDOW 80
#define UNKNOWN UINT32_MAX

typedef struct {
    size_t window, stride;
    bool open_ended;  /* a text of just one window will do, without a label */
    uint32_t *places; /* by code point, in `classes`, or UNKNOWN */
    rf_strings classes;
    uint32_t *run; /* room for the longest passage's places */
    size_t examples, strange, short_passages;
    rf_dataset *data; /* NULL while counting */
} cutter;

static rf_status probe(unsigned *sets, const char *path, rf_error *err)
{
    rf_text_files files;
    RF_TRY(rf_text_files_find(&files, path, RF_PROSE, NULL, err));
    *sets = files.sets;
    rf_text_files_clear(&files);
    return RF_OK;
}

/* The classes are the characters present, less any that the model lacks. */
static rf_status choose_classes(cutter *c, const rf_corpus *corpus,
                                const rf_strings *known, rf_error *err)
{
    for (uint32_t code = 0; code <= corpus->highest; code++)
        c->places[code] = known ? UNKNOWN : 0;
    for (size_t i = 0; known && i < known->count; i++) {
        const char *name = known->items[i];
        uint32_t code =
            *name && rf_text_is_utf8(name) ? rf_take_character(&name) : 0;
        if (!*name && code <= corpus->highest)
            c->places[code] = 0;
    }
    for (uint32_t code = 0; code <= corpus->highest; code++) {
        if (!corpus->present[code] || c->places[code] == UNKNOWN)
            continue;
        if (c->classes.count == RF_MAX_CLASSES)
            return rf_fail(
                err, RF_EINVAL,
                "there are more different characters than the limit of %d",
                RF_MAX_CLASSES);
        c->places[code] = (uint32_t)c->classes.count;
        char name[5];
        rf_utf8_encode(name, code);
        RF_TRY(rf_strings_add(&c->classes, name, err));
    }
    return RF_OK;
}

static void copy_window(cutter *c, const uint32_t *run, uint32_t label,
                        uint32_t owner)
{
    for (size_t i = 0; i < c->window; i++)
        c->data->reals[c->examples * c->window + i] = (float)run[i];
    c->data->labels[c->examples] = label;
    if (c->data->owners)
        c->data->owners[c->examples] = owner;
}

static void cut_passage(cutter *c, const rf_passage *passage)
{
    size_t length = 0;
    for (const char *at = passage->text.bytes; at && *at;)
        c->run[length++] = c->places[rf_take_character(&at)];
    bool labelled = !c->open_ended || length != c->window;
    if (labelled && length <= c->window) {
        c->short_passages++;
        return;
    }
    size_t span = c->window + labelled, count = (length - span) / c->stride + 1;
    size_t checked = 0, clean = 0; /* run[clean, checked) is all known */
    for (size_t i = 0; i < count; i++) {
        size_t start = i * c->stride;
        for (; checked < start + span; checked++)
            if (c->run[checked] == UNKNOWN)
                clean = checked + 1;
        if (clean > start) {
            c->strange++;
            continue;
        }
        if (c->data)
            copy_window(c, c->run + start,
                        labelled ? c->run[start + c->window] : 0,
                        passage->owner);
        c->examples++;
    }
}

static void cut(cutter *c, const rf_corpus *corpus)
{
    c->examples = c->strange = c->short_passages = 0;
    for (size_t i = 0; i < corpus->count; i++)
        cut_passage(c, &corpus->passages[i]);
}

static rf_status count_examples(cutter *c, const rf_corpus *corpus,
                                const rf_reading *how, rf_error *err)
{
    cut(c, corpus);
    if (c->examples == 0 && c->strange)
        return rf_fail(
            err, RF_EINVAL,
            "every window has a character that the model does not know");
    if (c->examples == 0)
        return rf_fail(err, RF_EINVAL,
                       "no %s has more than the %zu characters of a window; "
                       "give more text%s",
                       corpus->unit, c->window,
                       how->extent.channels ? "" : " or a smaller --window");
    if (c->short_passages)
        rf_reading_note(
            how,
            "left out %zu %s%s with too little text for a window of "
            "%zu characters",
            c->short_passages, corpus->unit, c->short_passages == 1 ? "" : "s",
            c->window);
    if (c->strange)
        rf_reading_note(how,
                        "left out %zu window%s with characters that the model "
                        "does not know",
                        c->strange, c->strange == 1 ? "" : "s");
    return RF_OK;
}

static rf_status make_set(cutter *c, const rf_corpus *corpus,
                          const rf_reading *how, rf_error *err)
{
    size_t longest = 0;
    for (size_t i = 0; i < corpus->count; i++)
        longest = rf_max(longest, corpus->passages[i].text.length);
    c->places = rf_malloc(corpus->highest + 1, sizeof *c->places);
    c->run = rf_malloc(longest, sizeof *c->run);
    if (!c->places || !c->run)
        return rf_fail_nomem(err);
    RF_TRY(choose_classes(
        c, corpus, how->classes && how->classes->count ? how->classes : NULL,
        err));
    RF_TRY(count_examples(c, corpus, how, err));

    RF_TRY(rf_dataset_create(&c->data, c->examples,
                             (rf_extent){1, 1, c->window}, false, err));
    rf_dataset *data = c->data;
    data->is_text = true;
    RF_TRY(rf_strings_add_all(&data->classes, &c->classes, err));
    if (corpus->owners.names.count &&
        !(data->owners = rf_malloc(data->count, sizeof *data->owners)))
        return rf_fail_nomem(err);
    cut(c, corpus);
    return data->owners
               ? rf_names_settle(&data->clients, data->owners, data->count,
                                 &corpus->owners, RF_AS_CLIENTS, err)
               : RF_OK;
}

static rf_status cut_corpus(rf_dataset **out, const rf_corpus *corpus,
                            const char *path, const rf_reading *how,
                            rf_error *err)
{
    cutter c = {.window = how->window, .open_ended = how->unlabelled};
    if (!c.window)
        c.window = how->extent.height == 1 && how->extent.channels == 1
                       ? how->extent.width
                       : DEFAULT_WINDOW;
    c.stride = how->stride ? how->stride : c.window;
    rf_status st = make_set(&c, corpus, how, err);
    if (st == RF_OK)
        *out = c.data;
    else
        rf_dataset_destroy(c.data);
    free(c.places);
    free(c.run);
    rf_strings_clear(&c.classes);
    return st == RF_EINVAL ? rf_fail_in(err, st, "%s", path) : st;
}

static rf_status read_text(rf_dataset **out, const char *path, rf_set set,
                           const rf_reading *how, rf_error *err)
{
    rf_text_files files;
    rf_corpus corpus = {0};
    RF_TRY(rf_text_files_find(&files, path, RF_PROSE, how, err));
    rf_status st;
    if (!(files.sets & set))
        st = rf_source_misfit(
            path, set == RF_TEST_SET ? "a text to test on" : "text", err);
    else
        st = rf_corpus_read(&corpus, &files, set, how, err);
    if (st == RF_OK)
        st = cut_corpus(out, &corpus, path, how, err);
    rf_corpus_clear(&corpus);
    rf_text_files_clear(&files);
    return st;
}

const rf_reader rf_text_reader = {
    "text", probe, read_text, RF_USES_OWNER | RF_USES_WINDOW | RF_USES_STRIDE};
