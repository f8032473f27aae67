title: Which parts of Bidirectional Adaptation help under domain shift?
description: >-
  The labels and the test images come from one domain, and the unlabeled pool from another.
  Bidirectional Adaptation (Jia et al., ICML 2023) adapts one network to the pool in order to label it,
  and trains a second on that pool, reweighted towards the labeled domain. Its claim is that it does
  no harm where other methods do: the published gain over labels only is under one point.

# Domains are counted in alphabetical order, such as real and synthetic in VisDA.
axes:
  labelled_domain:
    first: {domain: 0, unlabelled_domain: 1}
    second: {domain: 1, unlabelled_domain: 0}

settings:
  diagnostics: bound

arms:
  labels_only:
    label: Labels only
    method: labels_only
  fixmatch:
    label: FixMatch
    method: fixmatch
    ticks: [Confidence threshold]
  separate_labeller:
    label: Separate labeller only
    method: bda
    settings: {adaptation_weight: 0, intra_class_weights: false, inter_class_weights: false}
    ticks: [Separate labeller]
  coupled:
    label: BDA, one network
    method: bda
    settings: {separate_labeller: false}
    ticks: [Adaptation, Intra-class weights, Inter-class weights]
  no_adaptation:
    label: BDA, no adaptation
    method: bda
    settings: {adaptation_weight: 0}
    ticks: [Separate labeller, Intra-class weights, Inter-class weights]
  no_intra_class:
    label: BDA, no intra-class weights
    method: bda
    settings: {intra_class_weights: false}
    ticks: [Separate labeller, Adaptation, Inter-class weights]
  no_inter_class:
    label: BDA, no inter-class weights
    method: bda
    settings: {inter_class_weights: false}
    ticks: [Separate labeller, Adaptation, Intra-class weights]
  bda:
    label: BDA
    method: bda
    ticks: &all_parts [Separate labeller, Adaptation, Intra-class weights, Inter-class weights]
  pool_statistics:
    label: BDA, labeler with the pool's batch norm
    method: bda
    settings: {labeller_statistics: unlabelled}
    ticks: *all_parts

report:
  baseline: labels_only
  reference: labels_only
  subject: bda
  ticks: [Separate labeller, Adaptation, Intra-class weights, Inter-class weights, Confidence threshold]
  tables:
    - title: The measurable terms of the bound (%)
      columns:
        bound.held_out_error: Held-out error of f
        bound.labelled_share: α
        bound.labelled_error: Ê(f, L)
        bound.pool_disagreement: Ê(f, weighted pool)
        bound.target_discrepancy: Disc(f, T, mix)
        bound.labeller_error: Ê(h, L)
        bound.labeller_discrepancy: Disc(h, L, U)
      note: >-
        f is the final model, and h made its pseudo-labels. Ê is an error rate: on the labeled set L, or
        against the pseudo-labels of the pool U. α is L's fraction by weighted count, not its fraction of the
        loss. Disc is the gap between a network's error on held-out images (T) and that on the mix of L
        and U, or on U; it uses the pool's hidden labels. Lower is better, but for α. The variance terms
        cannot be measured, so these do not add up to a bound. Labels only has no pseudo-labels.
    - title: The pseudo-labels and their weights (%)
      columns:
        bound.pseudo_label_error: Error
        bound.weighted_pseudo_label_error: Weighted error
        bound.pool_weight: Mean weight
        bound.feature_distance: Feature distance
        bound.class_distance: Class distance
      note: >-
        The two distances are stand-ins that need no hidden label: the MMD between h's labeled and
        unlabeled features, as a fraction of its largest value, and the total variation between the
        labels and the weighted pseudo-labels.
  plots:
    - title: Adaptation, and the weights after it
      curves:
        bda.discrepancy: Discrepancy between the domains' features
        bda.effective_share: Effective fraction of a batch
        bda.largest_class_weight: Largest inter-class weight
      caption: >-
        The labeler trains in the first half of a run, and the classifier in the second. A class with
        few pseudo-labels gets a large weight, which lowers the effective fraction, (Σw)² / (n Σw²).

profiles:
  quick:
    trials: 4
    search: {threshold: {low: 0.3, high: 0.95}}  # the default is 0.5 on frozen features
    # FixMatch falls below labels-only under this shift. A rotation is symmetric, so one direction is run.
    embedded_data:
      recipe: digits_short
      seeds: 12
      trials: 0
      tuning_draws: 2
      settings: {data: digits_rotated, labels_per_class: 3, unlabelled_batch: 32}
      axes:
        labelled_domain:
          upright: {domain: upright, unlabelled_domain: rotated}
  gpu:
    trials: 4
    recipe: gpu_shift
    settings: {labels: 150, schedule: constant}
  paper:
    recipe: paper_shift
    seeds: 5
    settings: {labels: 150, steps: 4000, schedule: constant}
    axes:
      labelled_domain:
        synthetic: {domain: synthetic, unlabelled_domain: real}
        real: {domain: real, unlabelled_domain: synthetic}
    # The paper gives each of the two phases a baseline's steps.
    arms:
      labels_only:
        settings: {steps: 2000, schedule: cosine}
        published: {synthetic: 85.33, real: 78.50}
      fixmatch:
        settings: {steps: 2000, schedule: cosine}
        published: {synthetic: 78.46, real: 67.10}
      bda:
        published: {synthetic: 85.92, real: 79.15}
      hard_targets: {label: "BDA, hard targets", method: bda, settings: {soft_targets: false}, ticks: *all_parts}
      blended_statistics:
        label: BDA, pool in the classifier's batch norm
        method: bda
        settings: {classifier_statistics: both}
        ticks: *all_parts
      lmmd: {label: "BDA, LMMD", method: bda, settings: {discrepancy: lmmd}, ticks: *all_parts}
      coral: {label: "BDA, CORAL", method: bda, settings: {discrepancy: coral}, ticks: *all_parts}
      adversarial: {label: "BDA, adversarial", method: bda, settings: {discrepancy: adversarial}, ticks: *all_parts}
    report:
      published_setting: >-
        Jia et al. 2023: VisDA-2017, 150 labels from the domain named, a pre-trained ResNet-50, the final
        model, tested on all the rest of that domain.
