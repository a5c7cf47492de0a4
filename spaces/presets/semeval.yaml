# SemEval-2010 Task 8, with the paper's models and knntune's default settings and search ranges.
task: relation
data:
  path: hf://SemEvalWorkshop/sem_eval_2010_task_8
  fraction: 0.05
fixed:
  generator: google/flan-t5-large
  retriever: FacebookAI/roberta-base
budget: {trials: 40}
