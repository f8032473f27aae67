title: Do DST, SAW and HyperMatch still help on an adapted foundation model?
description: >-
  Their papers train ResNets. Here every arm trains LoRA modules in a frozen DINOv2, from a head that starts
  at the class means. V-PET is the method that was designed for this setting.

settings: {adapter_rank: 8}
search:
  learning_rate: {spread: 3}
  threshold: {low: 0.5, high: 0.95}
  adapter_rank: [4, 8, 16]

arms:
  labels_only: {label: Labels only, method: labels_only}
  fixmatch: {label: FixMatch, method: fixmatch}
  dst: {label: FixMatch + DST, method: fixmatch+dst}
  saw: {label: FixMatch + SAW, method: fixmatch+saw}
  hypermatch: {label: FixMatch + HyperMatch, method: fixmatch+hypermatch}
  vpet: {label: V-PET, method: vpet}

report:
  baseline: labels_only
  reference: fixmatch

profiles:
  quick:
    recipe: quick_adapted
    trials: 0
    seeds: 3
    settings: {data: cifar10, unlabelled_per_class: 300}
  gpu: {recipe: gpu_adapted, trials: 0}
  paper: {recipe: gpu_adapted, trials: 6, settings: {steps: 10000}}
