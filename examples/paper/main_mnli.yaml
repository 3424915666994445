# The main table of Su et al. (2022).
task: mnli
test_size: 256
methods: [random, votek]
budgets: [18, 100]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
