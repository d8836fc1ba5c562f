#include "formats/sum_tree.h"

#include <math.h>

#include "core/memory.h"

/* The items below a node weigh sum * exp(log_scale) together. */
typedef struct {
    double sum, log_scale;
    double left_share;
} node;

/* Node 1 is the root, and the children of node i are 2i and 2i + 1. */
struct rf_sum_tree {
    size_t leaves; /* a power of two */
    node nodes[];
};

rf_status rf_sum_tree_create(rf_sum_tree **out, size_t count, rf_error *err)
{
    size_t leaves = 1;
    while (leaves < count)
        leaves *= 2;
    rf_sum_tree *tree = rf_calloc(sizeof *tree + 2 * leaves * sizeof(node), 1);
    if (!tree)
        return rf_fail_nomem(err);
    tree->leaves = leaves;
    for (size_t item = 0; item < leaves; item++)
        rf_sum_tree_set(tree, item, -INFINITY);
    *out = tree;
    return RF_OK;
}

void rf_sum_tree_destroy(rf_sum_tree *tree)
{
    free(tree);
}

void rf_sum_tree_set(rf_sum_tree *tree, size_t item, double log_weight)
{
    tree->nodes[tree->leaves + item] = (node){1, log_weight};
}

static double rescaled(const node *n, double log_scale)
{
    return n->log_scale == log_scale ? n->sum
                                     : n->sum * exp(n->log_scale - log_scale);
}

static void add_children(rf_sum_tree *tree, size_t at)
{
    const node *children = &tree->nodes[2 * at];
    double log_scale = fmax(children[0].log_scale, children[1].log_scale),
           left = rescaled(&children[0], log_scale),
           sum = left + rescaled(&children[1], log_scale);
    tree->nodes[at] = (node){sum, log_scale, left / sum};
}

void rf_sum_tree_build(rf_sum_tree *tree)
{
    for (size_t at = tree->leaves - 1; at > 0; at--)
        add_children(tree, at);
}

void rf_sum_tree_remove(rf_sum_tree *tree, size_t item)
{
    rf_sum_tree_set(tree, item, -INFINITY);
    for (size_t at = (tree->leaves + item) / 2; at > 0; at /= 2)
        add_children(tree, at);
}

bool rf_sum_tree_find(size_t *item, const rf_sum_tree *tree, double quantile,
                      double margin)
{
    double low = 0, high = 1;
    size_t at = 1;
    while (at < tree->leaves) {
        double border = low + (high - low) * tree->nodes[at].left_share;
        bool right = quantile > border;
        *(right ? &low : &high) = border;
        at = 2 * at + right;
    }
    *item = at - tree->leaves;
    return quantile - low > margin && high - quantile > margin;
}
