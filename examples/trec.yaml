# Do 100 well-chosen labels beat 100 random ones? The data comes from the Hugging Face hub.
task: trec
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [0, 18, 100, all]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256}
  - knn
