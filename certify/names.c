/* The words for this folder's choices, apart so that refract-client can read
 * any run file without the code behind them. */
#include "certify/verify.h"

const char *const rf_split_names[] = {"rows", "fsdp", "tp", NULL};
const char *const rf_proof_names[] = {"ibp",   "crown-ibp", "crown",
                                      "alpha", "bab",       NULL};
const char *const rf_arithmetic_names[] = {"float32", "real", NULL};
const char *const rf_answer_names[] = {"unknown", "unsat", "sat", NULL};
