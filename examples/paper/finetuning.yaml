# Su et al. (2022), Figure 2: in-context learning against fine-tuning, on the same labels.
# See each task's plot of all models in report/plots, and the differences in report/model_gaps.csv.
tasks:
  - hellaswag
  - mrpc
  - task: multiwoz  # In-context learning alone, with an open model in place of Codex.
    data: {train: data/multiwoz/train.jsonl.gz, test: data/multiwoz/test.jsonl.gz}
    models:
      - model: "vllm:Qwen/Qwen2.5-Coder-7B"
        max_context: 3800
        as: LM
        <<: &plain {smooth: false, calibrate: false, blend: 0}  # No post-processing, as in the paper.
test_size: 256
methods:
  - random
  - {name: votek, model: LM}
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [18, 100, 300, 800]
seeds: [0, 1, 2]
models:
  - {model: "vllm:EleutherAI/gpt-j-6b", dtype: float16, max_context: 1000, as: LM, <<: *plain}
  - {model: "finetune:FacebookAI/roberta-large", learning_rate: 0.00001, min_steps: 300, as: RoBERTa-large}
