title: Do the unlabeled images help?
description: >-
  A model trained on the labels alone, against a few strong methods that also use the unlabeled images.
  All get the same labels and the same tuning, and validation chooses the model to keep.

settings: {frozen: auto, neck: 0}
search:
  threshold: {low: 0.3, high: 0.95}

arms:
  probe: {label: Frozen probe, method: labels_only, probe: true}
  labels_only: {label: Labels only, method: labels_only}
  fixmatch: {label: FixMatch, method: fixmatch}
  freematch: {label: FreeMatch, method: freematch}
  aligned: {label: FixMatch + alignment, method: fixmatch+align}

report:
  answer: true
  baseline: labels_only
  reference: labels_only
  metrics: [balanced_accuracy, accuracy, worst_class_accuracy]
