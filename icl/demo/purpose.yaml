name: purpose of a message
description: What a message to an online shop is for. The messages are model-written and model-labelled.
output: purpose
classes: [question, request, problem]
template: "{{ text }}\nPurpose:"
shorten: text
