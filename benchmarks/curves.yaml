# The search behind curves.jsonl: random configurations of the real model, none stopped early.
task: relation
data: {path: "hf://SemEvalWorkshop/sem_eval_2010_task_8", fraction: 0.05}
fixed:
  generator: google/flan-t5-small
  retriever: sentence-transformers/all-MiniLM-L6-v2
  batch_size: 8
  max_steps: 24
  eval_every: 4
search:
  k: {low: 1, high: 8}
  subset_size: [16, 24, 32]
  warmup_steps: {low: 0, high: 64, step: 16}
  lora_rank: [8, 16, 32]
  learning_rate: {low: 3e-4, high: 3e-3, log: true}
  retriever_learning_rate: {low: 3e-4, high: 5e-3, log: true}
budget: {trials: 30, policy: random}
