#include "formats/pretrained.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "formats/checkpoint.h"
#include "formats/source.h"

/* ---- Which files are whose ----------------------------------------------- */

static bool is_companion(const char *name)
{
    static const char *const patterns[] = {
        "tokenizer*.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "*vocab*.json",
        "vocab*.txt",
        "merges.txt",
        "bpe.codes",
        "normalizer.json",
        "*.model",
        "*.spm",
        "*.tiktoken",
        "chat_template.*",
        "*processor_config.json",
    };
    for (size_t i = 0; i < RF_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_exported(const char *name)
{
    for (size_t i = 0; i < RF_COUNT(rf_config_files); i++)
        if (strcmp(name, rf_config_files[i].name) == 0)
            return true;
    return strcmp(name, RF_WEIGHTS_FILE) == 0 || is_companion(name);
}

static rf_status expect_export(const char *folder, const char *config,
                               rf_error *err)
{
    rf_model *earlier = NULL;
    rf_status st = rf_checkpoint_open(&earlier, folder, err);
    if (st != RF_OK && st != RF_EINVAL)
        return st;
    const char *found = earlier ? rf_model_get(earlier, RF_KEY_CONFIG) : NULL;
    bool same = found && strcmp(found, config) == 0 &&
                rf_model_get(earlier, RF_KEY_FORMAT);
    rf_model_destroy(earlier);
    if (!same)
        return rf_fail(err, RF_EINVAL,
                       "%s holds something other than an export of this model; "
                       "choose another --out",
                       folder);
    return RF_OK;
}

static rf_status inspect(bool *vacant, const char *folder,
                         const rf_model *model, rf_error *err)
{
    const char *config = rf_model_get(model, RF_KEY_CONFIG);
    if (!config)
        return rf_fail(
            err, RF_EINVAL,
            "cannot write the folder %s: the model records no " RF_CONFIG_FILE
            "; name the folder that it came from with --base, or export to a "
            ".safetensors file",
            folder);
    rf_strings names = {0};
    rf_status st =
        rf_path_exists(folder) ? rf_folder_list(&names, folder, err) : RF_OK;
    for (size_t i = 0; st == RF_OK && i < names.count; i++)
        if (!is_exported(names.items[i]))
            st = rf_fail(err, RF_EINVAL,
                         "%s holds %s, which is no part of an export; choose "
                         "another --out",
                         folder, names.items[i]);
    *vacant = names.count == 0;
    rf_strings_clear(&names);
    return st == RF_OK && !*vacant ? expect_export(folder, config, err) : st;
}

rf_status rf_pretrained_check(const char *folder, const rf_model *model,
                              rf_error *err)
{
    return inspect(&(bool){0}, folder, model, err);
}

/* ---- The weights --------------------------------------------------------- */

/* So many columns of v stay in the cache while every row of u passes. */
#define STRIP 256

typedef struct {
    float *whole; /* (rows, cols) */
    const rf_tensor *t;
} product;

/* Summed in double: omega spans many orders of magnitude. */
static rf_status multiply_strip(void *context, size_t strip, size_t worker,
                                rf_error *err)
{
    const product *p = context;
    const rf_tensor *t = p->t;
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t),
           first = strip * STRIP, width = rf_min(STRIP, cols - first);
    const float *u = rf_tensor_u(t), *v = rf_tensor_v(t) + first;
    for (size_t r = 0; r < rows; r++) {
        double sums[STRIP] = {0};
        for (size_t i = 0; i < t->terms; i++) {
            double scale = (double)u[r * t->terms + i] * t->omega[i];
            for (size_t c = 0; c < width; c++)
                sums[c] += scale * v[i * cols + c];
        }
        float *out = p->whole + r * cols + first;
        if (t->residual)
            rf_dtype_decode(out, t->residual + r * cols + first, RF_BF16,
                            width);
        for (size_t c = 0; c < width; c++)
            out[c] = (float)(sums[c] + (t->residual ? out[c] : 0));
    }
    return RF_OK;
}

static rf_status multiply_out(rf_tensor *t, rf_pool *pool, rf_error *err)
{
    product p = {rf_malloc(rf_tensor_bytes(t, 0), 1), t};
    rf_status st =
        p.whole ? rf_pool_run(pool, rf_ceil_div(rf_tensor_cols(t), STRIP),
                              multiply_strip, &p, err)
                : rf_fail_nomem(err);
    if (st != RF_OK) {
        free(p.whole);
        return st;
    }
    free(t->data);
    free(t->omega);
    free(t->index);
    free(t->residual);
    *t = (rf_tensor){.name = t->name,
                     .ties = t->ties,
                     .role = t->role,
                     .dtype = t->dtype,
                     .shape = t->shape,
                     .data = p.whole};
    return RF_OK;
}

/* transformers ties weights again by itself. timm wants every name there. */
static rf_status spell_out_ties(rf_model *model, rf_error *err)
{
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < model->count; i++) {
        rf_strings ties = model->tensors[i].ties;
        model->tensors[i].ties = (rf_strings){0};
        rf_tensor twin = model->tensors[i];
        for (size_t j = 0; st == RF_OK && j < ties.count; j++) {
            twin.name = ties.items[j];
            st = rf_model_add_copy(model, &twin, err);
        }
        rf_strings_clear(&ties);
    }
    return st;
}

/* The configuration lives in its own files, and what a run noted of itself
 * stays behind. */
static rf_status write_weights(const char *folder, const rf_model *model,
                               rf_error *err)
{
    static const char ours[] = "refract.";
    rf_path path;
    RF_TRY(rf_path_join(&path, folder, RF_WEIGHTS_FILE, err));
    rf_model view = *model;
    view.keys = view.values = (rf_strings){0};
    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < model->keys.count; i++)
        if (strncmp(model->keys.items[i], ours, strlen(ours)) != 0)
            st = rf_model_set(&view, model->keys.items[i],
                              model->values.items[i], err);
    if (st == RF_OK)
        st = rf_checkpoint_write(path.text, &view, RF_STORE_OWN_TYPES, err);
    rf_strings_clear(&view.keys);
    rf_strings_clear(&view.values);
    return st;
}

/* ---- The folder ---------------------------------------------------------- */

static rf_status copy_file(const char *folder, const char *base,
                           const char *name, rf_error *err)
{
    rf_path from, to;
    RF_TRY(rf_path_join(&from, base, name, err));
    RF_TRY(rf_path_join(&to, folder, name, err));
    char *bytes;
    size_t length;
    RF_TRY(rf_source_slurp(&bytes, &length, from.text, RF_MAX_TOKENIZER_BYTES,
                           err));
    rf_draft draft;
    rf_status st = rf_draft_open(&draft, to.text, err);
    if (st == RF_OK)
        st = rf_draft_close(&draft, rf_draft_write(&draft, bytes, length, err),
                            err);
    free(bytes);
    return st;
}

static rf_status copy_companions(size_t *copied, const char *folder,
                                 const char *base, rf_error *err)
{
    rf_strings names = {0};
    rf_status st = rf_folder_list(&names, base, err);
    for (size_t i = 0; st == RF_OK && i < names.count; i++) {
        if (!is_companion(names.items[i]))
            continue;
        st = copy_file(folder, base, names.items[i], err);
        ++*copied;
    }
    rf_strings_clear(&names);
    return st;
}

static rf_status write_files(size_t *copied, const char *folder,
                             const rf_model *model, const char *base,
                             rf_error *err)
{
    RF_TRY(rf_folder_create(folder, err));
    RF_TRY(write_weights(folder, model, err));
    for (size_t i = 0; i < RF_COUNT(rf_config_files); i++) {
        const char *text = rf_model_get(model, rf_config_files[i].key);
        rf_path path;
        RF_TRY(rf_path_join(&path, folder, rf_config_files[i].name, err));
        if (text)
            RF_TRY(rf_file_replace(path.text, text, err));
    }
    return base ? copy_companions(copied, folder, base, err) : RF_OK;
}

/* Hidden files, which are not ours, stay. */
static void remove_exported(const char *folder)
{
    rf_strings names = {0};
    rf_error ignored;
    rf_path path;
    if (rf_folder_list(&names, folder, &ignored) == RF_OK)
        for (size_t i = 0; i < names.count; i++)
            if (is_exported(names.items[i]) &&
                rf_path_join(&path, folder, names.items[i], &ignored) == RF_OK)
                unlink(path.text);
    rf_strings_clear(&names);
}

rf_status rf_pretrained_write(size_t *copied, const char *folder,
                              rf_model *model, const char *base, rf_pool *pool,
                              rf_error *err)
{
    bool vacant, existed = rf_path_exists(folder);
    RF_TRY(inspect(&vacant, folder, model, err));
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].terms)
            RF_TRY(multiply_out(&model->tensors[i], pool, err));
    const char *config = rf_model_get(model, RF_KEY_CONFIG);
    if (strstr(config, "\"pretrained_cfg\"") &&
        !strstr(config, "\"model_type\""))
        RF_TRY(spell_out_ties(model, err));

    rf_status st = write_files(copied, folder, model, base, err);
    if (st != RF_OK && vacant)
        remove_exported(folder);
    if (st != RF_OK && !existed)
        rmdir(folder);
    return st;
}
