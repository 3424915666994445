# Three small categories of Amazon reviews, as a stand-in for WILDS Amazon.
task: amazon
data: {train: ../data/amazon/train.jsonl.gz}
shift: {by: reviewerID}
pool_size: 1500
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [100]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
  - {model: knn, smooth: false}
