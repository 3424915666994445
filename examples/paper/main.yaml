# Su et al. (2022), Tables 2, 7 and 8: vote-k against random labels, on ten tasks.
# report/main_table.md has the means, and below them the least and the greatest of the three trials.
tasks:
  - mrpc
  - sst5
  - mnli
  - dbpedia
  - rte
  - hellaswag
  - task: multiwoz  # Its test rows are turns, in whole dialogues.
    data: {train: data/multiwoz/train.jsonl.gz, test: data/multiwoz/test.jsonl.gz}
    # An open model in place of Codex. It is called LM too, so that the ten tasks have a mean.
    models: &code_model
      - model: "vllm:Qwen/Qwen2.5-Coder-7B"
        max_context: 3800
        as: LM
        <<: &plain {smooth: false, calibrate: false, blend: 0}  # No post-processing, as in the paper.
  - task: geoquery
    data: {train: data/geoquery/train.jsonl.gz, test: data/geoquery/test.jsonl.gz}
    models: *code_model
  - task: nq
    models: *code_model
  - task: xsum
    model_settings: {LM: {max_context: 1900}}
test_size: 256
methods: [random, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [18, 100]
seeds: [0, 1, 2]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: LM, <<: *plain}
