# PromptAL, Tables 11 and 12: hosted chat models with no examples and with five random ones, and their cost.
# The scores are in report/main_table.md, and the dollars in report/cells.csv. PromptAL's own scores after
# rounds 5 and 10 are those of main.yaml at 192 and 352 labels.
#
# The versions and input prices are the paper's, from June 2025. The output prices are estimates. Check them
# and the addresses against your providers', set the three keys, and start with --dry-run.
tasks: [ag_news, dbpedia, imdb, trec, yahoo_answers, yelp_full]
# Each replicate draws five examples of its own, and scores 20 test rows. For five seeds on whole test sets,
# as in the paper's other experiments, replace these two with `seeds: [0, 1, 2, 3, 4]` and `test_size: 70000`.
replicates: 25
test_size: 500
methods: [random]
budgets: [0, 5]
retrieval: [random]
diagnostics: false
models:
  - &chat
    model: openai:chatgpt-4o-latest
    as: GPT-4o
    price: {input: 5, output: 15}  # dollars per million tokens
    max_context: 2048
    scoring: generate
    extra_body: {temperature: 0.5, top_p: 0.7}
    # No post-processing, as in the paper.
    smooth: false
    calibrate: false
    blend: 0
  - <<: *chat
    model: openai:claude-3-7-sonnet-20250219
    as: Claude 3.7 Sonnet
    base_url: https://api.anthropic.com/v1
    api_key_env: ANTHROPIC_API_KEY
    price: {input: 3, output: 15}
  - <<: *chat
    model: openai:deepseek-r1-250528
    as: DeepSeek-R1
    base_url: https://ark.cn-beijing.volces.com/api/v3
    api_key_env: ARK_API_KEY
    price: {input: 0.58, output: 2.3}
    reasoning_tokens: 2048
