/* The files that belong to a run, which no other command may write. */
#ifndef RF_FORMATS_RUN_FOLDER_H
#define RF_FORMATS_RUN_FOLDER_H

#include "core/file.h"

/* Fails if `path`, with its links followed, is a file that some run keeps in
 * its folder or will write there later, or lies in one of a run's subfolders.
 * Other names in a run's folder are free. */
rf_status rf_run_folder_check_output(const char *path, rf_error *err);

/* Fails if one of the files of the run in `folder` is a link to `path`, which
 * `path` alone cannot show. A folder that holds no run passes. */
rf_status rf_run_folder_check_links(const char *folder, const char *path,
                                    rf_error *err);

#endif
