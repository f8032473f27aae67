# What each profile means where a study does not say, and for `train`.
quick: {recipe: digits, seeds: 5, trials: 6}
gpu: {recipe: gpu_finetune, seeds: 3, trials: 6}
paper: {recipe: paper_scratch, seeds: 3, trials: 0}
