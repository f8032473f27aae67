title: Which parts of Debiased Self-Training help?
description: >-
  FixMatch trains the head that makes its pseudo-labels on those same labels, so classes that start
  strong gain and weak ones fade: the Matthew effect. DST (Chen et al., NeurIPS 2022) moves that
  training to a separate pseudo head, and adds a worst-case head that the features learn to defeat.

search:
  learning_rate: {spread: 3}
  threshold: {low: 0.5, high: 0.95}
  unlabelled_weight: {spread: 3}

arms:
  labels_only:
    label: Labels only
    method: labels_only
    published: {Supervised weights: 48.2, MoCo weights: 46.5}
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {Supervised weights: 53.1, MoCo weights: 51.4}
  mutual_learning:
    label: Mutual Learning
    method: mutual_learning
    ticks: [Multiple heads]
    published: {Supervised weights: 53.4, MoCo weights: 52.5}
  linear_pseudo_head:
    label: Linear pseudo head
    method: fixmatch+dst
    settings: {dst.head_depth: 1, dst.worst_case: false}
    ticks: [Multiple heads, Linear pseudo head]
    published: {Supervised weights: 58.2, MoCo weights: 59.0}
  nonlinear_pseudo_head:
    label: Nonlinear pseudo head
    method: fixmatch+dst
    settings: {dst.worst_case: false}
    search: {dst.head_depth: [2, 3]}
    ticks: [Multiple heads, Nonlinear pseudo head]
    published: {Supervised weights: 60.6, MoCo weights: 60.9}
  dst:
    label: DST
    method: fixmatch+dst
    search: {dst.head_depth: [2, 3]}
    ticks: [Multiple heads, Nonlinear pseudo head, Worst-case head]
    published: {Supervised weights: 70.4, MoCo weights: 68.2}

report:
  baseline: labels_only
  reference: fixmatch
  ticks: [Multiple heads, Linear pseudo head, Nonlinear pseudo head, Worst-case head]
  published_setting: >-
    Chen et al. 2022: CIFAR-100, 4 labels a class, a pre-trained ResNet-50, best test checkpoint.
  plots:
    - title: The worst-case head
      curves:
        dst.worst_case_error: Disagreement with the pseudo-labels (fraction)
        dst.worst_case_loss: Cross-entropy, unlabeled − labeled
      caption: >-
        The worst-case head tries to be right on labeled images and wrong on unlabeled ones.
        Both curves fall when the features leave it no room to do so.

profiles:
  quick:
    search: {threshold: {low: 0.3, high: 0.95}}  # the default is 0.5 on frozen features
    # With two labels a class FixMatch improves every class, so there is no bias for DST to remove.
    embedded_data:
      recipe: digits_short
      seeds: 14
      trials: 3
      tuning_draws: 2
      settings: {labels_per_class: 1}
  paper:
    recipe: paper_finetune
    axes:
      pretraining:
        supervised: {}
        moco:
          weights: https://dl.fbaipublicfiles.com/moco/moco_checkpoints/moco_v2_800ep/moco_v2_800ep_pretrain.pth.tar
          learning_rate: 0.001
          schedule: cosine
          dst.labelled_weight: 1
