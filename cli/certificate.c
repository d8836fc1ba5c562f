/* The record of what was certified and how, and its files. */
#include <gnutls/crypto.h>
#include <stdio.h>
#include <string.h>

#include "cli/certify.h"
#include "cli/console.h"
#include "core/clock.h"
#include "core/memory.h"

#define SHA256_BYTES 32

/* The hash is what sha256sum prints. */
static rf_status note_file(certifying *c, const char *key, const char *path,
                           rf_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return rf_fail_errno(err, "open", path);
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256) != 0) {
        fclose(file);
        return rf_fail_nomem(err);
    }
    uint8_t block[1 << 16];
    for (size_t count; (count = fread(block, 1, sizeof block, file)) > 0;)
        gnutls_hash(hash, block, count);
    rf_status st = ferror(file) ? rf_fail_errno(err, "read", path) : RF_OK;
    fclose(file);
    gnutls_hash_deinit(hash, block);
    char digits[2 * SHA256_BYTES + 1], hash_key[32];
    for (size_t i = 0; i < SHA256_BYTES; i++)
        snprintf(digits + 2 * i, 3, "%02x", block[i]);
    snprintf(hash_key, sizeof hash_key, "%s_sha256", key);
    c->record = rf_json_set(rf_json_set(c->record, key, rf_json_of_text(path)),
                            hash_key, json_string(digits));
    return st;
}

rf_status certificate_begin(certifying *c, rf_error *err)
{
    const options *o = &c->w->options;
    c->record = json_pack("{si ss}", "format", CERTIFICATE_FORMAT, "version",
                          RF_VERSION);
    if (c->ranks->rank != RF_LEADER)
        return RF_OK;
    rf_path path;
    if (o->out) {
        RF_TRY(workbench_check_out(c->w, err));
        RF_TRY(rf_path_join(&path, o->out, CERTIFICATE_FILE, err));
        if (rf_path_exists(path.text))
            return rf_fail(err, RF_EINVAL,
                           "%s holds a certificate; choose another --out",
                           o->out);
    }
    RF_TRY(note_file(c, "model", c->w->model_path.text, err));
    if (o->vnnlib)
        RF_TRY(note_file(c, "property", o->vnnlib, err));
    return o->out ? rf_folder_create(o->out, err) : RF_OK;
}

/* NumPy's format 1.0, whose header is padded to a multiple of 64 bytes. */
static rf_status save_counterexamples(const certifying *c, rf_error *err)
{
    rf_extent e = rf_network_input(&c->w->network);
    rf_shape shape = {4, {c->found_count, e.channels, e.height, e.width}};
    if (e.height == 1)
        shape = (rf_shape){e.width == 1 ? 2 : 3,
                           {c->found_count, e.channels, e.width}};
    char header[192] = "\x93NUMPY\x01\x00\xb6";
    size_t length =
        10 + (size_t)snprintf(
                 header + 10, sizeof header - 10,
                 "{'descr': '<f4', 'fortran_order': False, 'shape': %.100s}",
                 rf_shape_describe(&shape).text);
    memset(header + length, ' ', sizeof header - length);
    header[sizeof header - 1] = '\n';

    rf_path path;
    rf_draft draft;
    RF_TRY(rf_path_join(&path, c->w->options.out, COUNTEREXAMPLES_FILE, err));
    RF_TRY(rf_draft_open(&draft, path.text, err));
    rf_status st = rf_draft_write(&draft, header, sizeof header, err);
    for (size_t i = 0; st == RF_OK && i < c->found_count; i++)
        st = rf_draft_write(&draft, c->found[i],
                            rf_extent_values(e) * sizeof(float), err);
    return rf_draft_close(&draft, st, err);
}

static rf_status save(const certifying *c, rf_error *err)
{
    rf_path path;
    if (c->found_count)
        RF_TRY(save_counterexamples(c, err));
    RF_TRY(rf_path_join(&path, c->w->options.out, CERTIFICATE_FILE, err));
    char *text = rf_json_finish(json_incref(c->record));
    rf_status st =
        text ? rf_file_replace(path.text, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

static rf_status note_peaks(certifying *c, rf_error *err)
{
    size_t ranks = c->ranks->size;
    double *peaks = rf_calloc(ranks, sizeof *peaks), most = 0;
    if (!peaks)
        return rf_fail_nomem(err);
    peaks[c->ranks->rank] = (double)rf_process_bytes("VmHWM:");
    rf_status st = rf_ranks_maximum(c->ranks, peaks, ranks, err);
    json_t *list = json_array();
    for (size_t i = 0; i < ranks; i++) {
        list = rf_json_append(list, json_integer((json_int_t)peaks[i]));
        most = peaks[i] > most ? peaks[i] : most;
    }
    free(peaks);
    c->record = rf_json_set(c->record, "peak_bytes", list);
    if (st == RF_OK && certify_shows(c))
        console_row(ranks > 1 ? "peak of a rank" : "peak memory", "%.1f MB",
                    most / 1e6);
    return st;
}

rf_status certificate_finish(certifying *c, rf_error *err)
{
    const options *o = &c->w->options;
    const char *method = rf_proof_names[o->verify.proof],
               *arithmetic = rf_arithmetic_names[c->circuit->has_norm
                                                     ? RF_IN_REALS
                                                     : o->verify.arithmetic];
    double seconds = rf_clock_seconds() - c->started_s;
    if (certify_shows(c))
        console_row("method", "%s, in %s arithmetic, in %.1f s", method,
                    arithmetic, seconds);
    RF_TRY(note_peaks(c, err));
    if (c->ranks->rank != RF_LEADER)
        return RF_OK;
    json_t *how =
        json_pack("{sf ss ss ss sf sI sf}", "keep",
                  rf_keep_ratio(rf_fleet_least(&o->fleet)), "method", method,
                  "arithmetic", arithmetic, "split", rf_split_names[o->split],
                  "timeout", (double)o->verify.timeout_ms / 1e3, "attack_steps",
                  (json_int_t)o->verify.attack_steps, "seconds", seconds);
    if (json_object_update_new(c->record, how) != 0)
        return rf_fail_nomem(err);
    if (o->out)
        RF_TRY(save(c, err));
    return o->json ? console_json(json_incref(c->record), err) : RF_OK;
}
