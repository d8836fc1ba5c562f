#include "cli/commands.h"
#include "cli/console.h"
#include "core/memory.h"
#include "formats/run_folder.h"
#include "formats/yaml.h"

#define INVITE_FORMAT 1
#define MAX_LIFETIME_DAYS 3650
#define DAY_MS ((uint64_t)24 * 3600 * 1000)

typedef struct {
    time_t time;
    char text[32];
} expiry;

/* The clock counts whole seconds, so this rounds up. */
static expiry expiry_after(uint64_t lifetime_ms)
{
    expiry e = {time(NULL) + (time_t)(lifetime_ms / 1000) + 1};
    strftime(e.text, sizeof e.text, RF_UTC_FORMAT,
             gmtime_r(&e.time, &(struct tm){0}));
    return e;
}

static char *describe(const rf_contact *contact, const rf_secret *token,
                      const expiry *expires)
{
    rf_text text = {0};
    rf_text_append(&text,
                   "# Admits one device, once: refract client --invite "
                   "THIS_FILE --data PATH\nformat: %d\nserver: ",
                   INVITE_FORMAT);
    rf_yaml_append_scalar(&text, contact->url);
    rf_text_append(&text, "\ntoken: \"%s\"\nexpires: \"%s\"\n", token->text,
                   expires->text);
    if (contact->pinned)
        rf_text_append(&text, "pin: \"%s\"\n", contact->pin);
    return rf_text_finish(&text);
}

/* The run learns of the token first, so a file that exists is always good. */
static rf_status issue(const char *out, const char *folder,
                       const rf_contact *contact, const expiry *expires,
                       rf_error *err)
{
    rf_secret token;
    rf_registry *registry;
    RF_TRY(rf_secret_make(&token, err));
    RF_TRY(rf_registry_open(&registry, folder, err));
    rf_digest digest = rf_digest_of(token.text);
    rf_status st = rf_registry_invite(registry, &digest, expires->time, err);
    rf_registry_close(registry);
    RF_TRY(st);
    char *text = describe(contact, &token, expires);
    st = text ? rf_file_replace_private(out, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

static rf_status run_invite(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    rf_contact contact;
    RF_TRY(rf_contact_read(&contact, o->checkpoint, err));
    RF_TRY(rf_run_folder_check_output(o->out, err));
    if (rf_path_exists(o->out))
        return rf_fail(err, RF_EINVAL, "%s exists; choose another --out",
                       o->out);
    if (o->expires_ms > MAX_LIFETIME_DAYS * DAY_MS)
        return rf_fail(err, RF_EINVAL, "--expires is limited to %dd",
                       MAX_LIFETIME_DAYS);
    expiry expires = expiry_after(o->expires_ms);
    RF_TRY(issue(o->out, o->checkpoint, &contact, &expires, err));
    if (o->json)
        return console_json(json_pack("{so ss ss}", "out",
                                      rf_json_of_text(o->out), "server",
                                      contact.url, "expires", expires.text),
                            err);
    console_row("wrote", "%s", o->out);
    console_row("server", "%s", contact.url);
    console_row("expires", "%s", expires.text);
    return RF_OK;
}

const command invite_command = {
    "invite",
    INVITE,
    run_invite,
    "RUN",
    "write an invitation for one device",
    "The file holds the server's URL, the pin of its certificate, and a token "
    "that admits one device once.",
    {"runs/c --out kitchen.invite"},
};
