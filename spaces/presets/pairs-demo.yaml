# A minute or two on a CPU, with the small model-labelled catalogue beside this file.
task: pairs
data:
  path: pairs-demo
fixed:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  batch_size: 32
  max_steps: 60
search:
  head_learning_rate: {low: 2e-3, high: 3e-2, log: true}
  reference_rank: [8, 16, 32]
  ridge: {low: 0.3, high: 3, log: true}
budget: {trials: 6}
