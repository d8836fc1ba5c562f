/* What --device names. */
#ifndef RF_SERVER_PROCESSORS_H
#define RF_SERVER_PROCESSORS_H

#include "core/error.h"

#define RF_MAX_GPUS 64

typedef struct {
    bool cuda;
    size_t count; /* 0 if none are named */
    uint16_t numbers[RF_MAX_GPUS];
} rf_processors;

/* Reads "cpu", "cuda" or "cuda:0,1,2,3". */
rf_status rf_processors_parse(rf_processors *out, const char *text,
                              rf_error *err);

#endif
