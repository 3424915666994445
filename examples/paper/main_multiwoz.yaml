# The main table of Su et al. (2022).
# The paper used Codex here, which has been withdrawn. An open model takes its place.
task: multiwoz
data: {train: data/multiwoz/train.jsonl.gz, test: data/multiwoz/test.jsonl.gz}
test_size: 256  # turns, in whole dialogues
methods: [random, votek]
budgets: [18, 100]
models:
  - {model: "vllm:Qwen/Qwen2.5-Coder-7B", max_context: 3800}
