# 100 labels from people, a few cents of a hosted model's labels, or both?
# Put in your model's name and price, and set OPENAI_API_KEY. Then:
#   icl run examples/teacher.yaml --dry-run
#   icl run examples/teacher.yaml --max-cost 1
task: trec
methods: [adaptive]
budgets: [0, 100]
models:
  - hybrid  # people's labels alone
  - model: hybrid
    teacher:  # or replay labels that the data has: {column: llm_label, price: 0.0001}
      model: openai:gpt-6-luna
      max_context: 2048
      price: {input: 0.15, output: 0.6}  # dollars per million tokens; these are only examples
      max_cost: [0.01, 0.05]  # for each seed's pool
