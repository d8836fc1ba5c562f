#include "transport/certificate.h"

#include <arpa/inet.h>
#include <gnutls/abstract.h>
#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <ifaddrs.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"
#include "formats/source.h"

#define MAX_PEM_BYTES ((size_t)1 << 20)

/* GnuTLS's results are negative when it fails. */
#define PASS_UP(call)       \
    do {                    \
        int code_ = (call); \
        if (code_ < 0)      \
            return code_;   \
    } while (0)

static gnutls_datum_t datum_of(char *text)
{
    return (gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)};
}

static rf_status read_pem(char **out, const char *path, rf_error *err)
{
    size_t length;
    free(*out);
    *out = NULL;
    return rf_source_slurp(out, &length, path, MAX_PEM_BYTES, err);
}

/* Takes a certificate in DER. */
static int find_pin(rf_certificate *c, const gnutls_datum_t *leaf)
{
    gnutls_pubkey_t key;
    gnutls_datum_t der = {0};
    uint8_t hash[32];
    PASS_UP(gnutls_pubkey_init(&key));
    int code = gnutls_pubkey_import_x509_raw(key, leaf, GNUTLS_X509_FMT_DER, 0);
    if (code >= 0)
        code = gnutls_pubkey_export2(key, GNUTLS_X509_FMT_DER, &der);
    if (code >= 0)
        code = gnutls_hash_fast(GNUTLS_DIG_SHA256, der.data, der.size, hash);
    if (code >= 0) {
        size_t prefix = (size_t)snprintf(c->pin, sizeof c->pin, "sha256//");
        sodium_bin2base64(c->pin + prefix, sizeof c->pin - prefix, hash,
                          sizeof hash, sodium_base64_VARIANT_ORIGINAL);
    }
    gnutls_free(der.data);
    gnutls_pubkey_deinit(key);
    return code;
}

static int check_pair(rf_certificate *c)
{
    gnutls_certificate_credentials_t pair;
    gnutls_datum_t chain = datum_of(c->chain), key = datum_of(c->key), leaf;
    PASS_UP(gnutls_certificate_allocate_credentials(&pair));
    int code = gnutls_certificate_set_x509_key_mem(pair, &chain, &key,
                                                   GNUTLS_X509_FMT_PEM);
    if (code >= 0)
        code = gnutls_certificate_get_crt_raw(pair, 0, 0, &leaf);
    if (code >= 0)
        code = find_pin(c, &leaf);
    gnutls_certificate_free_credentials(pair);
    return code;
}

rf_status rf_certificate_read(rf_certificate *c, const char *chain_path,
                              const char *key_path, rf_error *err)
{
    RF_TRY(read_pem(&c->chain, chain_path, err));
    RF_TRY(read_pem(&c->key, key_path, err));
    int code = check_pair(c);
    if (code < 0)
        return rf_fail(err, RF_EINVAL,
                       "%s and %s are not a certificate and its unencrypted "
                       "key in PEM: %s",
                       chain_path, key_path, gnutls_strerror(code));
    return RF_OK;
}

void rf_certificate_clear(rf_certificate *c)
{
    free(c->chain);
    free(c->key);
    *c = (rf_certificate){0};
}

/* ---- Making one ---------------------------------------------------------- */

static int add_name(gnutls_x509_crt_t crt, const char *name)
{
    uint8_t ip[16];
    unsigned size = inet_pton(AF_INET, name, ip) == 1    ? 4
                    : inet_pton(AF_INET6, name, ip) == 1 ? 16
                                                         : 0;
    if (size)
        return gnutls_x509_crt_set_subject_alt_name(
            crt, GNUTLS_SAN_IPADDRESS, ip, size, GNUTLS_FSAN_APPEND);
    return gnutls_x509_crt_set_subject_alt_name(crt, GNUTLS_SAN_DNSNAME, name,
                                                (unsigned)strlen(name),
                                                GNUTLS_FSAN_APPEND);
}

/* These are a convenience, so one that fails is just left out. */
static void add_machine_names(gnutls_x509_crt_t crt)
{
    char name[256] = {0};
    if (gethostname(name, sizeof name - 1) == 0 && name[0])
        add_name(crt, name);
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    for (const struct ifaddrs *i = all; i; i = i->ifa_next) {
        int family = i->ifa_addr ? i->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET &&
            inet_ntop(family, &((struct sockaddr_in *)i->ifa_addr)->sin_addr,
                      name, sizeof name))
            add_name(crt, name);
        if (family == AF_INET6 &&
            inet_ntop(family, &((struct sockaddr_in6 *)i->ifa_addr)->sin6_addr,
                      name, sizeof name))
            add_name(crt, name);
    }
    freeifaddrs(all);
}

/* It is valid from 1970 for ever: small devices often have no clock. */
static int issue(gnutls_x509_crt_t crt, gnutls_x509_privkey_t key,
                 const char *host)
{
    uint8_t serial[16];
    PASS_UP(gnutls_rnd(GNUTLS_RND_NONCE, serial, sizeof serial));
    serial[0] = (serial[0] & 0x3F) | 0x40; /* positive, with no leading zero */
    PASS_UP(gnutls_x509_crt_set_version(crt, 3));
    PASS_UP(gnutls_x509_crt_set_serial(crt, serial, sizeof serial));
    PASS_UP(gnutls_x509_crt_set_dn(crt, "CN=Refract", NULL));
    PASS_UP(gnutls_x509_crt_set_activation_time(crt, 0));
    PASS_UP(gnutls_x509_crt_set_expiration_time(crt, (time_t)-1));
    PASS_UP(gnutls_x509_crt_set_key(crt, key));
    PASS_UP(gnutls_x509_crt_set_basic_constraints(crt, 0, -1));
    PASS_UP(
        gnutls_x509_crt_set_key_purpose_oid(crt, GNUTLS_KP_TLS_WWW_SERVER, 0));
    PASS_UP(add_name(crt, host));
    if (strcmp(host, "localhost") != 0)
        PASS_UP(add_name(crt, "localhost"));
    add_machine_names(crt);
    return gnutls_x509_crt_sign2(crt, crt, key, GNUTLS_DIG_SHA256, 0);
}

static bool is_for(const char *path, const char *host)
{
    char *pem = NULL;
    rf_error ignored;
    gnutls_x509_crt_t crt;
    if (read_pem(&pem, path, &ignored) != RF_OK ||
        gnutls_x509_crt_init(&crt) < 0) {
        free(pem);
        return false;
    }
    gnutls_datum_t text = datum_of(pem);
    bool fits = gnutls_x509_crt_import(crt, &text, GNUTLS_X509_FMT_PEM) >= 0 &&
                gnutls_x509_crt_check_hostname(crt, host);
    gnutls_x509_crt_deinit(crt);
    free(pem);
    return fits;
}

/* Takes over `pem`, which a failure `code` has left empty. */
static rf_status save(const char *path, gnutls_datum_t *pem, int code,
                      bool secret, rf_error *err)
{
    if (code < 0)
        return rf_fail(err, RF_EINVAL, "cannot make %s: %s", path,
                       gnutls_strerror(code));
    rf_status st = (secret ? rf_file_replace_private : rf_file_replace)(
        path, (const char *)pem->data, err);
    gnutls_free(pem->data);
    return st;
}

static rf_status make_key(const char *path, rf_error *err)
{
    gnutls_x509_privkey_t key = NULL;
    gnutls_datum_t pem = {0};
    int code = gnutls_x509_privkey_init(&key);
    if (code >= 0)
        code = gnutls_x509_privkey_generate(
            key, GNUTLS_PK_ECDSA,
            GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1), 0);
    if (code >= 0)
        code = gnutls_x509_privkey_export2(key, GNUTLS_X509_FMT_PEM, &pem);
    gnutls_x509_privkey_deinit(key);
    return save(path, &pem, code, true, err);
}

static rf_status make_certificate(const char *path, char *key_pem,
                                  const char *host, rf_error *err)
{
    gnutls_x509_privkey_t key = NULL;
    gnutls_x509_crt_t crt = NULL;
    gnutls_datum_t text = datum_of(key_pem), pem = {0};
    int code = gnutls_x509_privkey_init(&key);
    if (code >= 0)
        code = gnutls_x509_privkey_import(key, &text, GNUTLS_X509_FMT_PEM);
    if (code >= 0)
        code = gnutls_x509_crt_init(&crt);
    if (code >= 0)
        code = issue(crt, key, host);
    if (code >= 0)
        code = gnutls_x509_crt_export2(crt, GNUTLS_X509_FMT_PEM, &pem);
    gnutls_x509_crt_deinit(crt);
    gnutls_x509_privkey_deinit(key);
    return save(path, &pem, code, false, err);
}

rf_status rf_certificate_provide(rf_certificate *c, const char *chain_path,
                                 const char *key_path, const char *host,
                                 rf_error *err)
{
    if (!rf_path_exists(key_path)) {
        unlink(chain_path);
        RF_TRY(make_key(key_path, err));
    }
    if (!is_for(chain_path, host)) {
        RF_TRY(read_pem(&c->key, key_path, err));
        RF_TRY(make_certificate(chain_path, c->key, host, err));
    }
    return rf_certificate_read(c, chain_path, key_path, err);
}
