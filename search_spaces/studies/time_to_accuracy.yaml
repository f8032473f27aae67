title: CIFAR-10 from 250 labels in a minute
description: >-
  Methods whose thresholds start low, in a run meant to take one H100 a minute and to reach 85% from
  random weights. The length and the settings are estimates; they have not been tried on a GPU.

arms:
  labels_only: {label: Labels only, method: labels_only}
  flexmatch: {label: FlexMatch, method: flexmatch}
  freematch: {label: FreeMatch, method: freematch}
  softmatch: {label: SoftMatch, method: softmatch}

report:
  baseline: labels_only
  reference: freematch

profiles:
  quick: {trials: 0}
  gpu: &one_minute
    recipe: gpu_scratch
    trials: 0
    settings:
      steps: 7000
      passes: fast
      unlabelled_batch: 320
      learning_rate: 0.06
      weight_decay: 0.001
      evaluations: 5
      execution: compiled  # the first run pays for the kernels, and the others find them cached
  paper: {<<: *one_minute, trials: 6}
