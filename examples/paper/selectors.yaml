# Su et al. (2022), Tables 5 and 10: vote-k beside the other ways to choose, and what their picks are like.
# The scores are in report/main_table.md. In report/tables.md, "Selections" has diversity and
# representativeness, and "Cells" has the seconds that each method took.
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
methods: [random, mfl, diversity, least-confidence, fast-votek, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [100]
seeds: [0, 1, 2]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: LM, <<: *plain}
