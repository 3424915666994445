# How wide the intervals are with 600 predictions for each method.
tasks:
  - {task: yahoo_answers, data: {train: ../data/yahoo_answers/train.jsonl.gz, test: ../data/yahoo_answers/test.jsonl.gz}}
  - {task: banking77, data: {train: ../data/banking77/train.jsonl.gz, test: ../data/banking77/test.jsonl.gz}}
replicates: 30
test_size: 600
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, auto, fast-votek]
budgets: [18]
models: [{model: knn, smooth: false}]
diagnostics: false
