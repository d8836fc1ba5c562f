/* A matrix product for the shapes of training: one side often thin, and none
 * large enough to repay packing both operands.
 *
 * A block of b is packed into panels, PANEL columns wide, that stay in L2. A
 * tile of c, up to ROWS by PANEL, stays in registers while its rows of a, which
 * stay in L1, are broadcast against one panel after another. */
#include "nn/kernels/vector/vector.h"

#define ROWS 6
#if RF_WIDE_FILE
#define VECTORS 4 /* 24 sums, of 32 registers */
#else
#define VECTORS 2 /* 12 sums, of 16 registers */
#endif
#define PANEL (VECTORS * LANES)

#define DEPTH ((size_t)256)     /* the most rows of b in a block */
#define BLOCK RF_GEMM_WORKSPACE /* the most floats in it */

/* Packing does not repay itself with few rows of a, or if b fits in L1. Then b
 * is read where it lies. */
#define IN_PLACE_ROWS ((size_t)3 * ROWS)
#define CACHED ((size_t)8192)

/* As many rows of an operand as the processor can prefetch side by side. */
#define STREAMS ((size_t)32)
#define LONG_ROW ((size_t)512)

/* Some rows of c, as wide as `panels` panels or as `cols`, which is less. */
typedef struct {
    float *c;
    const float *a, *b;
    size_t ldc, ldb;
    size_t a_row, a_step; /* from a[i][p] to a[i + 1][p] and to a[i][p + 1] */
    size_t b_panel;       /* from one panel to the next */
    size_t depth, panels, cols;
    bool accumulate;
} band;

typedef vec tile[ROWS][VECTORS];

INLINE void add_outer(tile sum, const float *a, size_t a_row, const float *b,
                      size_t rows, size_t vectors)
{
    vec row[VECTORS];
    EACH (j, vectors)
        row[j] = load(b + j * LANES);
    EACH (i, rows)
        EACH (j, vectors)
            sum[i][j] += a[i * a_row] * row[j];
}

INLINE void sum_tile(tile sum, const band *t, const float *b, size_t rows,
                     size_t vectors)
{
    EACH (i, rows)
        EACH (j, vectors)
            sum[i][j] = (vec){0};

    const float *a = t->a;
    size_t a_row = t->a_row, a_step = t->a_step, ldb = t->ldb;
    for (size_t pairs = t->depth / 2; pairs > 0; pairs--)
        EACH (turn, 2) {
            add_outer(sum, a, a_row, b, rows, vectors);
            a += a_step;
            b += ldb;
        }
    if (t->depth % 2)
        add_outer(sum, a, a_row, b, rows, vectors);
}

/* The last vector of each row has only `last` lanes. */
INLINE void store_tile(float *c, tile sum, const band *t, size_t rows,
                       size_t vectors, size_t last)
{
    size_t ldc = t->ldc;
    bool accumulate = t->accumulate;
    EACH (i, rows)
        EACH (j, vectors) {
            size_t count = j + 1 < vectors ? LANES : last;
            if (accumulate)
                sum[i][j] += load_some(c + i * ldc + j * LANES, count);
            store_some(c + i * ldc + j * LANES, sum[i][j], count);
        }
}

INLINE void multiply_panels(const band *t, size_t rows)
{
    for (size_t panel = 0; panel < t->panels; panel++) {
        float *c = t->c + panel * PANEL;
        EACH (i, rows)
            __builtin_prefetch(c + i * t->ldc + PANEL - 1, 1);
        tile sum;
        sum_tile(sum, t, t->b + panel * t->b_panel, rows, VECTORS);
        store_tile(c, sum, t, rows, VECTORS, LANES);
    }
}

INLINE void multiply_edge(const band *t, size_t rows)
{
    EACH (whole, VECTORS)
        if (whole == (t->cols - 1) / LANES) {
            tile sum;
            sum_tile(sum, t, t->b, rows, whole + 1);
            store_tile(t->c, sum, t, rows, whole + 1, t->cols - whole * LANES);
        }
}

/* Each shape of tile gets its own code, with every sum in a register. */
__attribute__((noinline)) static void run_panels(const band *t, size_t rows)
{
    EACH (fewer, ROWS)
        if (rows == ROWS - fewer)
            multiply_panels(t, ROWS - fewer);
}

__attribute__((noinline)) static void run_edge(const band *t, size_t rows)
{
    EACH (fewer, ROWS)
        if (rows == ROWS - fewer)
            multiply_edge(t, ROWS - fewer);
}

/* panels (cols / PANEL, depth, PANEL) from b (depth, cols), padded with 0. */
static void pack(float *panels, const float *b, size_t ldb, size_t depth,
                 size_t cols)
{
    size_t whole = cols - cols % LANES;
    for (size_t p = 0; p < depth; p++, b += ldb, panels += PANEL) {
        for (size_t j = 0; j < whole; j += LANES)
            store(panels + j / PANEL * PANEL * depth + j % PANEL, load(b + j));
        if (whole < cols) {
            float *edge =
                panels + whole / PANEL * PANEL * depth + whole % PANEL;
            store(edge, (vec){0});
            copy_short(edge, b + whole, cols - whole);
        }
    }
}

INLINE void transpose_4x4(float *to, const float *from, size_t ld)
{
    quad r0 = *(const quad *)from, r1 = *(const quad *)(from + ld);
    quad r2 = *(const quad *)(from + 2 * ld),
         r3 = *(const quad *)(from + 3 * ld);
    quad low01 = __builtin_shufflevector(r0, r1, 0, 4, 1, 5);
    quad low23 = __builtin_shufflevector(r2, r3, 0, 4, 1, 5);
    quad high01 = __builtin_shufflevector(r0, r1, 2, 6, 3, 7);
    quad high23 = __builtin_shufflevector(r2, r3, 2, 6, 3, 7);
    *(quad *)to = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *(quad *)(to + PANEL) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *(quad *)(to + 2 * PANEL) =
        __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *(quad *)(to + 3 * PANEL) =
        __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

/* The same panels from b stored as (cols, depth). */
static void pack_transposed(float *panels, const float *b, size_t ldb,
                            size_t depth, size_t cols)
{
    for (size_t j = 0; j < rf_round_up(cols, LANES); j += 4) {
        float *to = panels + j / PANEL * PANEL * depth + j % PANEL;
        size_t p = 0;
        for (; j + 4 <= cols && p + 4 <= depth; p += 4)
            transpose_4x4(to + p * PANEL, b + j * ldb + p, ldb);
        for (size_t rest = p; rest < depth; rest++)
            *(quad *)(to + rest * PANEL) = (quad){0};
        for (size_t i = j; i < rf_min(j + 4, cols); i++)
            for (size_t rest = p; rest < depth; rest++)
                to[rest * PANEL + i - j] = b[i * ldb + rest];
    }
}

/* The size of the fewest equal parts, of at most `limit`, that cover `total`.
 */
static size_t even_part(size_t total, size_t limit)
{
    return rf_ceil_div(total, rf_ceil_div(total, limit));
}

static bool reads_in_place(const rf_gemm *g)
{
    return !g->transpose_b && (g->m <= IN_PLACE_ROWS || g->k * g->n <= CACHED);
}

/* Adds the product over rows [p, p + depth) and columns [j, j + cols) of b. */
static void multiply_block(const rf_gemm *g, float *workspace, size_t p,
                           size_t depth, size_t j, size_t cols)
{
    band whole = {
        .b = workspace,
        .ldc = g->n,
        .ldb = PANEL,
        .a_row = g->transpose_a ? 1 : g->k,
        .a_step = g->transpose_a ? g->m : 1,
        .b_panel = depth * PANEL,
        .depth = depth,
        .panels = cols / PANEL,
        .cols = cols % PANEL,
        .accumulate = g->accumulate || p > 0,
    };
    size_t edge_at = cols - whole.cols;
    band edge = whole;
    edge.b = workspace + edge_at * depth;

    const float *b = g->b + (g->transpose_b ? j * g->k + p : p * g->n + j);
    if (g->transpose_b) {
        pack_transposed(workspace, b, g->k, depth, cols);
    } else if (!reads_in_place(g)) {
        pack(workspace, b, g->n, depth, cols);
    } else {
        whole.b = b;
        whole.ldb = g->n;
        whole.b_panel = PANEL;
        edge.b = workspace;
        if (edge.cols)
            pack(workspace, b + edge_at, g->n, depth, edge.cols);
    }

    for (size_t i = 0, rows; i < g->m; i += rows) {
        /* 4 + 3 rows keep the multipliers busier than 6 + 1. */
        size_t left = g->m - i;
        rows = left >= 2 * ROWS ? ROWS : left > ROWS ? (left + 1) / 2 : left;
        whole.a = edge.a = g->a + i * whole.a_row + p * whole.a_step;
        whole.c = g->c + i * g->n + j;
        edge.c = whole.c + edge_at;
        if (whole.panels)
            run_panels(&whole, rows);
        if (edge.cols)
            run_edge(&edge, rows);
    }
}

/* Packing b costs more the thinner a side is, and the reduction that ends each
 * dot product the shorter the rows are. */
static bool suits_dots(const rf_gemm *g)
{
    size_t thin = rf_min(g->m, g->n);
    return g->transpose_b && !g->transpose_a && g->k >= 8 * LANES &&
           thin <= 8 * LANES && 4 * thin <= g->k;
}

void RF_FOR_ISA(rf_gemm)(const rf_gemm *g, float *workspace)
{
    if (suits_dots(g)) {
        RF_FOR_ISA(rf_dots)(g);
        return;
    }
    bool streams = (reads_in_place(g) && g->n >= LONG_ROW) ||
                   (g->transpose_a && g->m * g->n <= 2 * CACHED);
    size_t depth = even_part(g->k, streams ? STREAMS : DEPTH);
    size_t cols =
        even_part(rf_ceil_div(g->n, PANEL), BLOCK / (depth * PANEL)) * PANEL;
    for (size_t p = 0; p < g->k; p += depth)
        for (size_t j = 0; j < g->n; j += cols)
            multiply_block(g, workspace, p, rf_min(depth, g->k - p), j,
                           rf_min(cols, g->n - j));
}
