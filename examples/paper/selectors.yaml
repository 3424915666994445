# vote-k beside the other ways to choose.
task: hellaswag
test_size: 256
methods: [random, mfl, diversity, least-confidence, fast-votek, votek]
budgets: [100]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
