# The ablations of the PromptAL paper's strategy.
task: trec
pool_size: 5000
methods:
  - random
  - promptal
  - {name: promptal, calibrate: false, as: no calibration}
  - {name: promptal, uncertainty_weight: 0, as: no uncertainty}
  - {name: promptal, uncertainty_weight: 1, as: no local diversity}
  - {name: promptal, cluster: false, as: no global diversity}
  - {name: promptal, features: first-token, as: first-token features}
  - {name: promptal, features: embedder, as: embedder features}
active_learning: {initial: 32, batch: 32, rounds: 10}
seeds: [0, 1, 2, 3, 4]
models:
  - "promptal:FacebookAI/roberta-base"
