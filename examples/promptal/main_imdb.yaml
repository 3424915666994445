# The main table of the PromptAL paper. Every method runs on both learners, to tell model from selection.
task: imdb
# Beside its own test set, the paper's three from other distributions. The last two are local files.
data:
  train: hf:stanfordnlp/imdb
  test:
    imdb: hf:stanfordnlp/imdb
    sst2: {source: "hf:nyu-mll/glue:sst2:validation", columns: {text: sentence}}
    contrast: data/imdb_contrast/test.jsonl.gz
    counterfactual: data/imdb_counterfactual/test.jsonl.gz
pool_size: 17500
test_size: 25000
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 17500}  # The whole pool is scored in each round.
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ text }}. It is {{ mask }}."
    label_words: {neg: terrible, pos: great}
  - model: "finetune:FacebookAI/roberta-base"
