description: Open questions from a search engine (exact match)
inputs: [question]
output: answer
output_as: answers
matching: squad
instruction: "Answer each question in a few words, and with nothing else."
template: "Question: {{ question }}\nAnswer:"
max_new_tokens: 24
data:
  train: hf:google-research-datasets/nq_open
  test: hf:google-research-datasets/nq_open:validation
