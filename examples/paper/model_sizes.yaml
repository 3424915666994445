# Su et al. (2022), Figure 3: does the gain from vote-k hold as the model grows? OPT-30B stands in for GPT-3.
# report/main_table.md has each model's difference from random. With --ray, the models run side by side.
tasks:
  - hellaswag
  - sst5
  - task: multiwoz
    data: {train: data/multiwoz/train.jsonl.gz, test: data/multiwoz/test.jsonl.gz}
    # These models have a window of 2,048 tokens, so the main table's 3,800 would not fit.
    model_settings:
      GPT-Neo: {max_context: 1900}
      GPT-J: {max_context: 1900}
      OPT-30B: {max_context: 1900}
test_size: 256
methods: [random, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [100]
seeds: [0, 1, 2]
models:
  - model: "hf:EleutherAI/gpt-neo-2.7B"
    dtype: float16
    max_context: 1000
    as: GPT-Neo
    <<: &plain {smooth: false, calibrate: false, blend: 0}  # No post-processing, as in the paper.
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: GPT-J, <<: *plain}
  - {model: "vllm:facebook/opt-30b", max_context: 1000, tensor_parallel_size: 2, as: OPT-30B, <<: *plain}
