# PromptAL, Figure 4: each part left out in turn. A task has one entry for the parts of the strategy and one
# for those of the prompt, so that no run lacks two parts. The curves are in report/plots. The strategy's differences
# are in report/main_table.md, and the prompt's in report/model_gaps.csv.
tasks:
  - &trec
    task: trec
    as: trec strategy
    pool_size: 5000
    test_size: 500
    model_settings:
      PromptAL:
        template: "{{ text }}. It is {{ mask }}."
        label_words: {ABBR: expression, HUM: human}
  - <<: *trec
    as: trec prompt
    methods: [promptal]
    models: &prompts
      - {model: "promptal:FacebookAI/roberta-base", as: PromptAL}
      - {model: "promptal:FacebookAI/roberta-base", sample_tokens: [0], as: PromptAL}
      - {model: "promptal:FacebookAI/roberta-base", task_tokens: [0], as: PromptAL}
  - &ag_news
    task: ag_news
    as: ag_news strategy
    pool_size: 110000
    test_size: 7600
    model_settings:
      PromptAL:
        template: "{{ mask }} News: {{ text }}"
        label_words: {Sci/Tech: Tech}
  - <<: *ag_news
    as: ag_news prompt
    methods: [promptal]
    models: *prompts
methods:
  - promptal
  - {name: promptal, correct_prior: false, as: no calibration}
  - {name: promptal, uncertainty_weight: 0, as: no uncertainty}
  - {name: promptal, uncertainty_weight: 1, as: no local diversity}
  - {name: promptal, cluster: false, as: no global diversity}
baseline: promptal
# `sample` is no less than any pool, so the whole pool is scored in each round.
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 110000}
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:FacebookAI/roberta-base", as: PromptAL}
