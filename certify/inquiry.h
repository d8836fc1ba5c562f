/* What the parts of a verifier share. */
#ifndef RF_CERTIFY_INQUIRY_H
#define RF_CERTIFY_INQUIRY_H

#include "certify/bounds.h"
#include "certify/verify.h"

/* Up to so many, branch and bound halves the box. */
#define RF_FEW_INPUTS 10

struct rf_verifier {
    rf_circuit *circuit;
    rf_witness *witness;
    rf_verify_options options;
    rf_team team;
    size_t inputs, outputs, threads;
    rf_walk walks[RF_MAX_THREADS];
    rf_bounds spares[RF_MAX_THREADS]; /* for a point, or a part of the box */
    rf_bounds bounds;                 /* of the whole box */
    float *inner; /* (2, inputs): the ends of the floats within the box */
    double *told; /* (outputs), by the witness */
};

/* One hazard, as it is being settled. */
typedef struct {
    rf_verifier *verifier;
    const rf_hazard *hazard;
    uint64_t key;
    double deadline_s;
    size_t most_atoms; /* of a clause */

    rf_clause *open; /* those that may still hold */
    double *least;   /* the bound of each, and room to fill their last block */
    size_t open_count;
    double proved; /* the least bound of the others */

    rf_ruling ruling;
    float *input;
} rf_inquiry;

/* An input that is unsafe in float64, as a block reports it to the team. */
typedef struct {
    double value; /* of the clause that holds best; 0 or less if `found` */
    bool found;
    float input[];
} rf_lead;

static inline size_t rf_lead_bytes(const rf_verifier *v)
{
    return sizeof(rf_lead) + (v->inputs + v->inputs % 2) * sizeof(float);
}

/* Moves the walk's inputs to floats within the box, evaluates them, and keeps
 * the best in a lead, which starts zeroed. */
rf_status rf_lead_try(rf_lead *lead, const rf_inquiry *q, rf_walk *walk,
                      rf_error *err);

/* On every rank: rules RF_SAT if the witness agrees with the lead. */
rf_status rf_lead_follow(rf_inquiry *q, const rf_lead *lead, rf_error *err);

/* Projected gradient descent, on every rank: toward whichever open clause is
 * nearest, or toward each in turn. */
rf_status rf_attack_any(rf_inquiry *q, rf_error *err);
rf_status rf_attack_each(rf_inquiry *q, rf_error *err);

/* Tries many inputs at random, which suits a network with few. */
rf_status rf_attack_blindly(rf_inquiry *q, rf_error *err);

/* Branch and bound on the open clauses, on every rank: by halving the box, or
 * by fixing the signs of ReLUs. */
rf_status rf_split_inputs(rf_inquiry *q, rf_error *err);
rf_status rf_split_relus(rf_inquiry *q, rf_error *err);

#endif
