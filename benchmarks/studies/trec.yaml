task: trec
data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}
pool_size: 3000
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [0, 18, 100]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
  - {model: "hf:HuggingFaceTB/SmolLM2-135M", max_context: 256, smooth: false, calibrate: false, blend: 0, as: SmolLM2-135M}
  - {model: knn, smooth: false}
