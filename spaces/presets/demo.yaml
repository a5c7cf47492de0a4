# A few minutes on two CPU cores, with the small model-labelled corpus beside this file.
task: relation
data:
  path: demo
fixed:
  generator: google/flan-t5-small
  retriever: sentence-transformers/all-MiniLM-L6-v2
  max_steps: 48
  eval_every: 8
search:
  k: {low: 1, high: 8}
  subset_size: [16, 24, 32]
  warmup_steps: {low: 0, high: 60, step: 20}
  lora_rank: [8, 16, 32]
  retriever_learning_rate: {low: 5e-4, high: 5e-3, log: true}
budget: {trials: 8}
