# The main table of Su et al. (2022).
# The paper used Codex here, which has been withdrawn. An open model takes its place.
task: nq
test_size: 256
methods: [random, votek]
budgets: [18, 100]
models:
  - {model: "vllm:Qwen/Qwen2.5-Coder-7B", max_context: 3800}
