# PromptAL, Figure 9: the weight λ of uncertainty against local diversity.
# The curves are in report/plots, and the differences from the paper's choice in report/main_table.md.
tasks:
  - task: trec
    pool_size: 5000
    test_size: 500
    model_settings:
      PromptAL:
        template: "{{ text }}. It is {{ mask }}."
        label_words: {ABBR: expression, HUM: human}
  - task: ag_news
    pool_size: 110000
    test_size: 7600
    model_settings:
      PromptAL:
        template: "{{ mask }} News: {{ text }}"
        label_words: {Sci/Tech: Tech}
methods:
  - {name: promptal, uncertainty_weight: [0.1, 0.5, 0.9, 1.0]}
baseline: promptal uncertainty_weight=0.9
# `sample` is no less than any pool, so the whole pool is scored in each round.
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 110000}
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:FacebookAI/roberta-base", as: PromptAL}
