title: Does it help to hide what the network looks at?
description: >-
  SA-CutOut (Li et al., ICLR 2025; a reconstruction) puts the strong view's Cutout where Grad-CAM points.
  Its box is also larger than ordinary Cutout's, so one control places the same box at random. With the
  labeled images as the only pool, a gain comes from the objective and not from more images; the other
  control shows how much of that is strong augmentation alone.

settings: {diagnostics: grad_cam, cutout: 0.5}

axes:
  pool:
    all: {unlabelled: all}
    labelled: {unlabelled: labelled}

arms:
  labels_only: {label: Labels only, method: labels_only}
  strong_labels:
    label: Labels only, with a strong view
    method: labels_only
    settings: {strong_labelled_weight: 1}
    ticks: [Strong view]
  fixmatch: {label: FixMatch, method: fixmatch, ticks: [Strong view, Pseudo-labels]}
  random_box:
    label: FixMatch, same box at random
    method: fixmatch+sa_cutout
    settings: {sa_cutout.placement: random}
    ticks: [Strong view, Pseudo-labels, Fixed-size box]
  sa_fixmatch:
    label: SA-FixMatch
    method: fixmatch+sa_cutout
    ticks: [Strong view, Pseudo-labels, Fixed-size box, Placed by attention]

report:
  baseline: labels_only
  reference: fixmatch
  ticks: [Strong view, Pseudo-labels, Fixed-size box, Placed by attention]

profiles:
  quick:
    trials: 3
    search:
      threshold: {low: 0.3, high: 0.95}
      sa_cutout.start: {low: 0.0, high: 0.9}
      sa_cutout.side: {low: 0.25, high: 0.75}
    # A marker gives the class away in every training image, and half of the held-out images lack it.
    embedded_data:
      recipe: digits_short
      seeds: 12
      trials: 0
      tuning_draws: 2
      settings: {data: digits_marked, labels_per_class: 4, sa_cutout.start: 0.5}
  gpu:
    recipe: gpu_scratch
  paper:
    settings: {steps: 300000}
    axes:
      pool:
        all: {unlabelled: all}
        labelled: {unlabelled: labelled}
      task:
        stl10-40: &stl10 {data: stl10, backbone: wrn_37_2, image_size: 96, labels_per_class: 4}
        stl10-250: {<<: *stl10, labels_per_class: 25}
        stl10-1000: {<<: *stl10, labels_per_class: 100}
        cifar100-400: &cifar100 {data: cifar100, backbone: wrn_28_8, weight_decay: 0.001, labels_per_class: 4}
        cifar100-2500: {<<: *cifar100, labels_per_class: 25}
        cifar100-10000: {<<: *cifar100, labels_per_class: 100}
        imagenet-100000:
          {data: imagenet, backbone: resnet50, weights: random, image_size: 224, crop: resized, labels_per_class: 100}
    arms:
      labels_only:
        published:
          all, stl10-250: 38.83
          all, stl10-1000: 64.08
          all, imagenet-100000: 44.62
          labelled, stl10-40: 19.93
          labelled, stl10-250: 44.06
          labelled, stl10-1000: 67.29
          labelled, cifar100-400: 9.87
          labelled, cifar100-2500: 40.98
          labelled, cifar100-10000: 63.48
          labelled, imagenet-100000: 41.82
      fixmatch:
        published:
          all, stl10-250: 88.73
          all, stl10-1000: 93.45
          all, imagenet-100000: 50.80
          labelled, stl10-40: 38.88
          labelled, stl10-250: 64.70
          labelled, stl10-1000: 79.15
          labelled, cifar100-400: 18.58
          labelled, cifar100-2500: 47.20
          labelled, cifar100-10000: 67.94
          labelled, imagenet-100000: 43.34
      sa_fixmatch:
        published:
          all, stl10-40: 71.81
          all, stl10-250: 89.45
          all, stl10-1000: 94.04
          all, imagenet-100000: 52.18
          labelled, stl10-40: 40.25
          labelled, stl10-250: 65.85
          labelled, stl10-1000: 79.74
          labelled, cifar100-400: 19.72
          labelled, cifar100-2500: 47.71
          labelled, cifar100-10000: 68.30
          labelled, imagenet-100000: 44.88
    report:
      published_setting: Li et al. 2025, from scratch; only the figures legible in their talk.
