# Does the gain from choosing labels hold as the model grows? With --ray, the models run side by side.
task: hellaswag
test_size: 256
methods: [random, votek]
budgets: [100]
models:
  - {model: "hf:EleutherAI/gpt-neo-2.7B", dtype: float16, max_context: 1000}
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000}
  - {model: "vllm:facebook/opt-30b", max_context: 1000, tensor_parallel_size: 2}
