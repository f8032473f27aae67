# Groups of settings, as differences from the defaults in settings.py and in each method.
# recipes.py defines the keys beside `settings`.

# A run takes seconds on one core.
digits:
  for_other_data: quick_finetune
  settings: &digits
    data: digits
    labels_per_class: 2
    validation_per_class: 20
    backbone: small_cnn
    image_size: 16
    flip: false
    operations: 2
    steps: 600
    labelled_batch: 16
    unlabelled_batch: 48
    threshold: 0.7  # few predictions reach 0.95 in so short a run
    dash.lowest_loss: 0.35  # the same threshold, as a loss
    dash.warm_up: 0.05
    ali.width: 8

# Half the steps, so that a quick ablation can afford enough seeds.
digits_short:
  settings:
    <<: *digits
    steps: 300

# The synthetic experiment of SA-FixMatch. Momentum, decay or normalization would end the race between
# a class's two features, which is what it shows. `cutout` is π, the chance that a strong view loses one.
multiview:
  required_by_data: multiview
  settings:
    data: multiview
    backbone: patch_network
    labels_per_class: 50
    validation_per_class: 50
    steps: 20000
    unlabelled_batch: 128
    optimiser: sgd
    momentum: 0
    learning_rate: 2
    schedule: constant
    weight_decay: 0
    ema: 0
    evaluations: 40
    diagnostics: phases
    sa_cutout.start: 0
    sa_cutout.side: 0.04  # one patch
    sa_cutout.fill: 0

# From random weights: FixMatch's protocol, which the defaults already are, and two shorter forms.
paper_scratch:
  for_pretrained_weights: paper_finetune
  large_image_crop: resized
  image_size_rule: &native_size {minimum: 8, cpu_maximum: 96, gpu_maximum: 96}
  settings:
    data: cifar10
    passes: joint
    precision: float32
    evaluations: 50

gpu_scratch:
  for_pretrained_weights: gpu_finetune
  large_image_crop: resized
  image_size_rule: *native_size
  settings:
    data: cifar10
    labels_per_class: 25
    passes: joint
    steps: 4000
    dash.warm_up: 0.05

quick_scratch:
  for_pretrained_weights: quick_finetune
  large_image_crop: resized
  image_size_rule: *native_size
  settings:
    steps: 500
    labelled_batch: 16
    unlabelled_batch: 48
    evaluations: 5

# SAW's protocol for long-tailed data, but with one strong view where its FixMatch has two.
paper_imbalance:
  settings: &imbalance
    data: cifar10
    labels_per_class: 1500
    imbalance: 100
    unlabelled_per_class: 3000
    precision: float32
    steps: 250000
    unlabelled_batch: 64
    optimiser: adam
    learning_rate: 0.002
    schedule: constant
    weight_decay: 0.02
    decay_all: true
    evaluations: 50

gpu_imbalance:
  settings:
    <<: *imbalance
    validation_per_class: 50
    precision: auto
    steps: 10000
    evaluations: 10

# From pre-trained weights: DST's protocol, and two shorter forms.
gpu_finetune:
  for_random_weights: gpu_scratch
  large_image_crop: resized
  settings: &finetune
    data: cifar100
    unlabelled: rest
    backbone: resnet50.tv_in1k
    neck: 1024
    image_size: 128
    randaugment: timm
    operations: 2
    cutout: 0
    steps: 5000
    labelled_batch: 32
    unlabelled_batch: 32
    passes: three
    strong_labelled_weight: 0.1
    learning_rate: 0.003
    schedule: inverse_power
    decay_all: true
    ema: 0
    threshold: 0.7
    strict: true
    dst.worst_case_head: dropout
    dst.worst_case_weight: 1
    dst.reversal_time: 0.0222222
    # The baselines as DST's code runs them.
    pseudo_label.ramp: 0
    pi_model: {unlabelled_weight: 0.1, summed_over: classes, detach_target: false, ramp: 0.25, ramp_shape: gaussian}
    mean_teacher: {unlabelled_weight: 0.1, summed_over: classes_and_batch, ramp: 0.25, ramp_shape: gaussian}
    uda: {temperature: 1, strong_temperature: 0.85, divide_by_kept: true}
    flexmatch: {threshold: 0.95, threshold_warm_up: false}
    debiasmatch.threshold: 0.9

paper_finetune:
  for_random_weights: paper_scratch
  large_image_crop: original
  data_statistics_for: [cifar10, cifar100]
  settings:
    <<: *finetune
    image_size: 224
    normalisation: data
    precision: float32
    steps: 45000
    evaluations: 50

quick_finetune:
  for_random_weights: quick_scratch
  large_image_crop: resized
  image_size_rule: {minimum: 64, cpu_maximum: 96, gpu_maximum: 224, multiple_of: 32}
  settings:
    <<: *finetune
    backbone: resnet18.tv_in1k
    image_size: 64
    steps: 200
    passes: fast
    strong_labelled_weight: 0
    learning_rate: 0.03
    evaluations: 5

# A neck and heads on cached features. Chosen on validation scores: steps on FixMatch's on CIFAR-100, and the
# rest on CIFAR-10 images that no reported result uses.
frozen:
  settings: &frozen
    frozen: true
    backbone: vit_small_patch14_dinov2.lvd142m
    image_size: 112
    neck: 256
    # The neck's batch norm must see all views together. Strong features are far from plain ones, so with a pass
    # of its own the weak view is shifted against the labeled one, and pseudo-labels can collapse to one class.
    passes: joint
    operations: 2
    steps: 1000
    labelled_batch: 32
    unlabelled_batch: 128
    optimiser: nesterov  # stated, since a probe arm has this rate whatever the study's optimizer
    learning_rate: 0.03
    ema: 0
    evaluations: 5
    weight_decay: 0.01
    threshold: 0.5
    # DST's preset for pre-trained backbones.
    dst.worst_case_head: dropout
    dst.worst_case_weight: 1
    dst.reversal_time: 0.0222222

# Without a neck, as in `compare`, which trains every fold of every trial.
frozen_linear:
  settings:
    <<: *frozen
    neck: 0
    passes: fast
    steps: 300

# Adapters in a frozen transformer, with V-PET's optimizer.
quick_adapted:
  large_image_crop: resized
  settings: &adapted
    data: cifar100
    unlabelled: rest
    backbone: vit_small_patch14_dinov2.lvd142m
    adapter: lora
    image_size: 112
    operations: 2
    steps: 150
    labelled_batch: 4
    unlabelled_batch: 20
    optimiser: adamw
    learning_rate: 0.001
    pretrained_rate_factor: 1  # only the adapters train in the pre-trained body
    ema: 0
    evaluations: 3
    threshold: 0.7
    # DST's preset for pre-trained backbones.
    dst.worst_case_head: dropout
    dst.worst_case_weight: 1
    dst.reversal_time: 0.0222222

gpu_adapted:
  large_image_crop: resized
  settings:
    <<: *adapted
    backbone: vit_base_patch14_dinov2.lvd142m
    image_size: 224
    steps: 1500
    labelled_batch: 16
    unlabelled_batch: 64
    learning_rate: 0.0005
    evaluations: 5

# Bidirectional Adaptation's protocol for domain shift, with a baseline's steps and schedule.
paper_shift:
  settings: &shift
    data: visda2017
    backbone: resnet50.tv_in1k
    neck: 256
    crop: shift  # for their random 224 crop of 256; evaluation sees the whole image, not its center
    image_size: 224
    normalisation: data
    precision: float32
    steps: 2000
    unlabelled_batch: 64
    passes: joint
    operations: 2
    optimiser: sgd
    learning_rate: 0.0005
    pretrained_rate_factor: 1
    ema: 0
    evaluations: 20

gpu_shift:
  settings:
    <<: *shift
    image_size: 128
    precision: auto
    evaluations: 10
