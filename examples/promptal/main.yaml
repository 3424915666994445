# PromptAL, Figure 3 and Tables 4, 5 and 8: ten methods on six tasks. Every method runs on both learners, to
# tell model from selection. The curves are in report/plots, and the means over the rounds in
# report/main_table.md. report/comparisons.csv has `p` for each method against promptal, where the budget is
# `mean`. In report/tables.md, the two tables of "Selections" describe each method's picks.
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
methods: [random, promptal, entropy, least-confidence, bald, coreset, bert-km, badge, cal, patron]
baseline: promptal
# `sample` is no less than any pool, so the whole pool is scored in each round.
active_learning: {initial: 32, batch: 32, rounds: 10, sample: 140000}
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "promptal:FacebookAI/roberta-base", as: PromptAL}
  - {model: "finetune:FacebookAI/roberta-base", as: RoBERTa}
