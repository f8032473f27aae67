title: What if the unlabeled images include other classes?
description: >-
  The Semi-iNat table of HyperMatch (Zhou et al., CVPR 2023). Labels and test images come from the known
  classes only, while the pool also holds unmarked images of other classes. The shorter profiles hide some
  classes of a small data set, and vary their fraction of a pool of fixed size.

trials: 0
settings: {ccssl.gate: pair}

arms:
  labels_only:
    label: Supervised
    method: labels_only
    published: {scratch: 19.09, moco: 34.96}
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {scratch: 21.41, moco: 40.3}
  comatch:
    label: CoMatch
    method: comatch
    published: {scratch: 20.94, moco: 38.94}
  ccssl_fixmatch:
    label: CCSSL (FixMatch)
    method: fixmatch+ccssl
    published: {scratch: 31.21, moco: 41.28}
  ccssl_comatch:
    label: CCSSL (CoMatch)
    method: comatch+ccssl
    published: {scratch: 24.12, moco: 39.85}
  hypermatch:
    label: HyperMatch (FixMatch)
    method: fixmatch+hypermatch
    published: {scratch: 33.47, moco: 42.57}

report:
  baseline: labels_only
  reference: fixmatch
  published_setting: >-
    Zhou et al. 2023: Semi-iNat 2021's validation split, ResNet-50 from scratch or from MoCo on iNaturalist
    images. HyperMatch's MoCo run froze all but the last stage.
  plots:
    - title: Pseudo-labels given to out-of-distribution images
      curves:
        pseudo.unknown_quantity: Foreign images accepted (%)
        pseudo.quality: Accuracy on images of known classes (%)
      caption: Every pseudo-label of an out-of-distribution image is wrong, so fewer is better.

profiles:
  quick:
    settings: {steps: 360, known_classes: 6}
    axes:
      foreign:
        0: {foreign_share: 0}
        0.35: {foreign_share: 0.35}
        0.7: {foreign_share: 0.7}
  gpu:
    recipe: gpu_scratch
    settings: {steps: 3000, known_classes: 6, randaugment: hypermatch, operations: 2}
    axes:
      foreign:
        0: {foreign_share: 0}
        0.25: {foreign_share: 0.25}
        0.5: {foreign_share: 0.5}
        0.7: {foreign_share: 0.7}
  paper:
    settings:
      data: semi_inat
      labels_per_class: all
      validation_per_class: 1
      backbone: resnet50
      weights: random
      normalisation: data
      image_size: 224
      crop: resized
      unlabelled_weak_crop: center
      randaugment: hypermatch
      operations: 2
      cutout: 0.0714  # 16 px
      steps: 524288
      weight_decay: 0.001
      threshold: 0.6
      comatch.projection_slope: 0
      ccssl: &contrast {weight: 2, group_size: 112, projection_slope: 0}
      hypermatch: *contrast
    axes:
      start:
        scratch: {}
        # A MoCo checkpoint trained on iNaturalist images, which you supply: set its path in a copy of the study.
        moco: {weights: ~/moco_inaturalist.pth.tar, pretrained_rate_factor: 1}
    arms:
      ccssl_comatch: {settings: {ccssl.weight: 1}}
