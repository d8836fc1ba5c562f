#ifndef RF_FORMATS_UTF8_H
#define RF_FORMATS_UTF8_H

#include <stdint.h>

/* Writes a character at `end`, in up to four bytes and a 0, and returns the
 * place of that 0. */
static inline char *rf_utf8_encode(char *end, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *end++ = (char)(leads[more] | code >> 6 * more);
    while (more--)
        *end++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    *end = '\0';
    return end;
}

#endif
