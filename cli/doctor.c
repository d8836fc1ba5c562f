#include "backends/module.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "nn/kernels/kernels.h"

/* What there is, or else why there is none. */
typedef struct {
    bool works;
    rf_error note;
    json_t *gpus;
} finding;

static rf_status list_gpus(finding *f)
{
    const void *table;
    size_t count;
    RF_TRY(rf_module_load(&table, "cuda", &f->note));
    const rf_cuda_module *cuda = table;
    RF_TRY(cuda->count(&count, &f->note));
    for (size_t i = 0; i < count; i++) {
        rf_gpu gpu;
        RF_TRY(cuda->describe(&gpu, i, &f->note));
        f->gpus = rf_json_append(
            f->gpus, json_pack("{so sI}", "name", rf_json_of_text(gpu.name),
                               "memory_bytes", (json_int_t)gpu.memory_bytes));
    }
    rf_error_set(&f->note, "%zu GPU%s", count, count == 1 ? "" : "s");
    return RF_OK;
}

static finding find_mpi(void)
{
    finding f = {0};
    const void *table;
    f.works = rf_module_load(&table, "mpi", &f.note) == RF_OK;
    if (f.works)
        rf_error_set(&f.note, "%s", ((const rf_mpi_module *)table)->version());
    return f;
}

static void show_gpus(const json_t *gpus)
{
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        const json_t *gpu = json_array_get(gpus, i);
        console_row(" ", "cuda:%zu  %s, %.0f GiB", i,
                    json_string_value(json_object_get(gpu, "name")),
                    rf_json_number_at(gpu, "memory_bytes") / 0x1p30);
    }
}

static rf_status run_doctor(workbench *w, rf_error *err)
{
    const char *vector_unit = rf_kernels_available(0)->name,
               *better = rf_openblas_better_kernel();
    if (better)
        console_warn(
            "OpenBLAS runs its slow %s kernel; set OPENBLAS_CORETYPE=%s",
            rf_openblas_kernel(), better);
    finding cuda = {.gpus = json_array()}, mpi = find_mpi();
    cuda.works = list_gpus(&cuda) == RF_OK;
    if (w->options.json)
        return console_json(
            json_pack("{ss sI ss ss ss sb ss so sb ss}", "version", RF_VERSION,
                      "threads", (json_int_t)rf_pool_threads(w->pool),
                      "vector_unit", vector_unit, "blas", rf_openblas_version(),
                      "blas_kernel", rf_openblas_kernel(), "cuda", cuda.works,
                      "cuda_note", cuda.note.message, "gpus", cuda.gpus, "mpi",
                      mpi.works, "mpi_note", mpi.note.message),
            err);
    console_row("version", RF_VERSION);
    console_row("threads", "%zu", rf_pool_threads(w->pool));
    console_row("vector unit", "%s", vector_unit);
    console_row("BLAS", "%s", rf_openblas_version());
    console_row("BLAS kernel", "%s", rf_openblas_kernel());
    console_row("CUDA", "%s%s", cuda.works ? "" : "none: ", cuda.note.message);
    show_gpus(cuda.gpus);
    json_decref(cuda.gpus);
    console_row("MPI", "%s%s", mpi.works ? "" : "none: ", mpi.note.message);
    return RF_OK;
}

const command doctor_command = {
    "doctor",
    DOCTOR,
    run_doctor,
    "[RUN.yaml]",
    "show what this build and this machine offer",
    "Put its output in a bug report.",
    {"--json"},
};
