title: SA-CutOut on FixMatch's descendants
description: Each thresholding method with ordinary Cutout, and with SA-CutOut in its place.

settings: {cutout: 0.5}

arms:
  labels_only: {label: Labels only, method: labels_only}
  flexmatch: {label: FlexMatch, method: flexmatch, published: {STL-10: 72.13}}
  sa_flexmatch: {label: SA-FlexMatch, method: flexmatch+sa_cutout, published: {STL-10: 75.91}}
  freematch: {label: FreeMatch, method: freematch}
  sa_freematch: {label: SA-FreeMatch, method: freematch+sa_cutout}
  dash: {label: Dash, method: dash, published: {STL-10: 67.51}}
  sa_dash: {label: SA-Dash, method: dash+sa_cutout, published: {STL-10: 78.41}}
  softmatch: {label: SoftMatch, method: softmatch, published: {STL-10: 78.55}}
  sa_softmatch: {label: SA-SoftMatch, method: softmatch+sa_cutout, published: {STL-10: 84.04}}

report:
  baseline: labels_only
  reference: flexmatch
  published_setting: "Li et al. 2025: STL-10 with 40 labels, WRN-37-2 from scratch."

profiles:
  quick: {trials: 0}
  gpu: {recipe: gpu_scratch}
  paper:
    settings: {data: stl10, backbone: wrn_37_2, image_size: 96, steps: 300000}
