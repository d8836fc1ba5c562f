/* The buffer of the back ends that compute on this processor. */
#ifndef RF_BACKENDS_HOST_BUFFER_H
#define RF_BACKENDS_HOST_BUFFER_H

#include "backends/backend.h"

struct rf_buffer {
    float *host;
    float *values; /* what the back end computes on: `host`, or its own copy */
};

#endif
