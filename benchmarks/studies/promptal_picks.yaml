# PromptAL's picks against random ones, for its own learner. Training is the main cost, so the trials are few.
tasks:
  - {task: trec, data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}}
  - {task: yahoo_answers, data: {train: ../data/yahoo_answers/train.jsonl.gz, test: ../data/yahoo_answers/test.jsonl.gz}}
pool_size: 500
seeds: [0, 1, 2, 3, 4, 5]
test_size: 500
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, promptal]
budgets: [96]
models: [{model: "promptal:distilbert/distilroberta-base", mixed_precision: true}]
