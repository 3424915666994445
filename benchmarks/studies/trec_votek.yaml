task: trec
data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}
pool_size: 1000
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek, votek]
budgets: [100]
seeds: [0]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
