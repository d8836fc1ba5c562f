#include "cli/commands.h"
#include "cli/console.h"
#include "nn/kernels/kernels.h"

rf_status run_doctor(workbench *w, rf_error *err)
{
    const char *vector_unit = rf_kernels_available(0)->name,
               *better = rf_openblas_better_kernel();
    if (better)
        console_warn(
            "OpenBLAS runs its slow %s kernel; set OPENBLAS_CORETYPE=%s",
            rf_openblas_kernel(), better);
    if (w->options.json)
        return console_json(
            json_pack("{ss sI ss ss ss sb sb}", "version", RF_VERSION,
                      "threads", (json_int_t)rf_pool_threads(w->pool),
                      "vector_unit", vector_unit, "blas", rf_openblas_version(),
                      "blas_kernel", rf_openblas_kernel(), "cuda", false, "mpi",
                      false),
            err);
    console_row("version", RF_VERSION);
    console_row("threads", "%zu", rf_pool_threads(w->pool));
    console_row("vector unit", "%s", vector_unit);
    console_row("BLAS", "%s", rf_openblas_version());
    console_row("BLAS kernel", "%s", rf_openblas_kernel());
    console_row("CUDA", "not in this build");
    console_row("MPI", "not in this build");
    return RF_OK;
}
