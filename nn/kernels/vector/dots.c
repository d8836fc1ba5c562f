/* a b^T as dot products of rows, which packs nothing and wastes no lanes on a
 * thin side. Each sum ends with a reduction across lanes, so rows must be long.
 */
#include "nn/kernels/vector/vector.h"

/* A tile of c, each element with a vector of partial sums. */
#define ROWS (RF_WIDE_FILE ? 6 : 3)
#define COLS 4

INLINE quad fold_to_quad(vec v)
{
    quad parts[LANES / 4];
    memcpy(parts, &v, sizeof v);
    for (size_t i = 1; i < LANES / 4; i++)
        parts[0] += parts[i];
    return parts[0];
}

INLINE quad add_neighbours(quad left, quad right)
{
    return __builtin_shufflevector(left, right, 0, 2, 4, 6) +
           __builtin_shufflevector(left, right, 1, 3, 5, 7);
}

INLINE quad reduce(const vec sums[COLS])
{
    return add_neighbours(
        add_neighbours(fold_to_quad(sums[0]), fold_to_quad(sums[1])),
        add_neighbours(fold_to_quad(sums[2]), fold_to_quad(sums[3])));
}

INLINE void add_products(vec sums[ROWS][COLS], const float *a[ROWS],
                         const float *b[COLS], size_t at, size_t lanes)
{
    vec left[ROWS];
    EACH (i, ROWS)
        left[i] = load_some(a[i] + at, lanes);
    EACH (j, COLS) {
        vec right = load_some(b[j] + at, lanes);
        EACH (i, ROWS)
            sums[i][j] += left[i] * right;
    }
}

/* Past an edge of c the tile repeats the last row or column, and drops that. */
static void multiply_tile(const rf_gemm *g, size_t row, size_t col)
{
    const float *a[ROWS], *b[COLS];
    EACH (i, ROWS)
        a[i] = g->a + rf_min(row + i, g->m - 1) * g->k;
    EACH (j, COLS)
        b[j] = g->b + rf_min(col + j, g->n - 1) * g->k;

    vec sums[ROWS][COLS];
    EACH (i, ROWS)
        EACH (j, COLS)
            sums[i][j] = (vec){0};
    size_t whole = g->k - g->k % LANES, cols = rf_min(COLS, g->n - col);
    for (size_t at = 0; at < whole; at += LANES)
        add_products(sums, a, b, at, LANES);
    if (whole < g->k)
        add_products(sums, a, b, whole, g->k % LANES);

    EACH (i, ROWS) {
        if (row + i >= g->m)
            break;
        quad sum = reduce(sums[i]);
        float *c = g->c + (row + i) * g->n + col;
        if (cols == COLS && !g->accumulate)
            *(quad *)c = sum;
        else
            for (size_t j = 0; j < cols; j++)
                c[j] = g->accumulate ? c[j] + sum[j] : sum[j];
    }
}

/* The larger operand is read once, while the other stays in cache. */
void RF_FOR_ISA(rf_dots)(const rf_gemm *g)
{
    if (g->m > g->n)
        for (size_t row = 0; row < g->m; row += ROWS)
            for (size_t col = 0; col < g->n; col += COLS)
                multiply_tile(g, row, col);
    else
        for (size_t col = 0; col < g->n; col += COLS)
            for (size_t row = 0; row < g->m; row += ROWS)
                multiply_tile(g, row, col);
}
