# PromptAL, Figure 10: does the sample's prompt bring a model with 32 labels nearer to one with all labels?
# See "model shift" under "Selections against the pool" in report/tables.md. Lower is nearer.
tasks:
  - task: ag_news
    pool_size: 110000
    test_size: 7600
    model_settings:
      PromptAL:
        template: "{{ mask }} News: {{ text }}"
        label_words: {Sci/Tech: Tech}
  - task: dbpedia
    pool_size: 140000
    test_size: 70000
    model_settings:
      PromptAL:
        template: "{{ title }} {{ content }}. It is a {{ mask }}."
        label_words: {OfficeHolder: politics, MeanOfTransportation: transportation, NaturalPlace: mountain}
  - task: imdb
    pool_size: 17500
    test_size: 25000
    model_settings:
      PromptAL:
        template: "{{ text }}. It is {{ mask }}."
        label_words: {neg: terrible, pos: great}
  - task: trec
    pool_size: 5000
    test_size: 500
    model_settings:
      PromptAL:
        template: "{{ text }}. It is {{ mask }}."
        label_words: {ABBR: expression, HUM: human}
  - task: yahoo_answers
    pool_size: 100000
    test_size: 60000
    model_settings:
      PromptAL:
        template: "[Category: {{ mask }}] {{ question_title }} {{ question_content }} {{ best_answer }}"
        label_words: {Computers & Internet: computer, Family & Relationships: relationship}
  - task: yelp_full
    pool_size: 35000
    test_size: 10000
    model_settings:
      PromptAL:
        template: "{{ text }}. It is {{ mask }}."
methods: [random]
budgets: [32]
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:FacebookAI/roberta-base", sample_tokens: [1, 0], as: PromptAL}
