title: Why does FixMatch generalise better? The multi-view experiment
description: >-
  Each class of this synthetic data has two features, and either is enough. Supervised training learns
  one of them and fails on half of the images that show only one. FixMatch does the same in Phase I.
  In Phase II its pseudo-labels pass the threshold, the strong view sometimes hides the learnt feature,
  and the other must be learnt too. A reconstruction of the theory in SA-FixMatch (Li et al., ICLR 2025).

recipe: multiview
seeds: 5
trials: 0  # the theory holds all settings equal

arms:
  labels_only: {label: Labels only, method: labels_only}
  no_removal:
    label: FixMatch, no feature removed
    method: fixmatch
    settings: {cutout: 0}
    ticks: [Pseudo-labels]
  fixmatch: {label: FixMatch, method: fixmatch, ticks: [Pseudo-labels, Feature removal]}
  sa_fixmatch:
    label: SA-FixMatch
    method: fixmatch+sa_cutout
    ticks: [Pseudo-labels, Feature removal, Of the learnt feature]

report:
  baseline: labels_only
  reference: fixmatch
  metrics: [single_view.accuracy, multi_view.accuracy]
  ticks: [Pseudo-labels, Feature removal, Of the learnt feature]
  plots:
    - title: Phase I and Phase II
      curves:
        validation.single_view.accuracy: Accuracy on single-view images (%)
        features.learnt: Features learnt, of 20
        features.stronger: Φ of each class's stronger feature
        features.weaker: Φ of each class's weaker feature
      marks: {phase_two_step: Phase II starts}
      caption: >-
        Phase II starts when over half of the pool passes the threshold. Φ sums the kernels' positive
        components along a feature, which counts as learnt above 1.

profiles:
  quick:
    settings: {steps: 3000, learning_rate: 4, labelled_batch: 32, unlabelled_batch: 48}
  gpu: &both_starts
    axes:
      start:
        random: {}
        planted: {backbone: patch_network_planted, steps: 8000}
  paper: *both_starts
