# The main table of the PromptAL paper. Every method runs on both learners, to tell model from selection.
task: ag_news
pool_size: 110000
test_size: 7600
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 110000}  # The whole pool is scored in each round.
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "{{ mask }} News: {{ text }}"
    label_words: {Sci/Tech: Tech}
  - model: "finetune:FacebookAI/roberta-base"
