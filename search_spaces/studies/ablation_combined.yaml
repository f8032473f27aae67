title: Do DST, SAW, HyperMatch and SA-CutOut add up?
description: >-
  Each of the four was published as an addition to FixMatch on its own. Here they meet on long-tailed
  data: each alone, all four, and all but one, so that every part's effect is measured twice, on plain
  FixMatch and on top of the other three. No paper has figures for this.

settings: {cutout: 0.5}

search:
  learning_rate: {spread: 3}
  threshold: {low: 0.5, high: 0.95}
  unlabelled_weight: {spread: 3}
  hypermatch.top_k: [1, 2, 3]
  saw.smoothing: {low: 0.0, high: 1.0}
  dst.head_depth: [1, 2, 3]
# Every arm has the same number of trials, so the larger ones search no more than they must.
pinned: [hypermatch.weight, hypermatch.gmm_threshold, sa_cutout.start, sa_cutout.side]

arms:
  labels_only:
    label: Labels only
    method: labels_only
  fixmatch:
    label: FixMatch
    method: fixmatch
  dst:
    label: FixMatch + DST
    method: fixmatch+dst
    ticks: [DST]
  saw:
    label: FixMatch + SAW
    method: fixmatch+saw
    ticks: [SAW]
  hypermatch:
    label: FixMatch + HyperMatch
    method: fixmatch+hypermatch
    ticks: [HyperMatch]
  sa_cutout:
    label: FixMatch + SA-CutOut
    method: fixmatch+sa_cutout
    ticks: [SA-CutOut]
  all_but_dst:
    label: All but DST
    method: fixmatch+saw+hypermatch+sa_cutout
    ticks: [SAW, HyperMatch, SA-CutOut]
  all_but_saw:
    label: All but SAW
    method: fixmatch+dst+hypermatch+sa_cutout
    ticks: [DST, HyperMatch, SA-CutOut]
  all_but_hypermatch:
    label: All but HyperMatch
    method: fixmatch+dst+saw+sa_cutout
    ticks: [DST, SAW, SA-CutOut]
  all_but_sa_cutout:
    label: All but SA-CutOut
    method: fixmatch+dst+saw+hypermatch
    ticks: [DST, SAW, HyperMatch]
  all_four:
    label: All four
    method: fixmatch+dst+saw+hypermatch+sa_cutout
    ticks: [DST, SAW, HyperMatch, SA-CutOut]

report:
  baseline: labels_only
  reference: fixmatch
  metrics: [balanced_accuracy, geometric_mean, minority_accuracy]
  ticks: [DST, SAW, HyperMatch, SA-CutOut]
  tables:
    - title: Recall by class size
      columns: {majority_accuracy: Majority, middle_accuracy: Middle, minority_accuracy: Minority}
      note: The thirds of the classes with most, middling and fewest labels.
  plots:
    - title: Where the pseudo-labels go
      kind: by_class
      curves:
        pseudo.class_share: Fraction of the accepted pseudo-labels (%)
        validation.recall: Validation recall (%)
      caption: The first class has the most images, and the last the fewest.

profiles:
  quick:
    trials: 10
    settings: {labels_per_class: 20, imbalance: 20, unlabelled: rest}
    search:
      threshold: {low: 0.3, high: 0.95}
    embedded_data:
      settings: {unlabelled_per_class: 80, steps: 500}
      search:
        threshold: {low: 0.5, high: 0.95}
  gpu:
    trials: 8
    recipe: gpu_imbalance
  paper:  # SAW's protocol, the only one of the four with imbalance
    trials: 12
    recipe: paper_imbalance
