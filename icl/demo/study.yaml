# The messages in pool.csv and test.csv are model-written and model-labelled.
task: support.yaml
data: {train: pool.csv, test: test.csv}
pool_size: 350
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [0, 18, 100, all]
seeds: [0, 1]
models:
  - {model: "hf:openai-community/gpt2", max_context: 128}
  - knn
