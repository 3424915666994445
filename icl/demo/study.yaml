# The messages in pool.csv and test.csv are model-written and model-labelled.
task: purpose.yaml
data: {train: pool.csv, test: test.csv}
embedder: onnx:Xenova/all-MiniLM-L6-v2
pool_size: 300
replicates: 10
test_size: 300
methods: [random, adaptive]
budgets: [0, 100]
retrieval: [similar, learned]
models:
  - hybrid
  # Without post-processing, which would ask it about four times as many texts.
  - {model: "hf:distilbert/distilgpt2", max_shots: 2, as: DistilGPT2, smooth: false, calibrate: false, blend: 0}
# The language model is slow, so it gets one method and one budget.
only:
  DistilGPT2: {methods: [adaptive], budgets: [100]}
diagnostics: false
