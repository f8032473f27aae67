title: Does DST help other self-training methods?
description: >-
  Five methods, each with and without Debiased Self-Training (Chen et al., NeurIPS 2022). The base
  method still makes the targets; a separate head learns from them, and a worst-case head is added.
  The authors released code for DST on FixMatch only, so the other four are reconstructed.

arms:
  labels_only:
    label: Baseline
    method: labels_only
    published: {"supervised, 400": 48.2, "moco, 400": 46.5}
  mean_teacher:
    label: Mean Teacher
    method: mean_teacher
    ticks: [Mean Teacher]
    published: {"supervised, 400": 56.0, "supervised, 1000": 67.0, "moco, 400": 51.3, "moco, 1000": 63.5}
  dst_mean_teacher:
    label: DST (Mean Teacher)
    method: mean_teacher+dst
    ticks: [Mean Teacher, DST]
    published: {"supervised, 400": 62.7, "supervised, 1000": 70.7, "moco, 400": 60.7, "moco, 1000": 69.3}
  noisy_student:
    label: Noisy Student
    method: noisy_student
    ticks: [Noisy Student]
    published: {"supervised, 400": 52.8, "supervised, 1000": 64.3, "moco, 400": 55.6, "moco, 1000": 65.8}
  dst_noisy_student:
    label: DST (Noisy Student)
    method: noisy_student+dst
    ticks: [Noisy Student, DST]
    published: {"supervised, 400": 68.9, "supervised, 1000": 74.8, "moco, 400": 66.6, "moco, 1000": 75.2}
  dividemix:
    label: DivideMix
    method: dividemix
    ticks: [DivideMix]
    published: {"supervised, 400": 55.8, "supervised, 1000": 67.5, "moco, 400": 53.6, "moco, 1000": 64.9}
  dst_dividemix:
    label: DST (DivideMix)
    method: dividemix+dst
    ticks: [DivideMix, DST]
    published: {"supervised, 400": 69.1, "supervised, 1000": 75.1, "moco, 400": 65.0, "moco, 1000": 74.2}
  fixmatch:
    label: FixMatch
    method: fixmatch
    ticks: [FixMatch]
    published: {"supervised, 400": 53.1, "supervised, 1000": 67.8, "moco, 400": 51.4, "moco, 1000": 64.2}
  dst_fixmatch:
    label: DST (FixMatch)
    method: fixmatch+dst
    ticks: [FixMatch, DST]
    published: {"supervised, 400": 70.4, "supervised, 1000": 75.6, "moco, 400": 68.2, "moco, 1000": 76.8}
  flexmatch:
    label: FlexMatch
    method: flexmatch
    ticks: [FlexMatch]
    published: {"supervised, 400": 63.4, "supervised, 1000": 71.2, "moco, 400": 60.2, "moco, 1000": 71.1}
  dst_flexmatch:
    label: DST (FlexMatch)
    method: flexmatch+dst
    ticks: [FlexMatch, DST]
    published: {"supervised, 400": 71.2, "supervised, 1000": 77.3, "moco, 400": 68.9, "moco, 1000": 77.5}

report:
  baseline: labels_only
  reference: labels_only
  # With the base as a tick, each DST arm differs by one tick from its own base alone.
  ticks: [Mean Teacher, Noisy Student, DivideMix, FixMatch, FlexMatch, DST]
  published_setting: >-
    Chen et al. 2022: CIFAR-100 with 400 or 1000 labels, a ResNet-50 with supervised or MoCo weights,
    best test checkpoint.

profiles:
  quick:
    trials: 0
    settings: {steps: 350}
  gpu:
    trials: 4
    settings: {steps: 1000}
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
      labels:
        400: {labels_per_class: 4}
        1000: {labels_per_class: 10}
