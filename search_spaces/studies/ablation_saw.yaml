title: How far should SAW's class weights go?
description: >-
  Trained on long-tailed labels, FixMatch gives few pseudo-labels to the rare classes and loses them.
  SAW (Lai et al., ICML 2022) weights both losses by smoothed inverse class size, which it estimates for
  the pool from the pseudo-labels. Smoothing runs from uniform weights at 0, which is FixMatch exactly,
  to inverse frequency at 1. The pool has the labels' long tail, none, or the reverse of it.

search:
  learning_rate: {spread: 3}
  threshold: {low: 0.5, high: 0.95}
  unlabelled_weight: {spread: 3}

axes:
  pool:
    equal: {imbalance: 100, unlabelled_imbalance: 100}
    balanced: {imbalance: 100, unlabelled_imbalance: 1}
    reversed: {imbalance: 100, unlabelled_imbalance: -100}

arms:
  labels_only:
    label: Labels only
    method: labels_only
  fixmatch:
    label: FixMatch (smoothing 0)
    method: fixmatch
    published:
      "balanced, bACC": 68.9
      "balanced, GM": 42.8
      "equal, accuracy on the reversed test": 51.0
      "equal, GM on the reversed test": 71.5
  labelled_loss_only:
    label: SAW on the labeled loss only
    method: fixmatch+saw
    settings: {saw.smoothing: 0.5, saw.estimate: uniform}
  unlabelled_loss_only:
    label: SAW on the unlabeled loss only
    method: fixmatch+saw
    settings: {saw.smoothing: 0.5, saw.labelled: false}
  smoothing_0.1:
    label: SAW, smoothing 0.1
    method: fixmatch+saw
    settings: {saw.smoothing: 0.1}
  smoothing_0.25:
    label: SAW, smoothing 0.25
    method: fixmatch+saw
    settings: {saw.smoothing: 0.25}
  saw:
    label: SAW, smoothing 0.5 (the authors')
    method: fixmatch+saw
    settings: {saw.smoothing: 0.5}
    published:
      "balanced, bACC": 83.9
      "balanced, GM": 83.3
      "equal, accuracy on the reversed test": 64.3
      "equal, GM on the reversed test": 76.4
  inverse_frequency:
    label: SAW, smoothing 1 (inverse frequency)
    method: fixmatch+saw
    settings: {saw.smoothing: 1}

report:
  baseline: labels_only
  reference: fixmatch
  subject: saw
  metrics: [balanced_accuracy, geometric_mean, minority_accuracy]
  published_setting: >-
    Lai et al. 2022: CIFAR-10 with 1500 labels in the largest class and 15 in the smallest, WRN-28-2,
    mean of the last 20 epochs.
  tables:
    - title: Three test sets
      columns:
        balanced_accuracy: Balanced, bACC
        geometric_mean: Balanced, GM
        matching.accuracy: Matching, accuracy
        matching.balanced_accuracy: Matching, bACC
        matching.geometric_mean: Matching, GM
        reversed.accuracy: Reversed, accuracy
        reversed.balanced_accuracy: Reversed, bACC
        reversed.geometric_mean: Reversed, GM
      note: >-
        The matching test set has the labels' long tail, and the reversed one its mirror image. Only
        accuracy depends on those proportions; bACC and GM are merely noisier with fewer images.
    - title: Recall by class size
      columns: {majority_accuracy: Majority, middle_accuracy: Middle, minority_accuracy: Minority}
      note: The thirds of the classes with most, middling and fewest labels.
  plots:
    - title: Class weights at the end
      kind: by_class
      curves:
        saw.labelled_weights: Weight in the labeled loss
        saw.unlabelled_weights: Weight in the unlabeled loss
        saw.pool_share: Estimated fraction of the pool
        validation.recall: Validation recall (%)
      caption: A class with hardly any pseudo-labels takes most of the weight.
    - title: How the weights shrink the unlabeled loss
      curves: {saw.loss_scale: Mean weight of a pool image}
      caption: >-
        Weights average 1 over classes, so less over a long-tailed pool. With SGD that acts as a lower
        learning rate; saw.normalise=images removes the effect.

profiles:
  quick:
    settings: {labels_per_class: 20, unlabelled: rest}
    search: {threshold: {low: 0.3, high: 0.95}}  # the default is 0.5 on frozen features
    axes:
      pool:
        equal: {imbalance: 20, unlabelled_imbalance: 20}
        balanced: {imbalance: 20, unlabelled_imbalance: 1}
        reversed: {imbalance: 20, unlabelled_imbalance: -20}
    arms: &tuned  # not in `paper`, which does not tune
      tuned_smoothing:
        label: SAW, smoothing tuned
        method: fixmatch+saw
        search: {saw.smoothing: {low: 0.0, high: 1.0}}
    embedded_data:
      recipe: digits_short
      seeds: 7
      trials: 0
      tuning_draws: 2
      settings: {unlabelled_per_class: 80}
      arms: {tuned_smoothing: null}
  gpu:
    arms: *tuned
    trials: 4
    recipe: gpu_imbalance
  paper:
    recipe: paper_imbalance
