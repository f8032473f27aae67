title: Where does the bias of self-training come from?
description: >-
  Chen et al. (NeurIPS 2022) trace unequal accuracy across classes to the data (which images are
  labelled, and which weights training starts from) and to training on the model's own labels. Read
  the section on the Matthew effect: the black marks are the bias that labels alone leave, and the
  bars show what another method, or other weights, make of each class. Every seed draws another
  labeled sample, and one figure shows how far each class moves with it.

trials: 0

arms:
  labels_only: {label: Baseline, method: labels_only, published: {CIFAR-100: 48.2}}
  pseudo_label: {label: Pseudo Label, method: pseudo_label, published: {CIFAR-100: 54.7}}
  fixmatch: {label: FixMatch, method: fixmatch, published: {CIFAR-100: 53.1}}
  dst: {label: DST (FixMatch), method: fixmatch+dst, published: {CIFAR-100: 70.4}}

report:
  baseline: labels_only
  reference: fixmatch
  classes_by_seed: true
  metrics: [worst_class_accuracy, accuracy, geometric_mean]
  published_setting: >-
    Chen et al. 2022: accuracy over all classes, 4 labels a class, a ResNet-50 with supervised weights
    unless the arm says MoCo, best test checkpoint.

profiles:
  quick:
    # The digits have no pre-trained weights to compare, so the labeled sample's size varies instead.
    seeds: 6
    axes:
      labels_per_class:
        1: {labels_per_class: 1}
        4: {labels_per_class: 4}
  gpu:
    seeds: 5
    settings: {learning_rate: 0.003}
    # Arms rather than an axis, so that both kinds of weights are drawn against one baseline.
    arms: &moco_arms
      labels_only_moco:
        label: Baseline, MoCo
        method: labels_only
        settings: &moco
          weights: https://dl.fbaipublicfiles.com/moco/moco_checkpoints/moco_v2_800ep/moco_v2_800ep_pretrain.pth.tar
          learning_rate: 0.001
          schedule: cosine
        published: {CIFAR-100: 46.5}
      fixmatch_moco:
        label: FixMatch, MoCo
        method: fixmatch
        settings: *moco
        published: {CIFAR-100: 51.4}
      dst_moco:
        label: DST (FixMatch), MoCo
        method: fixmatch+dst
        settings: {<<: *moco, dst.labelled_weight: 1}
        published: {CIFAR-100: 68.2}
  paper:
    recipe: paper_finetune
    seeds: 5
    arms: *moco_arms
