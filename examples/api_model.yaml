# A hosted model. Put in your model's name, price and rate limits, and set OPENAI_API_KEY. Then:
#   icl run examples/api_model.yaml --dry-run
#   icl run examples/api_model.yaml --max-cost 2
task: trec
replicates: 25  # Each draws its own pool, and scores 20 test rows of its own.
test_size: 500
methods:
  - random
  - fast-votek
  - {name: votek, model: knn}  # with the hosted model, it would cost a request for each row of the pool
budgets: [0, 18, 100]
models:
  - model: openai:gpt-6-luna
    max_context: 2048
    max_shots: 32
    price: {input: 0.15, cached_input: 0.015, output: 0.6}  # dollars per million tokens; these are only examples
    requests_per_minute: 500
    tokens_per_minute: 200000
    # These two would add up to 164 requests to each replicate's 20.
    calibrate: false
    blend: 0
