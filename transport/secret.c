#include "transport/secret.h"

#include <sodium.h>
#include <string.h>

#include "formats/source.h"

enum { LEAST_TOKEN = 16, MOST_TOKEN = 512, MOST_FILE_BYTES = 4096 };

rf_digest rf_digest_of(const char *secret)
{
    uint8_t hash[32];
    rf_digest digest;
    crypto_generichash(hash, sizeof hash, (const uint8_t *)secret,
                       strlen(secret), NULL, 0);
    sodium_bin2hex(digest.text, sizeof digest.text, hash, sizeof hash);
    return digest;
}

rf_status rf_token_read(char **out, const char *path, rf_error *err)
{
    char *text;
    size_t size;
    RF_TRY(rf_source_slurp(&text, &size, path, MOST_FILE_BYTES, err));
    const char *start = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    start += strspn(start, " \t\r\n");
    size_t length = 0;
    while (start[length] > ' ' && start[length] < 0x7F)
        length++;
    if (length < LEAST_TOKEN || length > MOST_TOKEN ||
        start + length + strspn(start + length, " \t\r\n") != text + size) {
        free(text);
        return rf_fail(
            err, RF_EINVAL,
            "%s must hold just a token, of %d to %d visible ASCII characters",
            path, LEAST_TOKEN, MOST_TOKEN);
    }
    memmove(text, start, length);
    text[length] = 0;
    *out = text;
    return RF_OK;
}
