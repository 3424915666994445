# PromptAL, Table 6: models that learn from IMDB, scored on three test sets from other distributions.
# See the rows at 352 labels in report/main_table.md.
task: imdb
data:
  train: hf:stanfordnlp/imdb
  test:
    sst2: {source: "hf:nyu-mll/glue:sst2:validation", columns: {text: sentence}}
    contrast: data/imdb_contrast/test.jsonl.gz
    counterfactual: data/imdb_counterfactual/test.jsonl.gz
pool_size: 17500
test_size: 25000  # Each test set is smaller, and so is used whole.
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
baseline: promptal
# `sample` is no less than any pool, so the whole pool is scored in each round.
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 17500}
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ text }}. It is {{ mask }}."
    label_words: {neg: terrible, pos: great}
    as: PromptAL
  - {model: "finetune:FacebookAI/roberta-base", as: RoBERTa}
