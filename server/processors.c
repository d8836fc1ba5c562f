#include "server/processors.h"

#include <string.h>

#include "core/text.h"

rf_status rf_processors_parse(rf_processors *out, const char *text,
                              rf_error *err)
{
    static const char prefix[] = "cuda:";
    bool listed = strncmp(text, prefix, strlen(prefix)) == 0;
    rf_processors p = {.cuda = listed || strcmp(text, "cuda") == 0};
    bool sound = p.cuda || strcmp(text, "cpu") == 0, named[RF_MAX_GPUS] = {0};
    rf_strings words = {0};
    rf_status st =
        listed ? rf_strings_split(&words, text + strlen(prefix), ',', err)
               : RF_OK;
    for (size_t i = 0; sound && i < words.count; i++) {
        const char *word = words.items[i];
        uint64_t number;
        if (strncmp(word, prefix, strlen(prefix)) == 0) /* cuda:0,cuda:1 */
            word += strlen(prefix);
        sound = rf_parse_count(&number, word) && number < RF_MAX_GPUS &&
                !named[number];
        if (sound) {
            named[number] = true;
            p.numbers[p.count++] = (uint16_t)number;
        }
    }
    rf_strings_clear(&words);
    if (st == RF_OK && (!sound || (listed && p.count == 0)))
        return rf_fail(err, RF_EINVAL,
                       "'%s' is not cpu, cuda, or a list such as cuda:0,1 of "
                       "different GPUs below %d",
                       text, RF_MAX_GPUS);
    *out = p;
    return st;
}
