# The messages in pool.csv and test.csv are model-written and model-labelled.
task: task.yaml
data: {train: pool.csv, test: test.csv}
embedder: onnx:Xenova/all-MiniLM-L6-v2
pool_size: 300
replicates: 20
test_size: 500
methods: [random, auto, adaptive]
budgets: [0, 18, 100]
models:
  - hybrid
  # Without post-processing, which would ask it about four times as many texts.
  - {model: "hf:distilbert/distilgpt2", max_shots: 2, as: DistilGPT2, smooth: false, calibrate: false, blend: 0}
# Each model gets the method that is made for it. The language model is slow, so it gets one budget.
only:
  hybrid: {methods: [random, adaptive]}
  DistilGPT2: {methods: [random, auto], budgets: [18]}
diagnostics: false
