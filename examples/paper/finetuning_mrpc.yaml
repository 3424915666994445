# In-context learning against fine-tuning, on the same labels.
task: mrpc
test_size: 256
methods:
  - random
  - {name: votek, model: GPT-J}
budgets: [18, 100, 300, 800]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: GPT-J}
  - {model: "finetune:FacebookAI/roberta-large", learning_rate: 0.00001, min_steps: 300, as: RoBERTa-large}
