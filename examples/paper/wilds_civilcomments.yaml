# Random against domain split. Two identities are never in the pool.
task: civilcomments
data: {train: "wilds:data/civilcomments_v1.0"}
split: {by: identities, held_out: [muslim, LGBTQ]}
test_size: 256
methods: [random, votek]
budgets: [100]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
