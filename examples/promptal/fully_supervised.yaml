# PromptAL, Table 7: RoBERTa-base, fine-tuned on all the labels of each pool. See report/main_table.md.
tasks:
  - {task: ag_news, pool_size: 110000, test_size: 7600}
  - {task: dbpedia, pool_size: 140000, test_size: 70000}
  - {task: imdb, pool_size: 17500, test_size: 25000}
  - {task: trec, pool_size: 5000, test_size: 500}
  - {task: yahoo_answers, pool_size: 100000, test_size: 60000}
  - {task: yelp_full, pool_size: 35000, test_size: 10000}
budgets: [all]
seeds: [0, 1, 2, 3, 4]
models:
  - {model: "finetune:FacebookAI/roberta-base", as: RoBERTa}
