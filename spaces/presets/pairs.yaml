# Data set similarity, with the paper's encoder, pair sampling and optimiser. Pass records with --data.
# Trials are bi-encoders, which a CPU can search. The paper's cross-encoder needs a GPU: select it with
# --set architecture=cross-encoder, or list both under `search`. It then trains for the paper's 3 epochs.
task: pairs
data:
  intent: any  # the paper trains one model for background, and one for methodology
  pair_share: 0.1
fixed:
  encoder: allenai/scibert_scivocab_uncased
  batch_size: 256  # 32 x 8 accumulation steps
  weight_decay: 0.01
  schedule: linear
search:
  # architecture: [bi-encoder, cross-encoder]
  learning_rate: {low: 3e-6, high: 5e-5, log: true}  # the paper has 1e-5; a frozen encoder does not use it
  head_learning_rate: {low: 2e-3, high: 3e-2, log: true}
  head_dropout: {low: 0, high: 0.6, step: 0.1}
  reference_rank: [32, 64, 128, 256]
  ridge: {low: 0.3, high: 3, log: true}
metric: macro_f
budget: {trials: 20}
