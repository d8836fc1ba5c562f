/* Shows a model's likeliest classes for examples without labels. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/names.h"
#include "client/predictor.h"
#include "core/memory.h"
#include "formats/image.h"
#include "formats/image_folder.h"
#include "formats/source.h"

#define MAX_PROMPT_BYTES ((size_t)1 << 30)
#define WHOLE_FILE SIZE_MAX

typedef struct {
    float probability;
    uint32_t label;
} guess;

typedef struct {
    workbench *w;
    rf_predictor *predictor;
    float *probabilities; /* (classes), of the latest example */
    guess *guesses;       /* likewise, likeliest first */
    json_t *results;      /* with --json */
} oracle;

/* ---- Answers ------------------------------------------------------------- */

static int likeliest_first(const void *a, const void *b)
{
    const guess *x = a, *y = b;
    if (x->probability != y->probability)
        return x->probability < y->probability ? 1 : -1;
    return (x->label > y->label) - (x->label < y->label);
}

static rf_status record(oracle *o, const char *path, size_t index, size_t top,
                        rf_error *err)
{
    json_t *classes = json_array(), *probabilities = json_array();
    for (const guess *g = o->guesses; g < o->guesses + top; g++) {
        classes = rf_json_append(
            classes, rf_json_of_text(o->w->network.classes.items[g->label]));
        probabilities =
            rf_json_append(probabilities, rf_json_of_real(g->probability));
    }
    o->results = rf_json_append(
        o->results,
        json_pack("{so sI so so}", "input", rf_json_of_text(path), "index",
                  (json_int_t)(index == WHOLE_FILE ? 0 : index), "classes",
                  classes, "probabilities", probabilities));
    return o->results ? RF_OK : rf_fail_nomem(err);
}

static rf_status answer(oracle *o, const char *path, size_t index,
                        rf_error *err)
{
    const rf_strings *classes = &o->w->network.classes;
    for (size_t k = 0; k < classes->count; k++)
        o->guesses[k] = (guess){o->probabilities[k], (uint32_t)k};
    qsort(o->guesses, classes->count, sizeof *o->guesses, likeliest_first);
    size_t top = rf_min(o->w->options.top, classes->count);
    if (o->w->options.json)
        return record(o, path, index, top, err);

    rf_text text = {0};
    rf_text_append(&text, "%s", path);
    if (index != WHOLE_FILE)
        rf_text_append(&text, "[%zu]", index);
    for (const guess *g = o->guesses; g < o->guesses + top; g++)
        rf_text_append(&text, "  %s %.1f%%",
                       name_show(classes->items[g->label]).text,
                       100 * (double)g->probability);
    char *line = rf_text_finish(&text);
    if (!line)
        return rf_fail_nomem(err);
    rf_text_defuse(line);
    puts(line);
    free(line);
    return RF_OK;
}

/* ---- Images and other data ----------------------------------------------- */

static bool takes_images(rf_extent e)
{
    return e.height > 1 && (e.channels == 1 || e.channels == 3);
}

static rf_status predict_image(oracle *o, const char *path, rf_error *err)
{
    rf_extent extent = rf_network_input(&o->w->network);
    if (!takes_images(extent))
        return rf_fail(err, RF_EINVAL, "%s is an image, but the model takes %s",
                       path, rf_extent_describe(extent).text);
    rf_image image;
    RF_TRY(rf_image_read(&image, path, err));
    uint8_t *fitted = rf_malloc(rf_extent_values(extent), 1);
    rf_status st = fitted ? RF_OK : rf_fail_nomem(err);
    if (fitted) {
        rf_image_fit(fitted, extent, &image);
        st = rf_predict_example(o->probabilities, o->predictor,
                                (rf_dataset){1, .bytes = fitted}, err);
    }
    free(fitted);
    free(image.rgb);
    return st == RF_OK ? answer(o, path, WHOLE_FILE, err) : st;
}

static rf_status predict_set(oracle *o, const char *path, rf_error *err)
{
    workbench *w = o->w;
    rf_reading how = workbench_reading(w);
    how.unlabelled = true;
    rf_dataset_destroy(w->test);
    w->test = NULL;
    rf_data_close(&w->source);
    RF_TRY(rf_data_open(&w->source, path, err));
    RF_TRY(rf_data_read(&w->test, &w->source, w->source.scored, &how, err));
    rf_data_close(&w->source);
    const rf_dataset *data = w->test;
    if (data->is_text)
        return rf_fail(err, RF_EINVAL,
                       "%s is text, which this model does not read", path);
    size_t values = rf_extent_values(data->extent);
    for (size_t i = 0; i < data->count; i++) {
        rf_dataset example = {
            1, .bytes = data->bytes ? data->bytes + i * values : NULL,
            .reals = data->bytes ? NULL : data->reals + i * values};
        RF_TRY(
            rf_predict_example(o->probabilities, o->predictor, example, err));
        RF_TRY(answer(o, path, i, err));
    }
    return RF_OK;
}

static rf_status predict_folder(oracle *o, const char *path, rf_error *err)
{
    rf_strings images = {0};
    rf_status st = takes_images(rf_network_input(&o->w->network))
                       ? rf_image_folder_list(&images, path, err)
                       : RF_OK;
    for (size_t i = 0; st == RF_OK && i < images.count; i++)
        st = predict_image(o, images.items[i], err);
    if (st == RF_OK && images.count == 0)
        st = predict_set(o, path, err);
    rf_strings_clear(&images);
    return st;
}

/* ---- Text ---------------------------------------------------------------- */

/* Fills `context` (window) from its end with the last characters of `text`,
 * which it consumes. */
static rf_status take_context(uint32_t *context, size_t *length, char *text,
                              const rf_network *network, rf_error *err)
{
    const rf_strings *classes = &network->classes;
    size_t window = rf_network_input(network).width;
    const char *start = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    for (char *at = text + strlen(text); at > start && *length < window;
         *at = '\0') {
        while (--at > start && (*at & 0xC0) == 0x80)
            continue;
        size_t place = 0;
        while (place < classes->count && strcmp(classes->items[place], at) != 0)
            place++;
        if (place == classes->count)
            return rf_fail(
                err, RF_EINVAL,
                "the model does not know the character %s at byte %td",
                name_show(at).text, at - text);
        context[window - ++*length] = (uint32_t)place;
        if (*at == '\n' && at > start && at[-1] == '\r')
            at--;
    }
    return RF_OK;
}

static rf_status predict_next(oracle *o, const char *path, rf_error *err)
{
    size_t window = rf_network_input(&o->w->network).width, size, length = 0;
    char *text;
    RF_TRY(rf_source_slurp(&text, &size, path, MAX_PROMPT_BYTES, err));
    uint32_t *context = rf_malloc(window, sizeof *context);
    rf_status st = context ? RF_OK : rf_fail_nomem(err);
    if (st == RF_OK && (strlen(text) != size || !rf_text_is_utf8(text)))
        st = rf_fail(err, RF_EINVAL,
                     "the model reads text, and this is not text in UTF-8");
    if (st == RF_OK)
        st = take_context(context, &length, text, &o->w->network, err);
    if (st == RF_OK)
        st = rf_predict_next(o->probabilities, o->predictor,
                             context + window - length, length, err);
    free(context);
    free(text);
    return st == RF_OK ? answer(o, path, WHOLE_FILE, err)
                       : rf_fail_in(err, st, "%s", path);
}

/* ---- The command --------------------------------------------------------- */

static rf_status predict_input(oracle *o, const char *path, rf_error *err)
{
    if (rf_predictor_is_text(o->predictor))
        return predict_next(o, path, err);
    if (rf_path_is_folder(path))
        return predict_folder(o, path, err);
    bool is_image;
    RF_TRY(rf_image_detect(&is_image, path, err));
    return is_image ? predict_image(o, path, err) : predict_set(o, path, err);
}

static rf_status consult(oracle *o, rf_error *err)
{
    workbench *w = o->w;
    RF_TRY(workbench_load(w, w->options.checkpoint, err));
    RF_TRY(workbench_recall(w, false, err));
    rf_status st = rf_network_adopt(w->model, &w->network.graph, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);
    RF_TRY(workbench_truncate(w, err));
    st = rf_predictor_of(&o->predictor, w->model, err);
    if (st != RF_OK)
        return rf_fail_in(err, st, "%s", w->model_path.text);
    RF_TRY(
        rf_predictor_adopt_policy(o->predictor, w->options.crew.faults, err));
    o->probabilities = rf_malloc(w->network.classes.count, sizeof(float));
    o->guesses = rf_malloc(w->network.classes.count, sizeof *o->guesses);
    o->results = json_array();
    if (!o->probabilities || !o->guesses || !o->results)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < w->options.inputs.count; i++)
        RF_TRY(predict_input(o, w->options.inputs.items[i], err));
    const rf_fault_counts *faults = rf_predictor_faults(o->predictor);
    workbench_tell_faults(faults);
    if (!w->options.json)
        return RF_OK;
    json_t *result = json_pack("{sO}", "predictions", o->results);
    return console_json(
        faults->checks ? rf_json_set(result, "faults", rf_faults_json(faults))
                       : result,
        err);
}

static rf_status run_predict(workbench *w, rf_error *err)
{
    if (w->options.inputs.count == 0)
        return rf_fail(err, RF_EINVAL,
                       "no INPUT given; name images, folders or files of data");
    oracle o = {w};
    rf_status st = consult(&o, err);
    rf_predictor_destroy(o.predictor);
    free(o.probabilities);
    free(o.guesses);
    json_decref(o.results);
    return st;
}

const command predict_command = {
    "predict",
    PREDICT,
    run_predict,
    "MODEL INPUT... [RUN.yaml]",
    "show the likeliest classes of new examples",
    "An INPUT is an image, a folder of images, or data in any other format, "
    "which need no labels; of two sets, the test set is taken. A model of "
    "text gives the character that follows the text in each file.",
    {"runs/b shoe.png photos",
     "runs/motion walk.csv --top 1 --keep 0.1 --json"},
};
