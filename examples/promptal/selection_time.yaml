# PromptAL, Table 9: the time that each method takes to pick 32 rows of TREC.
# See "selection seconds" at 64 labels, under "Cells" in report/tables.md. It leaves out training.
task: trec
pool_size: 5000
test_size: 500
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
active_learning: {initial: 32, batch: 32, rounds: 1}
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ text }}. It is {{ mask }}."
    label_words: {ABBR: expression, HUM: human}
    as: PromptAL
