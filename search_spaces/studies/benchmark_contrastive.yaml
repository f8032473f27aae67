title: Do contrastive and graph methods beat FixMatch?
description: >-
  The standard table of HyperMatch (Zhou et al., CVPR 2023), from random weights. All arms take the same
  number of steps at their default settings, SSWPL's pre-training included; --trials tunes them equally.
  The published gaps between the leading rows are under two points, which a short run cannot resolve.

trials: 0

arms:
  labels_only: {label: Labels only, method: labels_only}
  mixmatch:
    label: MixMatch
    method: mixmatch
    published:
      cifar10-40: 52.46
      cifar10-250: 88.95
      cifar10-4000: 93.58
      cifar100-400: 32.39
      cifar100-2500: 60.06
      cifar100-10000: 71.69
      stl10-1000: 38.02
  remixmatch:
    label: ReMixMatch
    method: remixmatch
    published:
      cifar10-40: 80.90
      cifar10-250: 94.56
      cifar10-4000: 95.28
      cifar100-400: 55.72
      cifar100-2500: 72.57
      cifar100-10000: 76.97
  sswpl:
    label: SSWPL
    method: sswpl
    published: {cifar100-2500: 73.48, cifar100-10000: 79.12}
  laplacenet:
    label: LaplaceNet
    method: laplacenet
    published: {cifar10-4000: 95.35, cifar100-2500: 68.36, cifar100-10000: 73.40}
  fixmatch:
    label: FixMatch (RA)
    method: fixmatch
    published:
      cifar10-40: 86.19
      cifar10-250: 94.93
      cifar10-4000: 95.74
      cifar100-400: 51.15
      cifar100-2500: 71.71
      cifar100-10000: 77.40
      stl10-1000: 65.38
  comatch:
    label: CoMatch
    method: comatch
    published:
      cifar10-40: 93.09
      cifar10-250: 95.09
      cifar10-4000: 95.44
      cifar100-400: 58.11
      cifar100-2500: 71.63
      cifar100-10000: 79.14
      stl10-1000: 79.80
  simmatch:
    label: SimMatch
    method: simmatch
    published:
      cifar10-40: 94.40
      cifar10-250: 95.16
      cifar10-4000: 96.04
      cifar100-400: 62.19
      cifar100-2500: 74.93
      cifar100-10000: 79.42
  ccssl:
    label: CCSSL
    method: fixmatch+ccssl
    published:
      cifar10-40: 90.83
      cifar10-250: 94.86
      cifar10-4000: 95.54
      cifar100-400: 61.19
      cifar100-2500: 75.7
      cifar100-10000: 80.68
      stl10-1000: 80.01
  hypermatch:
    label: HyperMatch
    method: fixmatch+hypermatch
    published:
      cifar10-40: 93.92
      cifar10-250: 95.01
      cifar10-4000: 96.05
      cifar100-400: 63.01
      cifar100-2500: 76.45
      cifar100-10000: 81.09
      stl10-1000: 82.98

report:
  baseline: labels_only
  reference: fixmatch
  published_setting: >-
    Zhou et al. 2023, by data set and number of labels. Other methods' rows are quoted from earlier papers,
    each with its own protocol; LaplaceNet's under cifar100-2500 is probably for 4,000 labels.

profiles:
  quick:
    settings: {steps: 500, weights: random}
  gpu:
    recipe: gpu_scratch
    settings: {randaugment: hypermatch, operations: 2}
  paper:
    settings: {steps: 524288, randaugment: hypermatch, operations: 2, weight_decay: 0.001}
    axes:
      task:
        cifar10-40: {data: cifar10, labels_per_class: 4}
        cifar10-250: {data: cifar10, labels_per_class: 25}
        cifar10-4000: {data: cifar10, labels_per_class: 400}
        cifar100-400: &cifar100
          data: cifar100
          labels_per_class: 4
          backbone: wrn_28_8
          mixmatch.unlabelled_weight: 150
          laplacenet.mixup_alpha: 0.5
          # The published runs contrasted each of four GPUs' images apart.
          ccssl.group_size: 112
          hypermatch.group_size: 112
        cifar100-2500: {<<: *cifar100, labels_per_class: 25}
        cifar100-10000: {<<: *cifar100, labels_per_class: 100}
        stl10-1000:
          data: stl10
          labels_per_class: 100
          backbone: resnet18
          weights: random
          image_size: 96
          cutout: 0.167  # 16 px
          weight_decay: 0.0005
          comatch: {graph_weight: 5, projection_width: 2048, projection_slope: 0}
          ccssl: &resnet_head {projection_width: 2048, projection_slope: 0}
          hypermatch: *resnet_head
    arms:
      mixmatch: &equal_batches {settings: {unlabelled_batch: 64}}
      remixmatch: *equal_batches
      # Its CIFAR-10 protocol.
      laplacenet:
        settings: {labelled_batch: 48, unlabelled_batch: 252, weight_decay: 0.0005, decay_all: true, ema: 0,
          randaugment: fixmatch}
