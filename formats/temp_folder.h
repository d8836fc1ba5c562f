/* A private folder under $TMPDIR that does not outlive its process.
 *
 * While one exists, this handles whichever of SIGHUP, SIGINT and SIGTERM still
 * has its default action: it removes the folders, and then takes that action. A
 * signal that the program ignores or handles itself is left alone. */
#ifndef RF_FORMATS_TEMP_FOLDER_H
#define RF_FORMATS_TEMP_FOLDER_H

#include <sys/types.h>

#include "core/file.h"

#define RF_TEMP_FOLDER_MAX_DEPTH 64 /* what lies deeper is not removed */

typedef struct rf_temp_folder {
    rf_path path;

    /* Create its contents through this, and never by path: then nothing can
     * bring it back while a signal on another thread removes it. */
    int fd;

    struct rf_temp_folder *next; /* private */
} rf_temp_folder;

rf_status rf_temp_folder_create(rf_temp_folder **out, rf_error *err);

/* Removes it, with all that it holds. */
void rf_temp_folder_destroy(rf_temp_folder *folder);

/* Removes the folders of a child that has been killed and waited for. */
void rf_temp_folder_sweep(pid_t child);

#endif
