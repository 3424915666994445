# The main table of the PromptAL paper. Every method runs on both learners, to tell model from selection.
task: dbpedia
pool_size: 140000
test_size: 70000
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 140000}  # The whole pool is scored in each round.
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ title }} {{ content }}. It is a {{ mask }}."
    label_words: {OfficeHolder: politics, MeanOfTransportation: transportation, NaturalPlace: mountain}
  - model: "finetune:FacebookAI/roberta-base"
