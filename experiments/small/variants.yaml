# One change each to a run of strategies.yaml at keep 0.1.
rounds: 60
eval-every: 0
record: cut
guard: 0
sweep:
  seed: [1, 2]
  variant:
    top-n, keep 0.05, half the spectrum: {strategy: top-n, keep: 0.05, svd: "randomized:0.5"}
    collective, keep 0.05, half the spectrum: {strategy: collective, keep: 0.05, svd: "randomized:0.5"}
    unbiased, no ClipLR: {strategy: unbiased, clip-lr: 0}
    unbiased, no clipping at all: {strategy: unbiased, clip-lr: 0, clip-norm: 0}
    unbiased, ClipLR alone: {strategy: unbiased, clip-norm: 0}
    collective, systematic: {strategy: collective, sampler: systematic}
    schatten-4: {strategy: schatten-4}
  rule:
    factors: {aggregate: factors, lr: 0.1}
    fedhm: {aggregate: fedhm, lr: 0.03}
