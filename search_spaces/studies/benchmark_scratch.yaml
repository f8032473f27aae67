title: Which method is best from random weights?
description: >-
  The from-scratch table of Debiased Self-Training (Chen et al., NeurIPS 2022), with every other
  general-purpose method added. All arms take the same number of steps at their default settings;
  --trials tunes them equally. Short runs favor the methods that start fast.

trials: 0

arms:
  labels_only: {label: Baseline, method: labels_only}
  pseudo_label:
    label: Pseudo Label
    method: pseudo_label
    published: {cifar10: 25.4, cifar100: 12.6, svhn: 25.3, stl10: 25.3, average: 22.2}
  pi_model: {label: PI-Model, method: pi_model}
  mean_teacher: {label: Mean Teacher, method: mean_teacher}
  vat:
    label: VAT
    method: vat
    published: {cifar10: 25.3, cifar100: 15.1, svhn: 26.1, stl10: 25.5, average: 23.0}
  ali:
    label: ALI
    method: ali
    published: {cifar10: 25.9, cifar100: 12.4, svhn: 28.5, stl10: 24.1, average: 22.7}
  rat:
    label: RAT
    method: rat
    published: {cifar10: 33.2, cifar100: 20.5, svhn: 52.6, stl10: 30.7, average: 34.2}
  mixmatch:
    label: MixMatch
    method: mixmatch
    published: {cifar10: 52.6, cifar100: 32.4, svhn: 57.5, stl10: 45.1, average: 46.9}
  uda:
    label: UDA
    method: uda
    published: {cifar10: 71.0, cifar100: 40.7, svhn: 47.4, stl10: 62.6, average: 55.4}
  remixmatch:
    label: ReMixMatch
    method: remixmatch
    published: {cifar10: 80.9, cifar100: 55.7, svhn: 96.6, stl10: 64.0, average: 74.3}
  dash:
    label: Dash
    method: dash
    published: {cifar10: 86.8, cifar100: 55.2, svhn: 97.0, stl10: 64.5, average: 75.9}
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {cifar10: 87.2, cifar100: 50.6, svhn: 96.5, stl10: 67.1, average: 75.4}
  mutual_learning: {label: Mutual Learning, method: mutual_learning}
  flexmatch:
    label: FlexMatch
    method: flexmatch
    published: {cifar10: 94.7, cifar100: 59.5, svhn: 89.6, stl10: 71.3, average: 78.8}
  freematch: {label: FreeMatch, method: freematch}
  softmatch: {label: SoftMatch, method: softmatch}
  debiasmatch: {label: DebiasMatch, method: debiasmatch}
  self_tuning: {label: Self-Tuning, method: self_tuning}
  noisy_student: {label: Noisy Student, method: noisy_student}
  dividemix: {label: DivideMix, method: dividemix}
  comatch: {label: CoMatch, method: comatch}
  simmatch: {label: SimMatch, method: simmatch}
  laplacenet: {label: LaplaceNet, method: laplacenet}
  sswpl: {label: SSWPL, method: sswpl}
  dst_fixmatch:
    label: DST (FixMatch)
    method: fixmatch+dst
    published: {cifar10: 89.3, cifar100: 56.1, svhn: 96.7, stl10: 71.0, average: 78.3}
  dst_flexmatch:
    label: DST (FlexMatch)
    method: flexmatch+dst
    published: {cifar10: 95.0, cifar100: 65.4, svhn: 94.2, stl10: 79.6, average: 83.6}

report:
  baseline: labels_only
  reference: fixmatch
  published_setting: >-
    Chen et al. 2022: Wide ResNets from random weights, 4 labels a class, a million steps, best test
    checkpoint. The average is over the four data sets.

profiles:
  quick:
    settings: {steps: 400, weights: random}
  gpu:
    recipe: gpu_scratch
    settings: {steps: 2000}
  paper:
    settings: {steps: 1000000}
    axes:
      dataset:
        cifar10: {data: cifar10}
        cifar100: {data: cifar100, backbone: wrn_28_8, weight_decay: 0.001, mixmatch.unlabelled_weight: 150}
        svhn: {data: svhn, freematch.highest_threshold: 0.95}
        stl10:
          data: stl10
          backbone: wrn_37_2
          image_size: 96
          dst: {worst_case_weight: 0.1, labelled_weight: 1, reversal_time: 0.3}
    arms:
      # The methods before UDA take as many unlabeled images a step as labeled ones.
      pseudo_label: &equal_batches {settings: {unlabelled_batch: 64}}
      pi_model: *equal_batches
      mean_teacher: *equal_batches
      vat: *equal_batches
      ali: *equal_batches
      rat: *equal_batches
      mixmatch: *equal_batches
      remixmatch: *equal_batches
      # As released, except that STL-10 has 0.95 there.
      dst_fixmatch: {settings: {threshold: 0.9}}
