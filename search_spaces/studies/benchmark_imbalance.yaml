title: SAW, DARP and CReST on long-tailed data
description: >-
  The comparison of Lai et al. (ICML 2022), on FixMatch, ReMixMatch, and ReMixMatch*, which aligns to an
  estimate of the pool's class distribution. A column such as 100_to_50 has labels whose largest class
  is 100 times their smallest, and a pool where it is 50 times. CReST's generations and ReMixMatch*'s
  estimate come out of the same steps that every arm has. Logit adjustment and SimPro are later baselines.

settings:
  remixmatch.running_mean: window
  remixmatch.ramp: 1
  remixmatch_star.running_mean: window
  remixmatch_star.ramp: 1

axes:
  ratios:
    100_to_1: {imbalance: 100, unlabelled_imbalance: 1, darp.prior: estimated}
    100_to_50: {imbalance: 100, unlabelled_imbalance: 50, darp.prior: estimated}
    100_to_150: {imbalance: 100, unlabelled_imbalance: 150, darp.prior: estimated}
    50_to_50: {imbalance: 50, darp.prior: labelled}
    100_to_100: {imbalance: 100, darp.prior: labelled}
    150_to_150: {imbalance: 150, darp.prior: labelled}

arms:
  labels_only:
    label: Labels only
    method: labels_only
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {"100_to_1, bACC": 68.9, "100_to_1, GM": 42.8}
  fixmatch_darp:
    label: FixMatch + DARP
    method: fixmatch+darp
    published: {"100_to_1, bACC": 85.4, "100_to_1, GM": 85.0}
  fixmatch_crest:
    label: FixMatch + CReST
    method: fixmatch+crest
    published: {"100_to_1, bACC": 60.2, "100_to_1, GM": 35.9}
  fixmatch_saw:
    label: FixMatch + SAW
    method: fixmatch+saw
    published: {"100_to_1, bACC": 83.9, "100_to_1, GM": 83.3}
  fixmatch_logit_adjustment:
    label: FixMatch + logit adjustment
    method: fixmatch+logit_adjustment
  fixmatch_simpro:
    label: FixMatch + SimPro
    method: fixmatch+simpro
  remixmatch:
    label: ReMixMatch
    method: remixmatch
    published: {"100_to_1, bACC": 48.3, "100_to_1, GM": 19.5}
  remixmatch_darp:
    label: ReMixMatch + DARP
    method: remixmatch+darp
  remixmatch_crest:
    label: ReMixMatch + CReST
    method: remixmatch+crest
  remixmatch_saw:
    label: ReMixMatch + SAW
    method: remixmatch+saw
    settings: {align: false}  # as in the authors' launch script
  remixmatch_star:
    label: ReMixMatch*
    method: remixmatch_star
    published: {"100_to_1, bACC": 85.0, "100_to_1, GM": 84.3}
  remixmatch_star_darp:
    label: ReMixMatch* + DARP
    method: remixmatch_star+darp
    published: {"100_to_1, bACC": 89.7, "100_to_1, GM": 89.4}
  remixmatch_star_crest:
    label: ReMixMatch* + CReST
    method: remixmatch_star+crest
    published: {"100_to_1, bACC": 45.9, "100_to_1, GM": 20.1}
  remixmatch_star_saw:
    label: ReMixMatch* + SAW
    method: remixmatch_star+saw
    published: {"100_to_1, bACC": 88.3, "100_to_1, GM": 88.9}

report:
  baseline: labels_only
  reference: fixmatch
  metrics: [balanced_accuracy, geometric_mean, reversed.accuracy, reversed.geometric_mean]
  published_setting: >-
    Lai et al. 2022: CIFAR-10 with 1500 labeled and 3000 unlabeled images in the largest class,
    WRN-28-2, two strong views, mean of the last 20 epochs. What they print as bACC on the reversed test
    set is plain accuracy. A GM above its bACC is impossible, and quoted as printed.
  tables:
    - title: Recall by class size
      columns: {majority_accuracy: Majority, middle_accuracy: Middle, minority_accuracy: Minority}
      note: The thirds of the classes with most, middling and fewest labels.

profiles:
  quick:
    trials: 0
    settings:
      labels_per_class: 20
      unlabelled_per_class: 80
      unlabelled: rest
      steps: 500
      unlabelled_batch: 16
      remixmatch_star.estimation: 0.25
    axes:
      ratios:
        20_to_1: {imbalance: 20, unlabelled_imbalance: 1, darp.prior: estimated}
  gpu:
    trials: 0
    recipe: gpu_scratch
    settings:
      labels_per_class: 1500
      unlabelled_per_class: 3000
      validation_per_class: 50
      unlabelled_batch: 64
    axes:
      ratios:
        100_to_1: {imbalance: 100, unlabelled_imbalance: 1, darp.prior: estimated}
  paper:
    recipe: paper_imbalance
    arms:
      fixmatch:
        published:
          "100_to_50, bACC": 73.9
          "100_to_50, GM": 70.5
          "100_to_150, bACC": 69.6
          "100_to_150, GM": 62.6
          "50_to_50, reversed accuracy": 70.5
          "50_to_50, reversed GM": 82.2
          "100_to_100, reversed accuracy": 51.0
          "100_to_100, reversed GM": 71.5
          "150_to_150, reversed accuracy": 38.5
          "150_to_150, reversed GM": 63.4
      fixmatch_darp:
        published:
          "100_to_50, bACC": 77.3
          "100_to_50, GM": 75.5
          "100_to_150, bACC": 72.9
          "100_to_150, GM": 69.5
          "50_to_50, reversed accuracy": 72.2
          "50_to_50, reversed GM": 82.8
          "100_to_100, reversed accuracy": 57.6
          "100_to_100, reversed GM": 74.8
          "150_to_150, reversed accuracy": 46.5
          "150_to_150, reversed GM": 68.1
      fixmatch_crest:
        published:
          "100_to_50, bACC": 65.8
          "100_to_50, GM": 67.1
          "100_to_150, bACC": 60.1
          "100_to_150, GM": 51.4
          "50_to_50, reversed accuracy": 69.4
          "50_to_50, reversed GM": 80.1
          "100_to_100, reversed accuracy": 52.4
          "100_to_100, reversed GM": 70.3
          "150_to_150, reversed accuracy": 42.9
          "150_to_150, reversed GM": 67.4
      fixmatch_saw:
        published:
          "100_to_50, bACC": 81.5
          "100_to_50, GM": 80.9
          "100_to_150, bACC": 76.8
          "100_to_150, GM": 75.4
          "50_to_50, reversed accuracy": 78.7
          "50_to_50, reversed GM": 84.2
          "100_to_100, reversed accuracy": 64.3
          "100_to_100, reversed GM": 76.4
          "150_to_150, reversed accuracy": 57.5
          "150_to_150, reversed GM": 70.5
      remixmatch:
        published:
          "100_to_50, bACC": 75.1
          "100_to_50, GM": 71.9
          "100_to_150, bACC": 72.5
          "100_to_150, GM": 68.2
          "50_to_50, reversed accuracy": 71.0
          "50_to_50, reversed GM": 83.5
          "100_to_100, reversed accuracy": 54.7
          "100_to_100, reversed GM": 74.4
          "150_to_150, reversed accuracy": 41.5
          "150_to_150, reversed GM": 66.4
      remixmatch_darp:
        published:
          "50_to_50, reversed accuracy": 66.9
          "50_to_50, reversed GM": 80.5
          "100_to_100, reversed accuracy": 49.7
          "100_to_100, reversed GM": 70.5
          "150_to_150, reversed accuracy": 35.8
          "150_to_150, reversed GM": 60.9
      remixmatch_crest:
        published:
          "50_to_50, reversed accuracy": 64.3
          "50_to_50, reversed GM": 75.7
          "100_to_100, reversed accuracy": 51.2
          "100_to_100, reversed GM": 72.1
          "150_to_150, reversed accuracy": 39.2
          "150_to_150, reversed GM": 65.8
      remixmatch_saw:
        settings: &argmax_counts {saw.estimate: latest}  # as published
        published:
          "50_to_50, reversed accuracy": 86.3
          "50_to_50, reversed GM": 86.1
          "100_to_100, reversed accuracy": 77.0
          "100_to_100, reversed GM": 76.0
          "150_to_150, reversed accuracy": 71.5
          "150_to_150, reversed GM": 68.9
      remixmatch_star:
        published:
          "100_to_50, bACC": 77.0
          "100_to_50, GM": 74.7
          "100_to_150, bACC": 72.8
          "100_to_150, GM": 68.8
      remixmatch_star_darp:
        published:
          "100_to_50, bACC": 77.4
          "100_to_50, GM": 75.0
          "100_to_150, bACC": 73.2
          "100_to_150, GM": 69.2
      remixmatch_star_crest:
        published:
          "100_to_50, bACC": 70.2
          "100_to_50, GM": 65.8
          "100_to_150, bACC": 65.4
          "100_to_150, GM": 62.9
      remixmatch_star_saw:
        settings: *argmax_counts
        published:
          "100_to_50, bACC": 80.3
          "100_to_50, GM": 79.6
          "100_to_150, bACC": 74.0
          "100_to_150, GM": 72.4
