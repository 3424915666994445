# PromptAL's picks against random ones, for its own learner. Training is the main cost and TREC has only 500 test
# rows, so every trial scores them all.
tasks:
  - {task: trec, data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}}
  - task: yahoo_answers
    data: {train: ../data/yahoo_answers/train.jsonl.gz, test: ../data/yahoo_answers/test.jsonl.gz}
    seeds: [0, 1, 2, 3]
pool_size: 500
seeds: [0, 1, 2, 3, 4, 5, 6]
test_size: 500
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, promptal]
budgets: [96]
models: [{model: "promptal:distilbert/distilroberta-base", mixed_precision: true}]
