# The PromptAL paper's protocol on TREC, with its template and label words. Hours on a CPU.
task: trec
data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}
pool_size: 5000
test_size: 500
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [promptal]
active_learning: {initial: 32, batch: 32, rounds: 10}
seeds: [0]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ text }}. It is {{ mask }}."
    label_words: {ABBR: expression, HUM: human}
