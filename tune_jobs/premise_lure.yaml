# Our own task for MRRC's premise: each method's defaults, and the winner of an equal search
env: lure
seeds: 7
search: {trials: 8, seeds: 1}
grid:
  algorithm: [mrrc, mrrc_no_irr, mrrc_no_mnr, irat, qmix, shaped, lightly_shaped]
per_algorithm:
  shaped: {algorithm: mrrc_no_irr, training: {shaping: 1}}
  lightly_shaped: {algorithm: mrrc_no_irr, training: {shaping: 0.1}}
