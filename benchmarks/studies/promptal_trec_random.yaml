# Random labels beside the last round of promptal_trec.yaml. With the same --out, that run is reused.
task: trec
data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}
pool_size: 5000
test_size: 500
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, promptal]
budgets: [352]
seeds: [0]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ text }}. It is {{ mask }}."
    label_words: {ABBR: expression, HUM: human}
