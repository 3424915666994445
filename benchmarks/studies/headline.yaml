# The methods that need no model, each on the same two learners. fast-votek has its best k for each budget.
tasks:
  - {task: trec, data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}}
  - {task: ag_news, data: {train: ../data/ag_news/train.jsonl.gz, test: ../data/ag_news/test.jsonl.gz}}
  - {task: sst5, data: {train: ../data/sst5/train.jsonl.gz, test: ../data/sst5/test.jsonl.gz}}
  - {task: dbpedia, data: {train: ../data/dbpedia/train.jsonl.gz, test: ../data/dbpedia/test.jsonl.gz}}
  - {task: yahoo_answers, data: {train: ../data/yahoo_answers/train.jsonl.gz, test: ../data/yahoo_answers/test.jsonl.gz}}
  - {task: banking77, data: {train: ../data/banking77/train.jsonl.gz, test: ../data/banking77/test.jsonl.gz}}
pool_size: 3000
replicates: 12
test_size: 1992
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, auto, kmeans, mfl, typiclust, {name: fast-votek, k: [10, 50, 150]}]
budgets: [18, 100]
models: [{model: knn, smooth: false}, {model: knn, smooth: true, as: smooth}]
diagnostics: false
