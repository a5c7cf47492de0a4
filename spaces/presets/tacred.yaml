# The setting of Makino, Miwa and Sasaki (2024). TACRED is licensed: pass your copy with --data.
# The first trial is the paper's own configuration: k 10, subset 32, 300 warm-up steps, rank 32.
task: relation
defaults: paper
data:
  fraction: 0.05
fixed:
  generator: google/flan-t5-large
  retriever: FacebookAI/roberta-base
  max_steps: 20000  # early stopping ends a trial much earlier
search:
  k: {low: 1, high: 20}
  subset_size: [32, 64, 128]
  warmup_steps: {low: 0, high: 600, step: 50}
  lora_rank: [8, 16, 32, 64]
  learning_rate: {low: 1e-4, high: 3e-3, log: true}
budget: {trials: 40}
