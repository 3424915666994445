task: ag_news
data: {train: ../data/ag_news/train.jsonl.gz, test: ../data/ag_news/test.jsonl.gz}
pool_size: 3000
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [0, 18, 100]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
  - {model: knn, smooth: false}
