# Do 100 well-chosen labels beat 100 random ones? The data comes from the Hugging Face hub.
task: trec
replicates: 25  # Each draws its own pool, and scores 20 test rows of its own.
test_size: 500
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [0, 18, 100, all]
models:
  # `calibrate` and `blend` would add up to 164 prompts to each replicate's 20.
  - {model: "hf:openai-community/gpt2", max_context: 256, calibrate: false, blend: 0}
  - knn
