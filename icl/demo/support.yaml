description: The intent of a message to an online shop. The messages are model-written and model-labelled.
labels: [delivery, billing, return, login, product, damage, cancel, privacy]
instruction: "Topics: delivery, billing, return, login, product, damage, cancel, privacy."
template: "Message: {{ text }}\nTopic:"
shorten: text
