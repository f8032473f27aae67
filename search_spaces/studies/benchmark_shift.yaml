title: Which method is safe when the pool comes from another domain?
description: >-
  The VisDA-2017 table of Bidirectional Adaptation (Jia et al., ICML 2023). The labels and the test
  images come from one domain, and the unlabeled pool from the other. In the paper, only UASD and
  Bidirectional Adaptation do as well as training on the labels alone.

arms:
  labels_only:
    label: Supervised
    method: labels_only
    published:
      150, synthetic: 85.33
      150, real: 78.50
      300, synthetic: 89.64
      300, real: 81.81
      600, synthetic: 92.20
      600, real: 84.13
  mean_teacher:
    label: Mean Teacher
    method: mean_teacher
    published:
      150, synthetic: 84.15
      150, real: 73.68
      300, synthetic: 86.90
      300, real: 76.90
      600, synthetic: 89.05
      600, real: 79.86
  fixmatch:
    label: FixMatch
    method: fixmatch
    published:
      150, synthetic: 78.46
      150, real: 67.10
      300, synthetic: 82.88
      300, real: 71.74
      600, synthetic: 87.68
      600, real: 79.54
  flexmatch:
    label: FlexMatch
    method: flexmatch
    published:
      150, synthetic: 83.43
      150, real: 67.90
      300, synthetic: 88.09
      300, real: 75.17
      600, synthetic: 90.11
      600, real: 79.28
  uasd:
    label: UASD
    method: uasd
    published:
      150, synthetic: 85.58
      150, real: 78.59
      300, synthetic: 89.58
      300, real: 81.82
      600, synthetic: 92.29
      600, real: 84.04
  cafa:
    label: CAFA
    method: cafa
    published:
      150, synthetic: 83.95
      150, real: 72.89
      300, synthetic: 87.81
      300, real: 76.48
      600, synthetic: 89.84
      600, real: 78.63
  bda:
    label: BDA
    method: bda
    published:
      150, synthetic: 85.92
      150, real: 79.15
      300, synthetic: 89.85
      300, real: 82.27
      600, synthetic: 92.46
      600, real: 84.28

axes:
  label_count:
    150: {labels: 150}
    300: {labels: 300}
    600: {labels: 600}
  labelled_domain:
    synthetic: {domain: synthetic, unlabelled_domain: real}
    real: {domain: real, unlabelled_domain: synthetic}

report:
  baseline: labels_only
  reference: labels_only
  published_setting: >-
    Jia et al. 2023: VisDA-2017, that many labels from the domain named, a pre-trained ResNet-50, the
    final model, tested on all the rest of that domain. We read their S/R as labels from synthetic.

profiles:
  quick:
    trials: 0
    settings: {data: digits_shift, labels: 30, unlabelled_batch: 32}
    # Domains are counted in alphabetical order, so that these also fit a directory of DOMAIN/CLASS/.
    axes:
      labelled_domain: &both_directions
        first: {domain: 0, unlabelled_domain: 1}
        second: {domain: 1, unlabelled_domain: 0}
  gpu:
    trials: 4
    settings: {data: visda2017, neck: 256, steps: 1000}
    axes:
      label_count:
        150: {labels: 150}
      labelled_domain: *both_directions
  paper:
    recipe: paper_shift
    seeds: 5
    arms:
      bda:  # each of its two phases has a baseline's steps
        settings: {steps: 4000, schedule: constant}
