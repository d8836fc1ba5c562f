/* For measuring how long things take. No result depends on it. */
#ifndef RF_CORE_CLOCK_H
#define RF_CORE_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline double rf_clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline uint64_t rf_clock_ms(void)
{
    return (uint64_t)(rf_clock_seconds() * 1000);
}

#endif
