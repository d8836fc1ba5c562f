/* What one core can multiply and add at best. */
#ifndef RF_BENCH_PEAK_H
#define RF_BENCH_PEAK_H

/* Does this many operations, on registers alone and with the widest vectors.
 * The result is only so that they cannot be left out. */
float multiply_and_add(double operations);

#endif
