#include "cli/commands.h"
#include "cli/console.h"
#include "core/memory.h"
#include "formats/yaml.h"

#define INVITE_FORMAT 1

static char *describe(const rf_contact *contact, const rf_secret *token)
{
    rf_text text = {0};
    rf_text_append(&text,
                   "# Admits one device, once: refract client --invite "
                   "THIS_FILE --data PATH\nformat: %d\nserver: ",
                   INVITE_FORMAT);
    rf_yaml_append_scalar(&text, contact->url);
    rf_text_append(&text, "\ntoken: \"%s\"\n", token->text);
    if (contact->pinned)
        rf_text_append(&text, "pin: \"%s\"\n", contact->pin);
    return rf_text_finish(&text);
}

/* The run learns of the token first, so a file that exists is always good. */
static rf_status issue(const char *out, const char *folder,
                       const rf_contact *contact, rf_error *err)
{
    rf_secret token;
    rf_registry *registry;
    RF_TRY(rf_secret_make(&token, err));
    RF_TRY(rf_registry_open(&registry, folder, err));
    rf_digest digest = rf_digest_of(token.text);
    rf_status st = rf_registry_invite(registry, &digest, err);
    rf_registry_close(registry);
    RF_TRY(st);
    char *text = describe(contact, &token);
    st = text ? rf_file_replace_private(out, text, err) : rf_fail_nomem(err);
    free(text);
    return st;
}

static rf_status run_invite(workbench *w, rf_error *err)
{
    const options *o = &w->options;
    rf_contact contact;
    RF_TRY(rf_contact_read(&contact, o->checkpoint, err));
    if (rf_path_exists(o->out))
        return rf_fail(err, RF_EINVAL, "%s exists; choose another --out",
                       o->out);
    RF_TRY(issue(o->out, o->checkpoint, &contact, err));
    if (o->json)
        return console_json(json_pack("{so ss}", "out", rf_json_of_text(o->out),
                                      "server", contact.url),
                            err);
    console_row("wrote", "%s", o->out);
    console_row("server", "%s", contact.url);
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
