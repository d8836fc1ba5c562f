/* A matrix product for the shapes of training: one side often thin, and none
 * large enough to repay packing both operands.
 *
 * A block of b is packed into panels, PANEL columns wide, that stay in L2. A
 * tile of c, up to ROWS by PANEL, stays in registers while its rows of a, which
 * stay in L1, are broadcast against one panel after another. */
#include "nn/kernels/vector/vector.h"

#define ROWS 6
#if RF_LANES == 16 || defined(__aarch64__)
#define VECTORS 4 /* 24 sums, of 32 registers */
#else
#define VECTORS 2 /* 12 sums, of 16 registers */
#endif
#define PANEL (VECTORS * LANES)

#define DEPTH ((size_t)256)       /* the most rows of b in a block */
#define BLOCK ((size_t)32 * 1024) /* the most floats in it */

_Static_assert(BLOCK + DEPTH * ROWS <= RF_GEMM_WORKSPACE,
               "the workspace holds a block of b and a tile's rows of a");

typedef struct {
    float *c;
    const float *a, *b;
    size_t ldc, ldb;
    size_t a_row, a_step; /* from a[i][p] to a[i + 1][p] and to a[i][p + 1] */
    size_t depth, cols;
    bool accumulate;
} tile;

INLINE void multiply_tile(const tile *t, size_t rows, size_t vectors)
{
    vec sum[ROWS][VECTORS];
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (size_t j = 0; j < vectors; j++)
            sum[i][j] = (vec){0};

    const float *a = t->a, *b = t->b;
    size_t a_row = t->a_row, a_step = t->a_step, ldb = t->ldb;
#pragma GCC unroll 2
    for (size_t left = t->depth; left > 0; left--, a += a_step, b += ldb)
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++)
#pragma GCC unroll 4
            for (size_t j = 0; j < vectors; j++)
                sum[i][j] += a[i * a_row] * load(b + j * LANES);

    size_t ldc = t->ldc, last = t->cols - (vectors - 1) * LANES;
    bool accumulate = t->accumulate;
    float *c = t->c;
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++, c += ldc)
#pragma GCC unroll 4
        for (size_t j = 0; j < vectors; j++) {
            size_t count = j + 1 < vectors ? LANES : last;
            if (accumulate)
                sum[i][j] += load_some(c + j * LANES, count);
            store_some(c + j * LANES, sum[i][j], count);
        }
}

INLINE void multiply_rows(const tile *t, size_t rows)
{
    size_t vectors = (t->cols + LANES - 1) / LANES;
    if (vectors == 1)
        multiply_tile(t, rows, 1);
#if VECTORS == 4
    else if (vectors == 2)
        multiply_tile(t, rows, 2);
    else if (vectors == 3)
        multiply_tile(t, rows, 3);
#endif
    else
        multiply_tile(t, rows, VECTORS);
}

/* Each shape of tile gets its own code, with every sum in a register. */
__attribute__((noinline)) static void multiply(const tile *t, size_t rows)
{
    if (rows == 6)
        multiply_rows(t, 6);
    else if (rows == 5)
        multiply_rows(t, 5);
    else if (rows == 4)
        multiply_rows(t, 4);
    else if (rows == 3)
        multiply_rows(t, 3);
    else if (rows == 2)
        multiply_rows(t, 2);
    else
        multiply_rows(t, 1);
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

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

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

/* Adds the product over rows [p, p + depth) and columns [j, j + cols) of b. */
static void multiply_block(const rf_gemm *g, float *workspace, size_t p,
                           size_t depth, size_t j, size_t cols)
{
    /* With few rows of a, a panel is not used often enough to repay packing. */
    size_t in_place =
        !g->transpose_b && g->m <= 3 * ROWS ? cols - cols % LANES : 0;
    if (in_place < cols)
        in_place -= in_place % PANEL;
    if (g->transpose_b)
        pack_transposed(workspace, g->b + j * g->k + p, g->k, depth, cols);
    else if (in_place < cols)
        pack(workspace, g->b + p * g->n + j + in_place, g->n, depth,
             cols - in_place);

    tile t = {
        .ldc = g->n,
        .a_row = g->transpose_a ? 1 : g->k,
        .a_step = g->transpose_a ? g->m : 1,
        .depth = depth,
        .accumulate = g->accumulate || p > 0,
    };
    for (size_t i = 0, rows; i < g->m; i += rows) {
        /* 4 + 3 rows keep the multipliers busier than 6 + 1. */
        size_t left = g->m - i;
        rows = left >= 2 * ROWS ? ROWS : left > ROWS ? (left + 1) / 2 : left;
        t.a = g->a + i * t.a_row + p * t.a_step;
        for (size_t at = 0; at < cols; at += PANEL) {
            t.c = g->c + i * g->n + j + at;
            t.cols = rf_min(PANEL, cols - at);
            t.b = at < in_place ? g->b + p * g->n + j + at
                                : workspace + (at - in_place) * depth;
            t.ldb = at < in_place ? g->n : PANEL;
            multiply(&t, rows);
        }
    }
}

void RF_FOR_ISA(rf_gemm)(const rf_gemm *g, float *workspace)
{
    size_t depth = even_part(g->k, DEPTH);
    size_t cols =
        even_part(rf_ceil_div(g->n, PANEL), BLOCK / (depth * PANEL)) * PANEL;
    for (size_t p = 0; p < g->k; p += depth)
        for (size_t j = 0; j < g->n; j += cols)
            multiply_block(g, workspace, p, rf_min(depth, g->k - p), j,
                           rf_min(cols, g->n - j));
}
