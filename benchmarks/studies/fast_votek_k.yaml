# Which k suits fast-votek at each budget. It is scored on training rows that are set aside.
tasks:
  - {task: trec, data: {train: ../data/trec/train.jsonl.gz}}
  - {task: ag_news, data: {train: ../data/ag_news/train.jsonl.gz}}
  - {task: sst5, data: {train: ../data/sst5/train.jsonl.gz}}
  - {task: dbpedia, data: {train: ../data/dbpedia/train.jsonl.gz}}
  - {task: yahoo_answers, data: {train: ../data/yahoo_answers/train.jsonl.gz}}
  - {task: banking77, data: {train: ../data/banking77/train.jsonl.gz}}
test_share: 0.25
pool_size: 3000
replicates: 12
test_size: 1200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods:
  - {name: fast-votek, k: [3, 5, 10, 25, 50, 150, 300]}
baseline: fast-votek k=150
budgets: [18, 100, 300]
models: [{model: knn, smooth: false}, {model: knn, smooth: true, as: smooth}]
diagnostics: false
