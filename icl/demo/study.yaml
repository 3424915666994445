# The messages in pool.csv and test.csv are model-written and model-labelled.
task: support.yaml
data: {train: pool.csv, test: test.csv}
embedder: sentence-transformers/all-MiniLM-L6-v2
methods:
  - random
  - {name: fast-votek, k: 20}  # 5% of this pool, as the default 150 is of the paper's 3,000
  - auto
budgets: [0, 18, all]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 128}
  - knn
