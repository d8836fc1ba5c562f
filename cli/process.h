/* What both programs do as processes: signals, output, and the exit status. */
#ifndef RF_CLI_PROCESS_H
#define RF_CLI_PROCESS_H

#include <stdatomic.h>
#include <sys/types.h>

#include "core/error.h"

void process_begin(void);

/* From this call on, Ctrl-C, SIGTERM and SIGHUP set the flag that it returns,
 * so that a command can stop at a safe point. They also cancel `client`, unless
 * that is NULL. A second Ctrl-C or SIGTERM kills. */
const atomic_bool *catch_interruptions(rf_client *client);

/* For a command that runs as a service: if such a signal is what ended it, logs
 * that and returns RF_OK. Otherwise it returns `st`. */
rf_status process_accept_stop(rf_status st, const rf_error *err);

/* That flag, which a job of several ranks also sets when it breaks. */
atomic_bool *process_alarm(void);

/* After a fork, with system calls only. The child ends with its parent, and
 * leaves Ctrl-C to it. */
void process_become_child(pid_t parent);

/* Returns `st`, unless that is RF_OK and the results could not be written. */
rf_status process_flush(rf_status st, rf_error *err);

static inline int process_exit_status(rf_status st)
{
    return st == RF_OK ? 0 : st == RF_EINVAL || st == RF_EREFUSED ? 2 : 1;
}

#endif
