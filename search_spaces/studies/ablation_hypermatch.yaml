title: Which parts of HyperMatch help?
description: >-
  A contrastive loss on pseudo-labels pulls a wrongly labeled image towards the wrong class. HyperMatch
  (Zhou et al., CVPR 2023) calibrates the predictions, lets a Gaussian mixture tell clean pseudo-labels
  from noisy ones, and pulls each noisy image towards its K likeliest classes. The arms climb the authors'
  ladder one part at a time; tuning sweeps K, both thresholds and the contrastive weight.

search:
  learning_rate: {spread: 3}
  threshold: {low: 0.5, high: 0.95}
  hypermatch.weight: {spread: 5}
  hypermatch.top_k: [2, 3]
  hypermatch.gmm_threshold: {low: 0.3, high: 0.9}
pinned: [unlabelled_weight]

arms:
  labels_only: {label: Labels only, method: labels_only}
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {cifar100-400: 51.15, cifar100-2500: 71.71}
  instance:
    label: Instance contrast
    method: fixmatch+hypermatch
    settings:
      # Stating a setting that an arm does not use keeps it out of that arm's search.
      hypermatch: &top_class {calibration: false, partition: all_clean, top_k: 1, gmm_threshold: 0.6}
      hypermatch.pairs: instance
  class:
    label: Class contrast
    method: fixmatch+hypermatch
    settings: {hypermatch: *top_class, hypermatch.reweight: false}
    ticks: [Class positives]
  relaxed:
    label: Relaxed contrast
    method: fixmatch+hypermatch
    settings:
      hypermatch: &all_relaxed {calibration: false, partition: all_noisy, gmm_threshold: 0.6}
      hypermatch.reweight: false
    ticks: [Class positives, Hyper-class]
  relaxed_weighted:
    label: Relaxed contrast, weighted
    method: fixmatch+hypermatch
    settings: {hypermatch: *all_relaxed}
    ticks: [Class positives, Hyper-class, Score weights]
  uncalibrated:
    label: HyperMatch without calibration
    method: fixmatch+hypermatch
    settings: {hypermatch.calibration: false}
    ticks: [Class positives, Hyper-class, Score weights, Mixture]
  top_1:
    label: HyperMatch, K = 1
    method: fixmatch+hypermatch
    settings: {hypermatch: {top_k: 1, gmm_threshold: 0.6}}
    ticks: [Class positives, Score weights, Calibration]
  hypermatch:
    label: HyperMatch
    method: fixmatch+hypermatch
    ticks: &all_parts [Class positives, Hyper-class, Score weights, Mixture, Calibration]
    published: {cifar100-400: 63.01, cifar100-2500: 76.45}
  top_3: &whole
    label: HyperMatch, K = 3
    method: fixmatch+hypermatch
    settings: {hypermatch.top_k: 3}
    ticks: *all_parts

report:
  baseline: labels_only
  reference: fixmatch
  subject: hypermatch
  ticks: *all_parts
  published_setting: "Zhou et al. 2023: CIFAR-100 with 400 or 2,500 labels, WRN-28-8, best test checkpoint."
  plots:
    - title: Accuracy of clean and noisy pseudo-labels
      curves:
        hypermatch.clean.quality: Clean, top-1 (%)
        hypermatch.clean_top_k.quality: Clean, top-K (%)
        hypermatch.noisy.quality: Noisy, top-1 (%)
        hypermatch.noisy_top_k.quality: Noisy, top-K (%)
      caption: >-
        The method rests on two things: clean pseudo-labels are right more often than noisy ones, and
        going from one class to K gains far more on the noisy ones. An arm without the mixture counts
        every image as clean, or every one as noisy.
    - title: The partition
      curves:
        hypermatch.clean.quantity: Images counted as clean (%)
      caption: Two components always split a batch, even when every pseudo-label in it is right.
    - title: Class distribution of clean and noisy pseudo-labels
      kind: by_class
      curves:
        hypermatch.clean.class_share: Fraction of the clean ones (%)
        hypermatch.noisy.class_share: Fraction of the noisy ones (%)
      caption: A class that is rare among the clean pseudo-labels has only the noisy ones to learn from.

profiles:
  quick:
    search: {threshold: {low: 0.3, high: 0.95}}  # the default is 0.5 on frozen features
    # Two similar classes a digit, so a wrong pseudo-label often has the true class second.
    embedded_data:
      recipe: digits_short
      seeds: 10
      trials: 0
      tuning_draws: 2
      settings: {data: digits_styles}
  gpu:
    recipe: gpu_scratch
    settings: {steps: 3000, randaugment: hypermatch, operations: 2, hypermatch.group_size: 112}
  paper:
    settings:
      data: cifar100
      backbone: wrn_28_8
      randaugment: hypermatch
      operations: 2
      steps: 524288
      weight_decay: 0.001
      hypermatch.group_size: 112  # the published runs contrasted each of four GPUs' images apart
    axes:
      task:
        cifar100-400: {labels_per_class: 4}
        cifar100-2500: {labels_per_class: 25}
    # This profile does not tune, so its sweeps are arms.
    arms:
      top_5: {<<: *whole, label: "HyperMatch, K = 5", settings: {hypermatch.top_k: 5}}
      gmm_0.3: {<<: *whole, label: "HyperMatch, τ_gmm = 0.3", settings: {hypermatch.gmm_threshold: 0.3}}
      gmm_0.9: {<<: *whole, label: "HyperMatch, τ_gmm = 0.9", settings: {hypermatch.gmm_threshold: 0.9}}
      threshold_0.6: {<<: *whole, label: "HyperMatch, τ = 0.6", settings: {threshold: 0.6}}
      threshold_0.8: {<<: *whole, label: "HyperMatch, τ = 0.8", settings: {threshold: 0.8}}
      weight_0.5: {<<: *whole, label: "HyperMatch, λ_c = 0.5", settings: {hypermatch.weight: 0.5}}
      weight_2: {<<: *whole, label: "HyperMatch, λ_c = 2", settings: {hypermatch.weight: 2}}
      accepted:
        label: HyperMatch, clean if above τ
        method: fixmatch+hypermatch
        settings: {hypermatch.partition: accepted}
        ticks: [Class positives, Hyper-class, Score weights, Calibration]
