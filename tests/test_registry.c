/* The devices of a served run, and the journal that they are kept in. */
#include <stdio.h>
#include <string.h>

#include "server/access.h"
#include "tests/support/fault.h"
#include "tests/support/files.h"

static rf_registry *open_registry(const char *name)
{
    rf_registry *registry;
    rf_path folder = scratch_path(name);
    CHECK_OK(rf_folder_create(folder.text, &err));
    CHECK_OK(rf_registry_open(&registry, folder.text, &err));
    return registry;
}

static rf_claim claim_of(const char *name, const char *secret)
{
    rf_claim claim = {.credential = rf_digest_of(secret), .keep = 100};
    snprintf(claim.name, sizeof claim.name, "%s", name);
    return claim;
}

/* Appends the claim whatever its merits, as a racing join would. */
static rf_admission try_join(rf_registry *r, const char *name,
                             const char *secret, const rf_digest *invitation)
{
    rf_claim claim = claim_of(name, secret);
    CHECK_OK(rf_registry_join(r, &claim, invitation, &err));
    CHECK_OK(rf_registry_refresh(r, &err));
    return rf_registry_judge(r, &claim, invitation);
}

static void test_of_two_claims_that_clash_the_earlier_wins(void **state)
{
    rf_registry *r = open_registry("clash");
    CHECK(try_join(r, "a \"é\"", "one", NULL) == RF_ADMITTED);
    CHECK(try_join(r, "a \"é\"", "two", NULL) == RF_NAME_TAKEN);
    CHECK(try_join(r, "b", "one", NULL) == RF_CREDENTIAL_TAKEN);
    rf_registry_close(r);

    r = open_registry("clash");
    rf_digest one = rf_digest_of("one"), two = rf_digest_of("two");
    CHECK(r->count == 1 &&
          rf_registry_holder(r, &one) == rf_registry_named(r, "a \"é\"") &&
          !rf_registry_holder(r, &two));
    rf_registry_close(r);
}

static void test_an_invitation_admits_once_and_alone_readmits(void **state)
{
    rf_registry *server = open_registry("invite"),
                *console = open_registry("invite");
    rf_digest first = rf_digest_of("first"), second = rf_digest_of("second"),
              old = rf_digest_of("one");
    CHECK(try_join(server, "a", "one", &first) == RF_INVITATION_USED);
    CHECK_OK(rf_registry_invite(console, &first, time(NULL) + 3600, &err));
    CHECK(try_join(server, "a", "one", &first) == RF_ADMITTED);
    CHECK(try_join(server, "b", "two", &first) == RF_INVITATION_USED);

    CHECK_OK(rf_registry_revoke(console, "a", &err));
    CHECK(try_join(server, "a", "one", NULL) == RF_REVOKED &&
          try_join(server, "a", "three", NULL) == RF_REVOKED);
    CHECK_OK(rf_registry_invite(console, &second, time(NULL) + 3600, &err));
    CHECK(try_join(server, "a", "three", &second) == RF_ADMITTED);
    CHECK(server->count == 1 && !rf_registry_holder(server, &old));
    rf_registry_close(server);
    rf_registry_close(console);
}

static void test_a_failed_write_costs_no_device_before_or_after_it(void **state)
{
    bool struck = true;
    for (long nth = 1; struck; nth++) {
        rf_decimal name = rf_decimal_of((double)nth);
        rf_registry *r = open_registry(name.text);
        try_join(r, "before", "1", NULL);
        rf_claim claim = claim_of("unlucky", "2");
        fault_arm(FAULT_DISK, nth);
        rf_status st = rf_registry_join(r, &claim, NULL, &err);
        struck = fault_disarm();
        CHECK(struck == (st != RF_OK) && (struck || nth > 2));
        CHECK(try_join(r, "after", "3", NULL) == RF_ADMITTED);
        rf_registry_close(r);

        r = open_registry(name.text);
        CHECK(rf_registry_named(r, "before") && rf_registry_named(r, "after") &&
              (struck || rf_registry_named(r, "unlucky")));
        rf_registry_close(r);
    }
}

static void test_damage_is_passed_over_and_a_later_format_refused(void **state)
{
    static char zeros[20000]; /* as a power cut can leave */
    put_file("zeros/" RF_DEVICES_FILE, zeros, sizeof zeros);
    rf_registry *r = open_registry("zeros");
    for (int i = 0; i < 200; i++)
        CHECK(try_join(r, rf_decimal_of(i).text, rf_decimal_of(i).text, NULL) ==
              RF_ADMITTED);
    rf_registry_close(r);
    r = open_registry("zeros");
    CHECK(r->count == 200);
    rf_registry_close(r);

    put_text("later/" RF_DEVICES_FILE, "{\"format\": 2}\n");
    CHECK_FAILS(rf_registry_open(&r, scratch_path("later").text, &err),
                RF_EINVAL, "upgrade Refract");
}

static void test_a_token_file_may_be_saved_in_any_editor(void **state)
{
    static const char *const good[] = {"0123456789abcdef",
                                       "0123456789abcdef\r\n",
                                       "\xEF\xBB\xBF 0123456789abcdef\n\n"};
    static const char *const bad[] = {"", "short\n",
                                      "0123456789abcdef\r\nX-Other: 1",
                                      "token: 0123456789abcdef"};
    char *token;
    for (size_t i = 0; i < RF_COUNT(good); i++) {
        CHECK_OK(rf_token_read(&token, put_text("token", good[i]).text, &err));
        assert_string_equal(token, good[0]);
        free(token);
    }
    for (size_t i = 0; i < RF_COUNT(bad); i++)
        CHECK_FAILS(rf_token_read(&token, put_text("token", bad[i]).text, &err),
                    RF_EINVAL, "must hold just a token");
}

static void test_addresses_and_urls_are_read_strictly(void **state)
{
    static const struct {
        const char *text, *host;
        unsigned port;
    } good[] = {{"80", "localhost", 80},
                {":0", "", 0},
                {"[::1]:65535", "::1", 65535},
                {"a.example:1", "a.example", 1}};
    static const char *const bad[] = {
        "host",    "::1",    "host:",         "host:65536",
        "[::1:80", "a b:80", "http://host:80"};
    rf_address address;
    for (size_t i = 0; i < RF_COUNT(good); i++) {
        CHECK_OK(rf_address_parse(&address, good[i].text, &err));
        CHECK(strcmp(address.host, good[i].host) == 0 &&
              address.port == good[i].port);
    }
    for (size_t i = 0; i < RF_COUNT(bad); i++)
        CHECK_FAILS(rf_address_parse(&address, bad[i], &err), RF_EINVAL,
                    "is not an address");
    CHECK_OK(
        rf_address_of_url(&address, "https://[fd00::2]:8470/prefix/", &err));
    assert_string_equal(address.host, "fd00::2");
    CHECK_FAILS(rf_address_of_url(&address, "https://user@host", &err),
                RF_EINVAL, "is not a URL");
    CHECK_FAILS(rf_address_of_url(&address, "ftp://host", &err), RF_EINVAL,
                "is not a URL");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_of_two_claims_that_clash_the_earlier_wins),
        cmocka_unit_test(test_an_invitation_admits_once_and_alone_readmits),
        cmocka_unit_test(
            test_a_failed_write_costs_no_device_before_or_after_it),
        cmocka_unit_test(test_damage_is_passed_over_and_a_later_format_refused),
        cmocka_unit_test(test_a_token_file_may_be_saved_in_any_editor),
        cmocka_unit_test(test_addresses_and_urls_are_read_strictly),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
