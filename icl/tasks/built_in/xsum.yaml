description: A one-sentence summary of a news article (ROUGE-L)
inputs: [document]
output: summary
matching: rouge_l
instruction: "Summarise each article in one sentence."
template: "Article: {{ document }}\nSummary:"
shorten: document
max_new_tokens: 64
data:
  train: hf:EdinburghNLP/xsum
  test: hf:EdinburghNLP/xsum
