# Su et al. (2022), Table 4: does vote-k still help when demonstrations are drawn at random?
# report/main_table.md has its difference from random labels under each way of retrieving.
tasks:
  - hellaswag
  - sst5
  - task: multiwoz
    data: {train: data/multiwoz/train.jsonl.gz, test: data/multiwoz/test.jsonl.gz}
    # An open model in place of Codex. It is called LM too, so that the three tasks have a mean.
    models:
      - model: "vllm:Qwen/Qwen2.5-Coder-7B"
        max_context: 3800
        as: LM
        <<: &plain {smooth: false, calibrate: false, blend: 0}  # No post-processing, as in the paper.
test_size: 256
methods: [random, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [100]
retrieval: [similar, random]
seeds: [0, 1, 2]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: LM, <<: *plain}
