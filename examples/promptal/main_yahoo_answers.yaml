# The main table of the PromptAL paper. Every method runs on both learners, to tell model from selection.
task: yahoo_answers
pool_size: 100000
test_size: 60000
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 100000}  # The whole pool is scored in each round.
seeds: [0, 1, 2, 3, 4]
models:
  - model: "promptal:FacebookAI/roberta-base"
    template: "[Category: {{ mask }}] {{ question_title }} {{ question_content }} {{ best_answer }}"
    label_words: {Computers & Internet: computer, Family & Relationships: relationship}
  - model: "finetune:FacebookAI/roberta-base"
