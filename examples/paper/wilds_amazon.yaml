# Reviewers that the pool has seen against new ones, by the official splits.
task: amazon
data:
  train: wilds:data/amazon_v2.1
  test:
    random: wilds:data/amazon_v2.1:id_test
    domain: wilds:data/amazon_v2.1:test
test_size: 3000  # whole reviewers, of 75 reviews each
methods: [random, votek]
budgets: [100]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
