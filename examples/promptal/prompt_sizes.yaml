# PromptAL, Figure 8: the size of each prompt, with the other at its default. The paper's choice comes first.
# See each task's plot of all models in report/plots. report/model_gaps.csv has the differences from the first model.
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
methods: [promptal]
# `sample` is no less than any pool, so the whole pool is scored in each round.
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 110000}
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:FacebookAI/roberta-base", task_tokens: [4, 2, 8, 16], as: PromptAL}
  - {model: "promptal:FacebookAI/roberta-base", sample_tokens: [4, 8, 16], as: PromptAL}
