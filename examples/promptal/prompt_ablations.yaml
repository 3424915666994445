# The ablations of the PromptAL paper's prompt. The report compares each model with the first.
task: trec
pool_size: 5000
methods: [promptal]
active_learning: {initial: 32, batch: 32, rounds: 10}
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:", as: whole}
  - {model: "promptal:", sample_tokens: 0, as: no sample prompt}
  - {model: "promptal:", task_tokens: 0, as: no task prompt}
  - {model: "promptal:", fusion: product, as: Hadamard product}
  - {model: "promptal:", fusion: sum, as: addition}
  - {model: "promptal:", heads: 1, as: one head}
  - {model: "promptal:", heads: 8, as: eight heads}
