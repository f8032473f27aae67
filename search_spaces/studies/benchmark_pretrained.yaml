title: Which method is best from pre-trained weights?
description: >-
  The fine-tuning tables of Debiased Self-Training (Chen et al., NeurIPS 2022): a ResNet-50 with
  supervised or MoCo weights, on eleven data sets. The paper gives each method its own number of
  steps; here every arm has the same steps and the same number of trials.

arms:
  labels_only:
    label: Baseline
    method: labels_only
    published: {supervised average: 53.2, moco average: 51.2}
  pseudo_label:
    label: Pseudo Label
    method: pseudo_label
    published: {supervised average: 59.7, moco average: 54.1}
  pi_model:
    label: PI-Model
    method: pi_model
    published: {supervised average: 55.0, moco average: 50.5}
  mean_teacher:
    label: Mean Teacher
    method: mean_teacher
    published: {supervised average: 58.6, moco average: 56.4}
  vat:
    label: VAT
    method: vat
    published: {supervised average: 55.4, moco average: 51.3}
  ali:
    label: ALI
    method: ali
    published: {supervised average: 51.9, moco average: 49.1}
  rat:
    label: RAT
    method: rat
    published: {supervised average: 58.3, moco average: 56.1}
  mixmatch:
    label: MixMatch
    method: mixmatch
    published: {supervised average: 58.7, moco average: 56.0}
  uda:
    label: UDA
    method: uda
    published: {supervised average: 59.6, moco average: 58.7}
  fixmatch:
    label: FixMatch
    method: fixmatch
    published: {supervised average: 59.3, moco average: 55.6}
  self_tuning:
    label: Self-Tuning
    method: self_tuning
    published: {supervised average: 62.4, moco average: 54.0}
  flexmatch:
    label: FlexMatch
    method: flexmatch
    published: {supervised average: 65.4, moco average: 64.4}
  debiasmatch:
    label: DebiasMatch
    method: debiasmatch
    published: {supervised average: 66.9, moco average: 66.9}
  dst_fixmatch:
    label: DST (FixMatch)
    method: fixmatch+dst
    published: {supervised average: 71.1, moco average: 68.7}
  dst_flexmatch:
    label: DST (FlexMatch)
    method: flexmatch+dst
    published: {supervised average: 72.2, moco average: 69.7}

report:
  baseline: labels_only
  reference: fixmatch
  metrics: [accuracy, balanced_accuracy, worst_class_accuracy]
  published_setting: >-
    Chen et al. 2022: a pre-trained ResNet-50, 4 labels a class, best test checkpoint. Caltech101,
    Aircraft, Flowers and Pets are in balanced accuracy. Averages are over the eleven data sets.

profiles:
  quick:
    title: The methods of the fine-tuning benchmark, briefly
    description: >-
      The arms of DST's fine-tuning tables (Chen et al., NeurIPS 2022), for a few steps. The embedded
      digits have no pre-trained weights, so on them this shows only that the study runs.
    trials: 0
    settings: {steps: 250, unlabelled: rest}
  gpu:
    description: >-
      The arms of DST's fine-tuning tables (Chen et al., NeurIPS 2022) in a shorter form: CIFAR-100
      and supervised weights only. Every arm has the same steps and the same number of trials.
    trials: 4
    settings: {steps: 1000}
  paper:
    recipe: paper_finetune
    trials: 6
    # Flowers has only 20 training images a class, and validation takes its own from the pool.
    settings: {crop: original, normalisation: weights, validation_per_class: 4}
    axes:
      # One axis, since DST's released settings depend on the weights and the data set together.
      # They are the first trial; every arm searches on from there.
      task:
        supervised-caltech101: {data: caltech101, learning_rate: 0.001,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 4}
        supervised-cifar10: {<<: &cifar {crop: shift, normalisation: data}, data: cifar10,
          learning_rate: 0.003, fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 2}
        supervised-cifar100: {<<: *cifar, data: cifar100, learning_rate: 0.003,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 2}
        supervised-sun397: {data: sun397, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 2}
        supervised-dtd: {data: dtd, learning_rate: 0.003,
          fixmatch: {threshold: 0.95, unlabelled_weight: 1}, dst.labelled_weight: 2}
        supervised-aircraft: {data: aircraft, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 1}
        supervised-cub: {data: cub, learning_rate: 0.01,
          fixmatch: {threshold: 0.95, unlabelled_weight: 0.3}, dst.labelled_weight: 2}
        supervised-flowers: {data: flowers, learning_rate: 0.01,
          fixmatch: {threshold: 0.9, unlabelled_weight: 0.3}, dst.labelled_weight: 1}
        supervised-pets: {data: pets, learning_rate: 0.001,
          fixmatch: {threshold: 0.9, unlabelled_weight: 0.3}, dst.labelled_weight: 2}
        supervised-cars: {data: cars, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 2}
        supervised-food101: {data: food101, learning_rate: 0.01,
          fixmatch: {threshold: 0.8, unlabelled_weight: 1}, dst.labelled_weight: 2}
        moco-caltech101:
          <<: &moco
            weights: https://dl.fbaipublicfiles.com/moco/moco_checkpoints/moco_v2_800ep/moco_v2_800ep_pretrain.pth.tar
            schedule: cosine
          data: caltech101
          learning_rate: 0.001
          fixmatch: {threshold: 0.95, unlabelled_weight: 0.1}
          dst.labelled_weight: 1
        moco-cifar10: {<<: [*moco, *cifar], data: cifar10, learning_rate: 0.001,
          fixmatch: {threshold: 0.95, unlabelled_weight: 1}, dst.labelled_weight: 2}
        moco-cifar100: {<<: [*moco, *cifar], data: cifar100, learning_rate: 0.001,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 1}
        moco-sun397: {<<: *moco, data: sun397, learning_rate: 0.003,
          fixmatch: {threshold: 0.7, unlabelled_weight: 0.3}, dst.labelled_weight: 2}
        moco-dtd: {<<: *moco, data: dtd, learning_rate: 0.001,
          fixmatch: {threshold: 0.95, unlabelled_weight: 0.1}, dst.labelled_weight: 3}
        moco-aircraft: {<<: *moco, data: aircraft, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 1}
        moco-cub: {<<: *moco, data: cub, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 2}
        moco-flowers: {<<: *moco, data: flowers, learning_rate: 0.003,
          fixmatch: {threshold: 0.95, unlabelled_weight: 1}, dst.labelled_weight: 1}
        moco-pets: {<<: *moco, data: pets, learning_rate: 0.001,
          fixmatch: {threshold: 0.7, unlabelled_weight: 0.1}, dst.labelled_weight: 1}
        moco-cars: {<<: *moco, data: cars, learning_rate: 0.01,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 1}
        moco-food101: {<<: *moco, data: food101, learning_rate: 0.003,
          fixmatch: {threshold: 0.7, unlabelled_weight: 1}, dst.labelled_weight: 1}
    arms:
      labels_only:
        published: {supervised-caltech101: 81.4, supervised-cifar10: 65.2, supervised-cifar100: 48.2,
          supervised-sun397: 39.9, supervised-dtd: 47.7, supervised-aircraft: 25.4, supervised-cub: 46.5,
          supervised-flowers: 85.2, supervised-pets: 78.1, supervised-cars: 33.3, supervised-food101: 33.8,
          moco-caltech101: 79.5, moco-cifar10: 66.6, moco-cifar100: 46.5, moco-sun397: 38.1, moco-dtd: 47.9,
          moco-aircraft: 28.7, moco-cub: 37.5, moco-flowers: 87.7, moco-pets: 60.0, moco-cars: 38.1,
          moco-food101: 32.9}
      pseudo_label:
        published: {supervised-caltech101: 86.3, supervised-cifar10: 83.3, supervised-cifar100: 54.7,
          supervised-sun397: 41.0, supervised-dtd: 50.2, supervised-aircraft: 27.2, supervised-cub: 54.3,
          supervised-flowers: 92.3, supervised-pets: 87.8, supervised-cars: 41.4, supervised-food101: 38.0,
          moco-caltech101: 86.2, moco-cifar10: 70.8, moco-cifar100: 49.8, moco-sun397: 38.6, moco-dtd: 50.0,
          moco-aircraft: 26.6, moco-cub: 41.8, moco-flowers: 93.0, moco-pets: 68.4, moco-cars: 37.3,
          moco-food101: 32.8}
      pi_model:
        published: {supervised-caltech101: 83.5, supervised-cifar10: 73.1, supervised-cifar100: 49.2,
          supervised-sun397: 39.7, supervised-dtd: 50.3, supervised-aircraft: 24.3, supervised-cub: 47.1,
          supervised-flowers: 90.7, supervised-pets: 82.2, supervised-cars: 30.9, supervised-food101: 33.9,
          moco-caltech101: 80.1, moco-cifar10: 76.2, moco-cifar100: 44.8, moco-sun397: 37.8, moco-dtd: 50.0,
          moco-aircraft: 23.5, moco-cub: 31.6, moco-flowers: 93.1, moco-pets: 62.8, moco-cars: 25.6,
          moco-food101: 30.4}
      mean_teacher:
        published: {supervised-caltech101: 83.7, supervised-cifar10: 82.1, supervised-cifar100: 56.0,
          supervised-sun397: 37.9, supervised-dtd: 51.6, supervised-aircraft: 30.7, supervised-cub: 49.6,
          supervised-flowers: 91.0, supervised-pets: 82.8, supervised-cars: 39.1, supervised-food101: 40.3,
          moco-caltech101: 80.4, moco-cifar10: 80.8, moco-cifar100: 51.3, moco-sun397: 34.2, moco-dtd: 48.8,
          moco-aircraft: 33.8, moco-cub: 41.6, moco-flowers: 92.9, moco-pets: 67.0, moco-cars: 50.5,
          moco-food101: 39.1}
      vat:
        published: {supervised-caltech101: 84.1, supervised-cifar10: 72.2, supervised-cifar100: 48.8,
          supervised-sun397: 39.5, supervised-dtd: 50.6, supervised-aircraft: 25.9, supervised-cub: 48.1,
          supervised-flowers: 89.4, supervised-pets: 81.8, supervised-cars: 32.4, supervised-food101: 36.7,
          moco-caltech101: 79.9, moco-cifar10: 73.8, moco-cifar100: 45.1, moco-sun397: 38.3, moco-dtd: 49.2,
          moco-aircraft: 24.2, moco-cub: 36.4, moco-flowers: 92.4, moco-pets: 61.7, moco-cars: 29.9,
          moco-food101: 33.1}
      ali:
        published: {supervised-caltech101: 82.2, supervised-cifar10: 69.5, supervised-cifar100: 46.3,
          supervised-sun397: 36.4, supervised-dtd: 50.5, supervised-aircraft: 21.3, supervised-cub: 42.5,
          supervised-flowers: 82.9, supervised-pets: 77.4, supervised-cars: 29.8, supervised-food101: 31.7,
          moco-caltech101: 76.4, moco-cifar10: 69.2, moco-cifar100: 44.4, moco-sun397: 34.9, moco-dtd: 50.1,
          moco-aircraft: 22.2, moco-cub: 33.8, moco-flowers: 84.9, moco-pets: 59.6, moco-cars: 33.1,
          moco-food101: 31.0}
      rat:
        published: {supervised-caltech101: 84.0, supervised-cifar10: 81.8, supervised-cifar100: 55.4,
          supervised-sun397: 39.0, supervised-dtd: 49.1, supervised-aircraft: 31.6, supervised-cub: 50.0,
          supervised-flowers: 89.9, supervised-pets: 84.1, supervised-cars: 37.9, supervised-food101: 38.4,
          moco-caltech101: 80.9, moco-cifar10: 79.5, moco-cifar100: 52.4, moco-sun397: 37.0, moco-dtd: 50.4,
          moco-aircraft: 30.1, moco-cub: 40.7, moco-flowers: 91.8, moco-pets: 70.5, moco-cars: 47.9,
          moco-food101: 35.6}
      mixmatch:
        published: {supervised-caltech101: 85.4, supervised-cifar10: 82.8, supervised-cifar100: 53.5,
          supervised-sun397: 41.8, supervised-dtd: 50.1, supervised-aircraft: 24.7, supervised-cub: 51.7,
          supervised-flowers: 91.5, supervised-pets: 83.3, supervised-cars: 42.5, supervised-food101: 38.2,
          moco-caltech101: 84.1, moco-cifar10: 81.5, moco-cifar100: 51.7, moco-sun397: 38.4, moco-dtd: 47.0,
          moco-aircraft: 31.7, moco-cub: 39.8, moco-flowers: 93.5, moco-pets: 66.4, moco-cars: 47.1,
          moco-food101: 34.6}
      uda:
        published: {supervised-caltech101: 85.8, supervised-cifar10: 83.6, supervised-cifar100: 54.7,
          supervised-sun397: 41.3, supervised-dtd: 49.0, supervised-aircraft: 27.1, supervised-cub: 52.1,
          supervised-flowers: 92.0, supervised-pets: 83.1, supervised-cars: 45.6, supervised-food101: 41.7,
          moco-caltech101: 85.0, moco-cifar10: 87.4, moco-cifar100: 53.6, moco-sun397: 42.3, moco-dtd: 46.2,
          moco-aircraft: 35.7, moco-cub: 41.4, moco-flowers: 94.1, moco-pets: 69.3, moco-cars: 51.5,
          moco-food101: 39.3}
      fixmatch:
        # A setting that a cell gives is searched only by the arms that ask.
        search: &searched {threshold: {low: 0.5, high: 0.98}, unlabelled_weight: {spread: 3}}
        published: {supervised-caltech101: 86.3, supervised-cifar10: 84.6, supervised-cifar100: 53.1,
          supervised-sun397: 41.3, supervised-dtd: 48.6, supervised-aircraft: 25.2, supervised-cub: 52.3,
          supervised-flowers: 93.2, supervised-pets: 83.7, supervised-cars: 46.4, supervised-food101: 37.1,
          moco-caltech101: 83.1, moco-cifar10: 82.2, moco-cifar100: 51.4, moco-sun397: 39.2, moco-dtd: 43.9,
          moco-aircraft: 30.1, moco-cub: 36.8, moco-flowers: 94.3, moco-pets: 65.7, moco-cars: 48.6,
          moco-food101: 36.8}
      self_tuning:
        published: {supervised-caltech101: 87.2, supervised-cifar10: 76.0, supervised-cifar100: 57.1,
          supervised-sun397: 41.8, supervised-dtd: 50.7, supervised-aircraft: 35.2, supervised-cub: 58.9,
          supervised-flowers: 92.6, supervised-pets: 86.6, supervised-cars: 58.3, supervised-food101: 41.9,
          moco-caltech101: 81.6, moco-cifar10: 63.6, moco-cifar100: 47.8, moco-sun397: 38.8, moco-dtd: 45.5,
          moco-aircraft: 31.4, moco-cub: 41.6, moco-flowers: 91.0, moco-pets: 66.9, moco-cars: 52.0,
          moco-food101: 34.0}
      flexmatch:
        published: {supervised-caltech101: 87.1, supervised-cifar10: 89.0, supervised-cifar100: 63.4,
          supervised-sun397: 48.3, supervised-dtd: 52.5, supervised-aircraft: 34.0, supervised-cub: 54.9,
          supervised-flowers: 94.5, supervised-pets: 88.3, supervised-cars: 57.5, supervised-food101: 49.5,
          moco-caltech101: 86.4, moco-cifar10: 96.7, moco-cifar100: 60.2, moco-sun397: 45.3, moco-dtd: 53.9,
          moco-aircraft: 42.0, moco-cub: 49.2, moco-flowers: 95.8, moco-pets: 72.9, moco-cars: 69.0,
          moco-food101: 37.5}
      debiasmatch:
        published: {supervised-caltech101: 88.6, supervised-cifar10: 91.0, supervised-cifar100: 65.7,
          supervised-sun397: 46.6, supervised-dtd: 52.4, supervised-aircraft: 37.5, supervised-cub: 58.6,
          supervised-flowers: 95.6, supervised-pets: 86.4, supervised-cars: 60.5, supervised-food101: 53.5,
          moco-caltech101: 86.4, moco-cifar10: 96.3, moco-cifar100: 66.3, moco-sun397: 44.5, moco-dtd: 53.9,
          moco-aircraft: 44.8, moco-cub: 51.2, moco-flowers: 95.4, moco-pets: 70.9, moco-cars: 72.5,
          moco-food101: 53.6}
      dst_fixmatch:
        search: *searched
        published: {supervised-caltech101: 89.6, supervised-cifar10: 94.9, supervised-cifar100: 70.4,
          supervised-sun397: 48.1, supervised-dtd: 53.5, supervised-aircraft: 43.2, supervised-cub: 68.7,
          supervised-flowers: 94.8, supervised-pets: 89.8, supervised-cars: 71.0, supervised-food101: 58.5,
          moco-caltech101: 90.1, moco-cifar10: 95.0, moco-cifar100: 68.2, moco-sun397: 46.8, moco-dtd: 54.2,
          moco-aircraft: 47.7, moco-cub: 53.6, moco-flowers: 95.6, moco-pets: 75.4, moco-cars: 72.0,
          moco-food101: 57.1}
      dst_flexmatch:
        published: {supervised-caltech101: 90.6, supervised-cifar10: 95.9, supervised-cifar100: 71.2,
          supervised-sun397: 49.8, supervised-dtd: 56.2, supervised-aircraft: 44.5, supervised-cub: 70.5,
          supervised-flowers: 95.8, supervised-pets: 90.4, supervised-cars: 72.7, supervised-food101: 57.1,
          moco-caltech101: 90.4, moco-cifar10: 96.9, moco-cifar100: 68.9, moco-sun397: 48.8, moco-dtd: 55.9,
          moco-aircraft: 47.3, moco-cub: 55.2, moco-flowers: 96.4, moco-pets: 75.1, moco-cars: 74.6,
          moco-food101: 56.9}
