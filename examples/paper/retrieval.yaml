# Does choosing labels still help when demonstrations are drawn at random?
task: hellaswag
test_size: 256
methods: [random, votek]
budgets: [100]
retrieval: [similar, random]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
